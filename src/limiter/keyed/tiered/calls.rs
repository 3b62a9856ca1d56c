//! The calls on the keys of a tiered table, written once for the heap and for a file.

/// For a type with the methods `hash`, `by_hash` and `moment`. Its keys are `&$key`, which may be a parameter `$q`.
macro_rules! tiered_calls {
    ($key:ty, [$($q:ident)?], use<$($param:ident),*>) => {
        #[cfg(feature = "tower")]
        #[inline(always)]
        pub(crate) fn front<'a, $($q: Hash + ?Sized)?>(&'a self, key: &$key, tier: usize)
        -> Front<'a, KeyHome<'a, impl KeyRule + use<'a, $($param,)* $($q)?>>, C> {
            self.by_hash(self.hash(key), tier)
        }

        twins! {
            /// Takes `n` of `key`'s permits in `tier`, or none.
            ///
            /// ```
            /// use penstock::{ManualClock, Quota, Tiered};
            ///
            /// let tiers = [Quota::per_second(1), Quota::per_second(5)];
            /// let players = Tiered::<str>::new(&tiers, 100).with_clock(ManualClock::new());
            /// assert!(players.try_acquire("ada", 0, 5).is_err());
            /// assert!(players.try_acquire("bob", 1, 5).is_ok());
            /// ```
            ///
            /// # Errors
            /// If they are not all there, the key is [banned](crate::Reason::Banned) or paused, the
            /// table has no room for a new key, or there is no such tier.
            pub fn try_acquire / try_acquire_at[$($q: Hash + ?Sized)?](&self, key: &$key, tier: usize, n: u64; now)
            -> Result<(), Denied>, where [$(K: Borrow<$q>)?] {
                let hash = self.hash(key);
                take_from(move || self.by_hash(hash, tier), n, |key| key.prefetching(now))
            }
        }

        twins! {
            /// Asks for `n` permits in `tier` for each key in turn, with one clock read, and fetches
            /// ahead. See [`Keyed::try_acquire_batch`](crate::Keyed::try_acquire_batch).
            pub fn try_acquire_batch / try_acquire_batch_at['k, $($q: Hash + ?Sized + 'k)?](
                &self, keys: impl IntoIterator<Item = &'k $key>, tier: usize, n: u64, verdicts: &mut [bool]; now
            ) -> usize, where [$(K: Borrow<$q>)?] {
                let (hashes, now) = (keys.into_iter().map(|key| self.hash(key)), now());
                let fetch = |hash| _ = self.by_hash(hash, tier).prefetched();
                decide_in_runs(hashes, verdicts, fetch, |hash| take_from(move || self.by_hash(hash, tier), n, |_| now).is_ok())
            }
        }

        twins! {
            /// [`try_acquire_batch`](Self::try_acquire_batch) with a tier and a cost for each key.
            ///
            /// ```
            /// use penstock::{Quota, Tiered};
            ///
            /// let bytes = Tiered::<str>::new(&[Quota::per_hour(1_000), Quota::per_hour(5_000)], 100);
            /// let mut verdicts = [false; 2];
            /// bytes.try_acquire_each([("ada", 0, 1_200), ("bob", 1, 1_200)], &mut verdicts);
            /// assert_eq!(verdicts, [false, true]);
            /// ```
            pub fn try_acquire_each / try_acquire_each_at['k, $($q: Hash + ?Sized + 'k)?](
                &self, calls: impl IntoIterator<Item = (&'k $key, usize, u64)>, verdicts: &mut [bool]; now
            ) -> usize, where [$(K: Borrow<$q>)?] {
                let (calls, now) = (calls.into_iter().map(|(key, tier, n)| (self.hash(key), tier, n)), now());
                let fetch = |(hash, tier, _)| _ = self.by_hash(hash, tier).prefetched();
                decide_in_runs(calls, verdicts, fetch, |(hash, tier, n)| take_from(move || self.by_hash(hash, tier), n, |_| now).is_ok())
            }
        }

        /// One key in one tier as a [`Limit`](crate::Limit): to peek, wait, settle, reset or join a group.
        ///
        /// ```
        /// use penstock::{Control, Limit, Quota, Tiered};
        ///
        /// let logins = Tiered::<str>::new(&[Quota::per_hour(5)], 10_000);
        /// let ada = logins.key("ada", 0);
        /// ada.try_acquire(2)?;
        /// assert_eq!(ada.usage().remaining(), 3);
        /// ada.reset();
        /// assert_eq!(ada.usage().remaining(), 5);
        /// # Ok::<(), penstock::Denied>(())
        /// ```
        ///
        /// A pause is of the key, and holds in every tier. A reset fills this tier's bucket and ends a
        /// pause, but does not lift a ban. If the table has no slot for a charge or an adopted count, the
        /// key is refused in this tier for as long as that takes to refill. In a tier that does not exist,
        /// the key has a limit of zero.
        #[inline]
        pub fn key<'a, $($q: Hash + ?Sized)?>(
            &'a self,
            key: &$key,
            tier: usize,
        ) -> impl Feedback + Control + Copy + fmt::Debug + use<'a, $($param,)* $($q)?>
        where $(K: Borrow<$q>)? {
            self.by_hash(self.hash(key), tier).prefetched()
        }

        twins! {
            /// Refuses `key` in every tier and at any cost before `until`, whatever is refunded, reset or changed.
            ///
            /// The key's debt is kept, and is paid off meanwhile. A second ban can only lengthen the first. Once
            /// a ban is over, its room can be reused, and it then no longer refuses a call with an older timestamp.
            ///
            /// ```
            /// use std::time::Duration;
            /// use penstock::{Quota, Reason, Tiered};
            ///
            /// let players = Tiered::<str>::new(&[Quota::per_second(10)], 10_000);
            /// players.ban("eve", players.now() + Duration::from_secs(600))?;
            /// assert_eq!(players.try_acquire("eve", 0, 1).unwrap_err().reason(), Reason::Banned);
            /// players.unban("eve");
            /// assert!(players.try_acquire("eve", 0, 1).is_ok());
            /// # Ok::<(), penstock::Denied>(())
            /// ```
            ///
            /// # Errors
            /// [`Crowded`](crate::Reason::Crowded), if other bans leave no room, which takes more of them than
            /// the table's capacity. Keys that owe take none of that room.
            pub fn ban / ban_at[$($q: Hash + ?Sized)?](&self, key: &$key, until: Timestamp; now)
            -> Result<(), Denied>, where [$(K: Borrow<$q>)?] {
                self.by_hash(self.hash(key), 0).home.ban(until, now().time())
            }
        }

        twins! {
            /// Lifts `key`'s ban, if it has one.
            pub fn unban / unban_at[$($q: Hash + ?Sized)?](&self, key: &$key; now), where [$(K: Borrow<$q>)?] {
                self.by_hash(self.hash(key), 0).home.unban(now().time());
            }
        }
    };
}
pub(crate) use tiered_calls;
