//! The arithmetic that steers the CPU's counter by the OS clock. It reads neither.
//!
//! A [`Line`] turns counts into nanoseconds for a short while. Each next line starts no lower than
//! the last one ended, and is aimed to end on the OS clock, so errors never add up.

/// The longest life of a line, in nanoseconds. A change of rate goes unseen for this long: NTP's
/// usual limit of 500 ppm, reversed at once, then comes to 25 µs.
const LONGEST: u64 = 25_000_000;
/// The life of a line whose rate is a guess.
const SHORTEST: u64 = 250_000;
/// A line is cut short to where the last two measured rates would be this many nanoseconds apart.
const DOUBT: u64 = 5_000;
/// A line that seems further ahead of the OS clock than this has seen the counter jump. A slew of a
/// tenth, which is more than chrony's fastest, can reverse at once and stay under it.
const MAX_LEAD: u64 = LONGEST / 4;
/// Rates are nanoseconds for each count, with this many bits after the point.
const POINT: u32 = 32;

/// The counter and the OS clock at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) count: u64,
    pub(super) nanos: u64,
}

/// The time is `start + slope × (count − origin.count)`, for `counts` counts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line {
    origin: Sample,
    /// Zero for the line that a process starts with, which covers nothing.
    counts: u64,
    /// At or above `origin.nanos`.
    start: u64,
    /// `rate`, lowered to let the OS clock catch up.
    slope: u64,
    /// The counter's rate as last measured.
    rate: u64,
}

impl Line {
    pub(super) const WORDS: usize = 6;
    /// [`Line::at`] needs only the first so many.
    pub(super) const WORDS_FOR_TIME: usize = 4;

    /// The time at `count`, if the line covers it.
    #[inline]
    pub(super) fn at(&self, count: u64) -> Option<u64> {
        // A count from before the origin wraps to a huge number.
        let counted = count.wrapping_sub(self.origin.count);
        (counted < self.counts).then(|| self.after(counted))
    }

    #[inline]
    fn after(&self, counted: u64) -> u64 {
        self.start + ((counted * self.slope) >> POINT)
    }

    /// The time at `sample`: the OS clock's, unless this line has already shown a later one.
    pub(super) fn handover(&self, sample: Sample) -> u64 {
        // A counter that has restarted does not tell how far the line got. But a restart takes far
        // longer than a line is ever ahead.
        let counted = sample.count.saturating_sub(self.origin.count).min(self.counts);
        self.after(counted).clamp(sample.nanos, sample.nanos + MAX_LEAD)
    }

    /// The line that follows this one from `sample` on.
    ///
    /// `calibrated` is the counter's rough rate, which tells a measurement from an accident.
    pub(super) fn next(&self, sample: Sample, calibrated: u64) -> Self {
        let is_plausible = |rate: &u64| rate.abs_diff(calibrated) < calibrated / 4;
        let (rate, life) = match self.rate_until(sample).filter(is_plausible) {
            Some(rate) => (rate, DOUBT * rate / rate.abs_diff(self.rate).max(1)),
            None => (calibrated, SHORTEST),
        };
        let life = life.clamp(SHORTEST, LONGEST);
        let counts = ((life << POINT) / rate).max(1);
        let start = self.handover(sample);
        // At worst the clock runs at half speed until the OS clock has caught up.
        let lead = (start - sample.nanos).min(life / 2);
        Self { origin: sample, counts, start, slope: ((life - lead) << POINT) / counts, rate }
    }

    /// The counter's mean rate from this line's origin to `sample`.
    fn rate_until(&self, sample: Sample) -> Option<u64> {
        let counts = sample.count.checked_sub(self.origin.count).filter(|_| self.counts > 0)?;
        let nanos = sample.nanos.checked_sub(self.origin.nanos)?;
        (u128::from(nanos) << POINT).checked_div(counts.into())?.try_into().ok()
    }

    pub(super) const fn to_words(self) -> [u64; Self::WORDS] {
        [self.origin.count, self.counts, self.start, self.slope, self.origin.nanos, self.rate]
    }

    #[inline]
    pub(super) const fn from_words(words: [u64; Self::WORDS]) -> Self {
        let [count, counts, start, slope, nanos, rate] = words;
        Self { origin: Sample { count, nanos }, counts, start, slope, rate }
    }
}

/// The nanoseconds that `counts` take at `rate`.
pub(super) fn nanos_in(counts: u64, rate: u64) -> u64 {
    counts.saturating_mul(rate) >> POINT
}
