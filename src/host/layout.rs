//! The body of a [`HostLimiter`](super::HostLimiter)'s file, and the protocol that runs on it.
//! `docs/host.md` has the layout.

use std::format;
use std::time::Duration;

use super::error::{Error, ErrorKind};
use super::file::{Blank, SharedFile};
use super::header::{Kind, Shape, mismatch};
use super::rule_cache::RuleCache;
use crate::config_error::ConfigError;
use crate::denied::Denied;
use crate::limit::Receipt;
use crate::limiter::{
    Bucket, BucketWords, Fixed, Log, MAX_SLIDING_LIMIT, Pause, Protocol, Sliding, Stamped, Terms,
};
use crate::rule::{MAX_PERMITS, MAX_SPAN, Rule, RuleKind, Usage, Window};
use crate::sync::{AtomicU128, Versioned};
use crate::time::{Timestamp, saturating_nanos};

/// A bucket's body is its [`BucketWords`].
const BUCKET_LEN: usize = 160;
const _: () = assert!(size_of::<BucketWords>() == BUCKET_LEN);

// A window's body. What each grant writes has a cache line to itself.
const TERMS: usize = 0;
const PAUSE: usize = 56;
/// A fixed window's counter, or a sliding window's refunds.
const COUNT: usize = 64;
const HINT: usize = 128;
const CELLS: usize = 192;
const _: () = assert!(size_of::<StoredTerms>() == PAUSE);

/// The limit, the period in nanoseconds, and the boundary.
type StoredTerms = Versioned<3>;

/// The header's first parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    Bucket = 1,
    Fixed = 2,
    Aligned = 3,
    Sliding = 4,
}

impl Algorithm {
    fn of(rule: Rule) -> Self {
        match rule.kind() {
            RuleKind::TokenBucket(_) => Self::Bucket,
            RuleKind::FixedWindow(_) => Self::Fixed,
            RuleKind::AlignedWindow(..) => Self::Aligned,
            RuleKind::SlidingWindow(_) => Self::Sliding,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Bucket => "a token bucket",
            Self::Fixed => "a fixed window",
            Self::Aligned => "an aligned window",
            Self::Sliding => "a sliding window",
        }
    }
}

/// What stays as it is for the life of a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    algorithm: Algorithm,
    /// The header's second parameter. A sliding window's log has one cell more.
    max_limit: u64,
}

impl Layout {
    /// For a new file.
    pub(super) fn new(rule: Rule, max_limit: Option<u64>) -> Result<Self, ConfigError> {
        let (algorithm, limit) = (Algorithm::of(rule), rule.limit());
        if algorithm != Algorithm::Sliding {
            return Ok(Self { algorithm, max_limit: MAX_PERMITS });
        }
        ConfigError::check_count("limit", limit, 1, MAX_SLIDING_LIMIT)?;
        let max_limit = max_limit.unwrap_or((4 * limit).min(100_000).max(limit));
        ConfigError::check_count("largest limit", max_limit, limit, MAX_SLIDING_LIMIT)?;
        Ok(Self { algorithm, max_limit })
    }

    /// Of a file that exists.
    pub(super) fn read(file: &SharedFile) -> Result<Self, Error> {
        use Algorithm::{Aligned, Bucket, Fixed, Sliding};
        let [code, max_limit, ..] = file.params();
        let most = if code == Sliding as u64 { MAX_SLIDING_LIMIT } else { MAX_PERMITS };
        [Bucket, Fixed, Aligned, Sliding]
            .into_iter()
            .find(|&algorithm| algorithm as u64 == code && (1..=most).contains(&max_limit))
            .map(|algorithm| Self { algorithm, max_limit })
            .filter(|layout| layout.shape().body_len == file.body_len())
            .ok_or_else(|| Error::damaged("its header describes no limit of its length"))
    }

    pub(super) fn shape(self) -> Shape {
        let body_len = match self.algorithm {
            Algorithm::Bucket => BUCKET_LEN,
            Algorithm::Fixed | Algorithm::Aligned => HINT,
            Algorithm::Sliding => CELLS + self.cells() * size_of::<AtomicU128>(),
        };
        let params = [self.algorithm as u64, self.max_limit, 0, 0];
        Shape { kind: Kind::Limiter, params, body_len: body_len as u64 }
    }

    pub(super) fn room(self) -> Option<u64> {
        (self.algorithm == Algorithm::Sliding).then_some(self.max_limit)
    }

    #[inline]
    fn cells(self) -> usize {
        self.max_limit as usize + 1
    }

    /// Writes a limit of which nothing is used.
    pub(super) fn fill(self, body: &mut Blank, rule: Rule) {
        if let RuleKind::TokenBucket(quota) = rule.kind() {
            return body.put(0, BucketWords::new(quota));
        }
        body.put(TERMS, StoredTerms::new(to_words(rule)));
        // A fixed window needs no more: zero is a counter with no window open.
        if self.algorithm == Algorithm::Sliding {
            for index in 0..self.cells() {
                body.put(CELLS + index * size_of::<AtomicU128>(), Log::empty_cell(index));
            }
        }
    }

    pub(super) fn check_algorithm(self, rule: Rule) -> Result<(), Error> {
        let wanted = Algorithm::of(rule);
        if self.algorithm == wanted {
            Ok(())
        } else {
            Err(mismatch(self.algorithm.name(), wanted.name()))
        }
    }

    /// Whether `rule` can take the place of the file's.
    pub(super) fn check_change(self, rule: Rule) -> Result<(), Error> {
        self.check_algorithm(rule)?;
        let (limit, most) = (rule.limit(), self.max_limit);
        if limit <= most {
            return Ok(());
        }
        let message = format!("limit is {limit}, but the window was made with room for {most}");
        Err(Error::new(ErrorKind::InvalidInput, message))
    }

    /// Whether the stored rule is one that could have been set.
    pub(super) fn check_rule(self, file: &SharedFile) -> Result<(), Error> {
        let valid = if self.algorithm == Algorithm::Bucket {
            Bucket { words: file.get(0), rules: &RuleCache::new() }.checked_quota().map(drop)
        } else {
            let [limit, period, _] = file.get::<StoredTerms>(TERMS).read();
            ConfigError::check_count("limit", limit, 1, self.max_limit)
                .and(Window::new(limit, Duration::from_nanos(period)).map(drop))
        };
        valid.map_err(Error::damaged)
    }

    /// The protocol on `file`'s words. `cache` must serve that file alone.
    #[inline(always)]
    fn protocol<'a>(
        self,
        file: &'a SharedFile,
        cache: &'a RuleCache,
    ) -> AnyProtocol<'a, impl Fn() -> Terms + Copy> {
        let stored: &StoredTerms = file.get(TERMS);
        let terms = move || self.terms(stored.read());
        match self.algorithm {
            Algorithm::Bucket => AnyProtocol::Bucket(Bucket { words: file.get(0), rules: cache }),
            Algorithm::Fixed | Algorithm::Aligned => AnyProtocol::Fixed(Fixed {
                counter: file.get(COUNT),
                form: Stamped { periods: &cache.periods },
                pause: file.get(PAUSE),
                terms,
            }),
            Algorithm::Sliding => AnyProtocol::Sliding(Sliding {
                log: Log { cells: file.slice(CELLS, self.cells()), hint: file.get(HINT) },
                refunds: file.get(COUNT),
                pause: file.get(PAUSE),
                terms,
            }),
        }
    }

    /// Brings whatever the file holds into range.
    #[inline]
    fn terms(self, [limit, period, boundary]: [u64; 3]) -> Terms {
        let is_aligned = self.algorithm == Algorithm::Aligned;
        Terms {
            limit: limit.min(self.max_limit).max(1),
            period: period.clamp(1, const { saturating_nanos(MAX_SPAN) }),
            boundary: is_aligned.then_some(Timestamp::from_nanos(boundary)),
        }
    }
}

/// A window's rule as [`StoredTerms`].
fn to_words(rule: Rule) -> [u64; 3] {
    let (period, boundary) = match rule.kind() {
        RuleKind::TokenBucket(quota) => (quota.period(), Timestamp::ZERO),
        RuleKind::FixedWindow(window) | RuleKind::SlidingWindow(window) => {
            (window.period(), Timestamp::ZERO)
        }
        RuleKind::AlignedWindow(window, boundary) => (window.period(), boundary),
    };
    [rule.limit(), saturating_nanos(period), boundary.as_nanos()]
}

/// One of the protocols that the limiters of a single process use.
pub(super) enum AnyProtocol<'a, T> {
    Bucket(Bucket<'a, RuleCache>),
    Fixed(Fixed<'a, T, Stamped<'a>>),
    Sliding(Sliding<'a, T>),
}

impl<T: Fn() -> Terms + Copy> AnyProtocol<'_, T> {
    pub(super) fn rule(&self) -> Rule {
        let window = |terms: Terms| Window::from_parts(terms.limit, terms.period);
        match self {
            Self::Bucket(bucket) => Rule::token_bucket(bucket.quota()),
            Self::Sliding(sliding) => Rule::sliding_window(window((sliding.terms)())),
            Self::Fixed(fixed) => {
                let terms = (fixed.terms)();
                let aligned = |boundary| Rule::aligned_window(window(terms), boundary);
                terms.boundary.map_or(Rule::fixed_window(window(terms)), aligned)
            }
        }
    }
}

/// A file, under whichever protocol is its own.
pub(super) struct Mapped {
    pub(super) layout: Layout,
    pub(super) file: SharedFile,
    cache: RuleCache,
}

macro_rules! dispatch {
    ($any:expr, $name:ident($($argument:ident),*)) => {
        match $any {
            AnyProtocol::Bucket(protocol) => protocol.$name($($argument),*),
            AnyProtocol::Fixed(protocol) => protocol.$name($($argument),*),
            AnyProtocol::Sliding(protocol) => protocol.$name($($argument),*),
        }
    };
}

impl Mapped {
    pub(super) fn new(file: SharedFile) -> Result<Self, Error> {
        Ok(Self { layout: Layout::read(&file)?, file, cache: RuleCache::new() })
    }

    #[inline(always)]
    pub(super) fn any(&self) -> AnyProtocol<'_, impl Fn() -> Terms + Copy> {
        self.layout.protocol(&self.file, &self.cache)
    }

    /// Puts `rule` in force, which [`Layout::check_change`] has passed. For one setter at a time.
    pub(super) fn set_rule(&self, rule: Rule, now: Timestamp) {
        let publish = || self.file.get::<StoredTerms>(TERMS).write(to_words(rule));
        match (self.any(), rule.kind()) {
            (AnyProtocol::Bucket(bucket), RuleKind::TokenBucket(quota)) => {
                bucket.set_quota(quota, now);
            }
            (AnyProtocol::Fixed(fixed), _) => fixed.change_terms(now, publish),
            _ => publish(),
        }
    }

    /// A take with no other algorithm's code in it. `algorithm` must be the file's, and a constant.
    #[inline(always)]
    fn take_as(
        &self,
        algorithm: Algorithm,
        n: u64,
        keep: u64,
        now: Timestamp,
    ) -> Result<Receipt, Denied> {
        let layout = Layout { algorithm, ..self.layout };
        dispatch!(layout.protocol(&self.file, &self.cache), take(n, keep, now))
    }

    /// Out of line, so that a caller's code holds one protocol and not four.
    #[inline(never)]
    fn take_window(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        match self.layout.algorithm {
            Algorithm::Fixed => self.take_as(Algorithm::Fixed, n, keep, now),
            Algorithm::Aligned => self.take_as(Algorithm::Aligned, n, keep, now),
            _ => self.take_as(Algorithm::Sliding, n, keep, now),
        }
    }
}

impl Protocol for Mapped {
    fn pause(&self) -> &Pause {
        match self.any() {
            AnyProtocol::Bucket(bucket) => bucket.words.pause(),
            AnyProtocol::Fixed(Fixed { pause, .. })
            | AnyProtocol::Sliding(Sliding { pause, .. }) => pause,
        }
    }

    #[inline(always)]
    fn take(&self, n: u64, keep: u64, now: Timestamp) -> Result<Receipt, Denied> {
        if self.layout.algorithm == Algorithm::Bucket {
            return self.take_as(Algorithm::Bucket, n, keep, now);
        }
        self.take_window(n, keep, now)
    }

    fn check(&self, n: u64, now: Timestamp) -> Result<(), Denied> {
        dispatch!(self.any(), check(n, now))
    }

    fn available(&self, now: Timestamp) -> u64 {
        dispatch!(self.any(), available(now))
    }

    fn usage(&self, now: Timestamp) -> Usage {
        dispatch!(self.any(), usage(now))
    }

    fn undo(&self, receipt: Receipt) -> bool {
        dispatch!(self.any(), undo(receipt))
    }

    fn charge(&self, n: u64, now: Timestamp) {
        dispatch!(self.any(), charge(n, now));
    }

    fn refund(&self, n: u64, now: Timestamp) {
        dispatch!(self.any(), refund(n, now));
    }

    fn adopt(&self, used: u64, now: Timestamp) {
        dispatch!(self.any(), adopt(used, now));
    }
}
