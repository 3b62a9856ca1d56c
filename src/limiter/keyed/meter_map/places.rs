//! Where a [`MeterMap`](super::MeterMap) keeps its keys.
//!
//! Places come in groups of eight, and a key may live in two groups: its home, which its hash picks,
//! and one other. Each group has a word of *tags*, with one byte of each resident's hash, so one load
//! tells which place to compare. The other group follows from the home and the tag by a map that is its
//! own inverse, so a resident can be moved to its other group without hashing it again.
//!
//! A place that was never used has the state zero, which is idle at any time. So an empty place needs
//! no case of its own.

use alloc::boxed::Box;
use core::borrow::Borrow;

use crate::config_error::ConfigError;
use crate::limiter::keyed::table::{scale, spread};
use crate::memory::{prefer_huge_pages, try_boxed_slice, try_vec};
use crate::rule::Demand;
use crate::sync::prefetch;

const WIDTH: usize = 8;
const EACH_BYTE: u64 = u64::MAX / 0xff;

#[derive(Clone)]
pub(super) struct Place<K> {
    /// The tick at which the key's bucket is full again.
    pub(super) state: u64,
    pub(super) key: Option<K>,
}

#[derive(Clone)]
pub(super) struct Places<K> {
    /// One word for each group. Its lowest byte is the tag of the group's first place.
    tags: Box<[u64]>,
    pub(super) all: Box<[Place<K>]>,
}

/// A place that a new key may take, by evicting the key at `evicted`.
///
/// If that is in neither of the new key's groups, the resident of `freed` first moves there.
#[derive(Clone, Copy)]
pub(super) struct Vacancy {
    freed: usize,
    pub(super) evicted: usize,
}

/// The places, borrowed for many searches. Through `Places`, each write of a state would make the
/// compiler load the two addresses and lengths again.
pub(super) struct AtHand<'a, K> {
    tags: &'a [u64],
    all: &'a mut [Place<K>],
}

impl<K> AtHand<'_, K> {
    /// The key's state, if it is in the first place of its home that has its tag, as it nearly always is.
    #[inline(always)]
    pub(super) fn state<Q: Eq + ?Sized>(&mut self, hash: u64, key: &Q) -> Option<&mut u64>
    where
        K: Borrow<Q>,
    {
        let place = self.all.get_mut(likely(self.tags, hash)?)?;
        (place.key.as_ref()?.borrow() == key).then_some(&mut place.state)
    }

    /// The verdict on a plain request from a key that is where it most likely is.
    #[inline(always)]
    pub(super) fn take<Q: Eq + ?Sized>(
        &mut self,
        hash: u64,
        key: &Q,
        demand: Option<Demand>,
    ) -> Option<bool>
    where
        K: Borrow<Q>,
    {
        let (demand, state) = (demand?, self.state(hash, key)?);
        Some(demand.grant(*state).map(|after| *state = after).is_some())
    }
}

impl<K> Places<K> {
    /// Two places for each key.
    pub(super) fn new(capacity: usize) -> Result<Self, ConfigError> {
        let groups = capacity.div_ceil(WIDTH / 2).max(2);
        let mut all = try_vec("capacity", groups * WIDTH)?;
        prefer_huge_pages(all.spare_capacity_mut());
        all.resize_with(groups * WIDTH, || Place { state: 0, key: None });
        Ok(Self { tags: try_boxed_slice("capacity", groups, |_| 0)?, all: all.into_boxed_slice() })
    }

    #[inline(always)]
    pub(super) fn at_hand(&mut self) -> AtHand<'_, K> {
        AtHand { tags: &self.tags, all: &mut self.all }
    }

    pub(super) fn find<Q: Eq + ?Sized>(&self, hash: u64, key: &Q) -> Option<usize>
    where
        K: Borrow<Q>,
    {
        let (home, tag) = (home(&self.tags, hash), hash as u8);
        let mut tagged =
            tagged(&self.tags, home, tag).chain(tagged(&self.tags, self.other(home, tag), tag));
        tagged.find(|&at| self.all[at].key.as_ref().is_some_and(|stored| stored.borrow() == key))
    }

    #[inline(always)]
    pub(super) fn prefetch_tags(&self, hash: u64) {
        prefetch(&self.tags[home(&self.tags, hash)]);
    }

    #[inline(always)]
    pub(super) fn prefetch_place(&self, hash: u64) {
        likely(&self.tags, hash).and_then(|at| self.all.get(at)).map(prefetch);
    }

    /// The first vacancy whose state is at most `good_enough`, or else the one with the lowest state.
    pub(super) fn vacancy(&self, hash: u64, good_enough: u64) -> Vacancy {
        let home = home(&self.tags, hash);
        let direct = |group| Vacancy { freed: self.oldest(group), evicted: self.oldest(group) };
        let by_moving =
            |freed| Vacancy { freed, evicted: self.oldest(self.other(home, self.tag(freed))) };
        let mut rest = core::iter::once_with(|| direct(self.other(home, hash as u8)))
            .chain((home * WIDTH..(home + 1) * WIDTH).map(by_moving));
        let mut best = direct(home);
        while self.all[best.evicted].state > good_enough
            && let Some(next) = rest.next()
        {
            if self.all[next.evicted].state < self.all[best.evicted].state {
                best = next;
            }
        }
        best
    }

    /// Gives the key with `hash` the vacancy. The place that is returned still holds the evicted key.
    pub(super) fn occupy(
        &mut self,
        Vacancy { freed, evicted }: Vacancy,
        hash: u64,
    ) -> &mut Place<K> {
        self.all.swap(freed, evicted);
        self.set_tag(evicted, self.tag(freed));
        self.set_tag(freed, hash as u8);
        &mut self.all[freed]
    }

    /// The two groups of a key add up to a number that depends on its tag alone.
    fn other(&self, group: usize, tag: u8) -> usize {
        let groups = self.tags.len();
        let sum = (scale(spread(u64::from(tag) + 1), groups) | 1).min(groups - 1);
        if sum >= group { sum - group } else { sum + groups - group }
    }

    fn oldest(&self, group: usize) -> usize {
        let first = group * WIDTH;
        (first..first + WIDTH).min_by_key(|&at| self.all[at].state).unwrap_or(first)
    }

    fn tag(&self, at: usize) -> u8 {
        self.tags[at / WIDTH].to_le_bytes()[at % WIDTH]
    }

    fn set_tag(&mut self, at: usize, tag: u8) {
        self.tags[at / WIDTH] ^= u64::from(self.tag(at) ^ tag) << (at % WIDTH * 8);
    }
}

#[inline(always)]
fn home(tags: &[u64], hash: u64) -> usize {
    scale(hash, tags.len())
}

#[inline(always)]
fn likely(tags: &[u64], hash: u64) -> Option<usize> {
    tagged(tags, home(tags, hash), hash as u8).next()
}

/// The places of `group` that have `tag`, and now and then one more.
#[inline(always)]
fn tagged(tags: &[u64], group: usize, tag: u8) -> impl Iterator<Item = usize> + use<> {
    let differences = tags[group] ^ (EACH_BYTE * u64::from(tag));
    // Subtracting one from each byte sets the top bit of those that were zero.
    let mut found = differences.wrapping_sub(EACH_BYTE) & !differences & (EACH_BYTE << 7);
    core::iter::from_fn(move || {
        let at = (found != 0).then(|| group * WIDTH + found.trailing_zeros() as usize / 8);
        found &= found.wrapping_sub(1);
        at
    })
}
