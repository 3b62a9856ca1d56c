use std::fmt;
use std::path::Path;

use super::clock::HostClock;
use super::error::Error;
use super::file::{Blank, SharedFile};
use super::header::Kind;
use super::layout::{AnyProtocol, Layout, Mapped};
use super::options::Options;
use crate::limiter::{Protocol, impl_limit_by_protocol};
use crate::rule::Rule;
use crate::time::{Clock, Timestamp};

/// One limit for all processes that open its file. It outlives them.
///
/// It is an [`Adjustable`](crate::Adjustable), a [`FixedWindow`](crate::FixedWindow) or a
/// [`SlidingWindow`](crate::SlidingWindow) whose state is in the file, and it answers as those do.
/// A take is one compare-and-swap, with no lock and no system call, so a process that is killed or
/// stopped in one holds up nobody. Waiters keep no order, and look again every 50 ms at least.
///
/// ```
/// use penstock::host::HostLimiter;
/// use penstock::{Limit, Quota};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("orders.limit");
/// let orders = HostLimiter::open(&path, Quota::per_hour(10))?;
/// assert!(orders.try_acquire(7).is_ok());
/// drop(orders);
///
/// // Another process, or this one after a restart.
/// let orders = HostLimiter::open(&path, Quota::per_hour(10))?;
/// assert_eq!(orders.available(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Take the times that you pass it from its own [`now`](crate::Limit::now).
pub struct HostLimiter<C = HostClock> {
    mapped: Mapped,
    clock: C,
}

impl HostLimiter {
    /// Joins the limit at `path`, or first makes it, full, in a file that is private to its owner.
    ///
    /// The rule in a file that exists wins over `rule`, so that a restart does not undo an
    /// operator's change. [`rule`](HostLimiter::rule) tells which is in force.
    ///
    /// # Errors
    /// As for [`attach`](HostLimiter::attach); if the file holds another algorithm; if it cannot be
    /// made, as on a full disk; and for a sliding window of more than 10,000,000.
    pub fn open(path: impl AsRef<Path>, rule: impl Into<Rule>) -> Result<Self, Error> {
        Self::open_with(path, rule, Options::new())
    }

    /// [`open`](HostLimiter::open), with `options` for a file that has to be made.
    ///
    /// # Errors
    /// As for `open`, and if an option is out of range.
    pub fn open_with(
        path: impl AsRef<Path>,
        rule: impl Into<Rule>,
        options: Options,
    ) -> Result<Self, Error> {
        let rule = rule.into();
        let layout = Layout::new(rule, options.max_limit)?;
        let fill = |body: &mut Blank| layout.fill(body, rule);
        let check = |file: &SharedFile| sound_layout(file)?.check_algorithm(rule);
        Self::on(SharedFile::open(path.as_ref(), options, layout.shape(), fill, check)?)
    }

    /// Joins the limit at `path`, whatever its rule. It never makes a file.
    ///
    /// ```
    /// use penstock::host::HostLimiter;
    /// use penstock::Quota;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("orders.limit");
    /// assert!(HostLimiter::attach(&path).is_err(), "no file yet");
    /// let orders = HostLimiter::open(&path, Quota::per_hour(10))?;
    /// assert_eq!(HostLimiter::attach(&path)?.rule(), orders.rule());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// If the file cannot be opened for writing, or is foreign, cut short, damaged, newer or a
    /// table; and on a system other than Linux.
    pub fn attach(path: impl AsRef<Path>) -> Result<Self, Error> {
        let check = |file: &SharedFile| sound_layout(file).map(drop);
        Self::on(SharedFile::attach(path.as_ref(), Kind::Limiter, check)?)
    }

    /// A limit of this process alone, with no file, on any system. It is for programs in which the
    /// rule, and whether to share it, come from configuration. A forked child gets a copy.
    ///
    /// ```
    /// use penstock::host::HostLimiter;
    /// use penstock::{Limit, Rule, Window};
    ///
    /// let calls = HostLimiter::in_process(Rule::sliding_window(Window::per_hour(5)))?;
    /// assert_eq!((calls.acquire_up_to(9), calls.path()), (5, None));
    /// # Ok::<(), penstock::host::Error>(())
    /// ```
    ///
    /// # Errors
    /// For a sliding window of more than 10,000,000, or if there is no memory.
    pub fn in_process(rule: impl Into<Rule>) -> Result<Self, Error> {
        let rule = rule.into();
        let layout = Layout::new(rule, None)?;
        Self::on(SharedFile::private(layout.shape(), |body| layout.fill(body, rule))?)
    }

    fn on(file: SharedFile) -> Result<Self, Error> {
        Ok(Self { clock: file.clock().clone(), mapped: Mapped::new(file)? })
    }

    /// Reads `clock` instead of the file's. All who share the file must then read the same one.
    pub fn with_clock<C: Clock>(self, clock: C) -> HostLimiter<C> {
        HostLimiter { mapped: self.mapped, clock }
    }

    /// The file's clock, for limits that share a group with this one.
    pub fn clock(&self) -> HostClock {
        self.clock.clone()
    }
}

fn sound_layout(file: &SharedFile) -> Result<Layout, Error> {
    let layout = Layout::read(file)?;
    layout.check_rule(file).map(|()| layout)
}

impl<C: Clock> HostLimiter<C> {
    /// The rule in force.
    pub fn rule(&self) -> Rule {
        self.protocol().any().rule()
    }

    /// The most that [`set_rule`](HostLimiter::set_rule) can raise a sliding window's limit to. Other
    /// rules need no [room](Options::with_max_limit), and give `None`.
    pub fn max_limit(&self) -> Option<u64> {
        self.mapped.layout.room()
    }

    /// Changes the rule for all processes, while they call. What is used carries over:
    ///
    /// - A bucket's used permits are paid back at the new rate.
    /// - A fixed window's latest window keeps its count, and closes a new period after it opened.
    ///   So a shorter period can close it at once, which brings a whole new limit. A longer one can
    ///   open it again, and its grants can then be given back.
    /// - An aligned window keeps its count until the next of the new edges, which brings a whole new
    ///   limit: so move the edges in the middle of a window.
    /// - A sliding window's grants that still count do so for the new period. One that has expired
    ///   may count again under a longer period, but only if the log still holds it.
    ///
    /// If the caller is killed halfway, the change has happened or has not.
    ///
    /// ```
    /// use penstock::host::HostLimiter;
    /// use penstock::{Limit, Quota};
    ///
    /// let orders = HostLimiter::in_process(Quota::per_hour(10))?;
    /// assert_eq!(orders.acquire_up_to(99), 10);
    /// orders.set_rule(Quota::per_hour(25))?;
    /// assert_eq!(orders.acquire_up_to(99), 15);
    /// # Ok::<(), penstock::host::Error>(())
    /// ```
    ///
    /// # Errors
    /// If `rule` is of another algorithm, or above a sliding window's
    /// [room](Options::with_max_limit); or if the lock that setters share cannot be had.
    pub fn set_rule(&self, rule: impl Into<Rule>) -> Result<(), Error> {
        self.set_rule_at(rule, self.clock.now())
    }

    /// [`set_rule`](HostLimiter::set_rule) at `now`. It does not schedule a change: like a take, a
    /// change that is stamped ahead closes the windows in between.
    ///
    /// # Errors
    /// As for `set_rule`.
    pub fn set_rule_at(&self, rule: impl Into<Rule>, now: Timestamp) -> Result<(), Error> {
        let rule = rule.into();
        self.mapped.layout.check_change(rule).map_err(|error| error.at(self.path()))?;
        self.mapped.file.as_only_setter(|| self.mapped.set_rule(rule, now))
    }

    /// Grants nothing until somebody calls [`resume`](HostLimiter::resume) or resets the limit.
    /// Waiters with no timeout go on waiting.
    ///
    /// It is a [`pause_until`](crate::Feedback::pause_until) of [`Timestamp::HORIZON`]. So calls are
    /// refused as [`Paused`](crate::Reason::Paused), and `retry_after` and `paused_for` are the time
    /// from now to the end of 2100.
    pub fn pause(&self) {
        // The latest time that a refusal can name. On a refusal that names none, waiters give up.
        self.protocol().pause().extend(Timestamp::HORIZON);
    }

    /// Ends any pause. What is used stays used.
    ///
    /// ```
    /// use penstock::host::HostLimiter;
    /// use penstock::{Limit, Quota};
    ///
    /// let orders = HostLimiter::in_process(Quota::per_hour(10))?;
    /// orders.pause();
    /// assert_eq!(orders.available(), 0);
    /// orders.resume();
    /// assert_eq!(orders.available(), 10);
    /// # Ok::<(), penstock::host::Error>(())
    /// ```
    pub fn resume(&self) {
        self.protocol().pause().lift();
    }

    /// Takes back `n` permits of the grant whose time was `granted`, and tells whether that lowered
    /// the count. Give each permit back once.
    ///
    /// On a sliding window this is [`SlidingWindow::give_back`](crate::SlidingWindow::give_back). A
    /// fixed or aligned window takes them back unless a later window has opened. A bucket keeps no
    /// grants apart, and takes them as a [refund](crate::Settle::refund_at) at `granted`.
    ///
    /// Give back no grant from before a change of a window's period or edges. It would be judged by
    /// the new ones, and could lower a count that it was never part of.
    ///
    /// ```
    /// use penstock::host::HostLimiter;
    /// use penstock::{Limit, Rule, Window};
    ///
    /// let orders = HostLimiter::in_process(Rule::sliding_window(Window::per_hour(10)))?;
    /// let granted = orders.now();
    /// orders.try_acquire_at(10, granted)?;
    /// assert!(orders.give_back(4, granted));
    /// assert_eq!(orders.available(), 4);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn give_back(&self, n: u64, granted: Timestamp) -> bool {
        match self.protocol().any() {
            AnyProtocol::Bucket(bucket) => bucket.give_back(n, granted),
            AnyProtocol::Fixed(fixed) => fixed.give_back(n, granted),
            AnyProtocol::Sliding(sliding) => sliding.give_back(n, granted),
        }
    }

    /// Waits until the disk has the limit as it is now. Only a power cut or a crash of the kernel
    /// can lose what was not flushed; the death of a process loses nothing.
    ///
    /// # Errors
    /// If the disk fails.
    pub fn flush(&self) -> Result<(), Error> {
        self.mapped.file.flush()
    }

    /// The path that was opened, or `None` for a limit [in the process](HostLimiter::in_process).
    pub fn path(&self) -> Option<&Path> {
        self.mapped.file.path()
    }

    fn forget_usage(&self, now: Timestamp) {
        match self.protocol().any() {
            AnyProtocol::Bucket(bucket) => {
                // A refund needs no lock, and does all but mend a change that was stamped ahead.
                if self.mapped.file.as_only_setter(|| bucket.reset(now)).is_err() {
                    bucket.refund(u64::MAX, now);
                }
            }
            AnyProtocol::Fixed(fixed) => fixed.reset(now),
            AnyProtocol::Sliding(sliding) => sliding.reset(),
        }
    }

    #[inline(always)]
    fn protocol(&self) -> &Mapped {
        &self.mapped
    }
}

impl_limit_by_protocol!(HostLimiter<C> where C);

impl<C: Clock> fmt::Debug for HostLimiter<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostLimiter")
            .field("path", &self.path())
            .field("rule", &self.rule())
            .finish_non_exhaustive()
    }
}
