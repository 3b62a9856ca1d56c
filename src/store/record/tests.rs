use std::format;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::{Control, Feedback, FixedWindow, Quota, Reason, SlidingWindow, TokenBucket, Window};

const START: Timestamp = Timestamp::from_nanos(1_800_000_000_000_000_000);

fn seeded() -> TestRunner {
    let rng_seed = RngSeed::Fixed(7);
    TestRunner::new(Config { cases: 300, rng_seed, failure_persistence: None, ..Config::default() })
}

fn take(n: u64) -> Request {
    Request::Take { n, max_wait: Duration::ZERO, waits_out_pause: true, with_usage: true }
}

fn at(millis: u64) -> Timestamp {
    START + Duration::from_millis(millis)
}

/// Runs `steps` on both, with the record stored, read again and swept between any two.
/// The local limiter is never paused, which shows that a pause leaves the count alone.
fn compare(rule: Rule, local: &(impl Feedback + Control), steps: &[(u64, u8, u64)]) {
    let (algorithm, mut now, mut resumes) = (Algorithm::of(rule), START, START);
    let mut record = Record::blank(algorithm);
    for &(nanos, action, amount) in steps {
        now += Duration::from_nanos(nanos);
        let n = amount % rule.limit() + 1;
        let (request, expected) = match action {
            0 => {
                let until = now + Duration::from_nanos(amount);
                resumes = resumes.max(until);
                (Request::Pause { until }, Ok(()))
            }
            1 => {
                local.refund_at(n, now);
                (Request::Refund { n }, Ok(()))
            }
            2 => {
                resumes = START;
                (Request::EndPause, Ok(()))
            }
            _ if now < resumes => {
                let refills = local.check_at(n, now).err().and_then(|denied| denied.retry_after());
                let until = resumes.max(now + refills.unwrap_or_default());
                (take(n), Err(Denied::until(Reason::Paused, until, now)))
            }
            _ => (take(n), local.try_acquire_at(n, now)),
        };
        let reply = record.apply(rule, request, now);
        assert_eq!(reply.verdict.map(drop), expected, "{rule:?} {request:?}");
        let usage = local.usage_at(now).with_pause(resumes.saturating_duration_since(now));
        assert_eq!(reply.usage, Some(usage), "{rule:?} {request:?}");
        record = Record::decode(algorithm, &record.encode()).unwrap();
        if record.idle_at() <= now {
            record = Record::blank(algorithm);
        }
    }
}

#[test]
fn verdicts_and_usage_are_those_of_the_local_limiters() {
    let steps = vec((0..400u64, 0..10u8, 0..1_000u64), 1..60);
    let cases = (1..20u64, 1..2_000u64, 1..20u64, steps);
    let outcome = seeded().run(&cases, |(limit, period, burst, steps)| {
        let (period, boundary) = (Duration::from_nanos(period), Timestamp::from_nanos(burst * 37));
        let quota = Quota::new(limit, period).unwrap().with_burst(burst);
        let window = Window::new(limit, period).unwrap();
        compare(quota.into(), &TokenBucket::new(quota), &steps);
        compare(Rule::fixed_window(window), &FixedWindow::new(window), &steps);
        let aligned = FixedWindow::aligned(window, boundary);
        compare(Rule::aligned_window(window, boundary), &aligned, &steps);
        compare(Rule::sliding_window(window), &SlidingWindow::new(window), &steps);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn no_stored_words_cause_a_panic() {
    let word = prop_oneof![
        any::<u64>(),
        0..5u64,
        1..5u64,
        1..5u64,
        Just(u64::MAX - 4),
        Just(START.as_nanos())
    ];
    let window = Window::per_second(3);
    let rules = [
        Quota::per_second(3).into(),
        Rule::aligned_window(window, START),
        Rule::fixed_window(window),
        Rule::sliding_window(window),
    ];
    let outcome = seeded().run(&vec(word, 12), |words| {
        for (rule, length) in
            rules.into_iter().flat_map(|rule| [3, 4, 5, 12].map(|length| (rule, length)))
        {
            let algorithm = Algorithm::of(rule);
            let bytes = [algorithm.tag(), &to_bytes(&words[..length])].concat();
            let Some(record) = Record::decode(algorithm, &bytes) else { continue };
            prop_assert_eq!(Record::decode(algorithm, &record.encode()), Some(record.clone()));
            for request in [take(2), Request::Refund { n: 1 }, Request::Pause { until: at(5) }] {
                let (reply, after) = record.decide(rule, request, START);
                in_steps_of(Duration::from_millis(1), reply);
                let after = after.unwrap_or_else(|| record.clone());
                after.idle_at();
                prop_assert_eq!(Record::decode(algorithm, &after.encode()), Some(after));
            }
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_refund_lets_nobody_go_beside_a_booking() {
    let rule = Quota::per_second(1).with_burst(1).into();
    let book = Request::Take {
        n: 1,
        max_wait: Duration::from_secs(60),
        waits_out_pause: true,
        with_usage: false,
    };
    let mut record = Record::blank(Algorithm::Bucket);
    let mut delay = |request| record.apply(rule, request, START).verdict.unwrap().as_secs();
    assert_eq!([delay(book), delay(book), delay(book)], [0, 1, 2]);
    delay(Request::Refund { n: 100 });
    // The refunded permit is there at 2 s, and the rate holds from then on.
    assert_eq!([delay(book), delay(book)], [2, 3]);
}

#[test]
fn used_permits_carry_over_to_a_slower_quota_and_keep_the_key() {
    let (fast, slow) = (Quota::per_second(10).into(), Quota::per_hour(10).into());
    let mut record = Record::blank(Algorithm::Bucket);
    assert!(record.apply(fast, take(10), START).verdict.is_ok());
    let (reply, after) = record.decide(slow, take(1), START);
    assert_eq!(reply.verdict.unwrap_err().retry_after(), Some(Duration::from_secs(360)));
    assert_eq!(after.unwrap().idle_at(), at(3_600_000));
    assert_eq!(record.decide(slow, Request::Usage, START).1, None);
}

#[test]
fn a_far_slower_quota_waits_for_the_faster_one_and_one_permit() {
    let slow = Quota::new(10, Duration::from_secs(86_400)).unwrap().into();
    for rate in [1_000_000, 1_000_000_000, 1_000_000_000_000] {
        let mut record = Record::blank(Algorithm::Bucket);
        assert!(record.apply(Quota::per_second(rate).into(), take(rate), START).verdict.is_ok());
        let wait = record.apply(slow, take(1), START).verdict.unwrap_err().retry_after().unwrap();
        assert!((8_640_999..=8_641_000).contains(&wait.as_millis()), "{wait:?}");
        assert!(record.apply(slow, take(1), START + wait).verdict.is_ok());
    }
}

#[test]
fn the_excess_over_a_lower_quota_is_counted_refilled_and_refunded() {
    let [high, low, lowest] = [10_000, 100, 10].map(|permits| Quota::per_minute(permits).into());
    let mut record = Record::blank(Algorithm::Bucket);
    let mut run = |rule, request, millis| {
        let Reply { verdict, usage } = record.apply(rule, request, at(millis));
        record = Record::decode(Algorithm::Bucket, &record.encode()).unwrap();
        let wait = verdict.err().map_or(0, |denied| denied.retry_after().unwrap().as_millis());
        (wait, usage.unwrap().used())
    };
    assert_eq!(run(high, take(10_000), 0), (0, 10_000));
    assert_eq!(run(low, take(1), 0), (60_000, 10_000));
    assert_eq!(run(lowest, take(1), 0), (65_940, 10_000));
    assert_eq!(run(high, take(1), 0), (6, 10_000));
    assert_eq!(run(low, take(1), 30_000), (30_000, 5_000));
    assert_eq!(run(low, Request::Refund { n: 1_000 }, 30_000), (0, 4_000));
    assert_eq!(run(low, take(1), 30_000), (24_000, 4_000));
    assert_eq!(run(low, Request::Refund { n: 3_950 }, 30_000), (0, 50));
    assert_eq!(run(low, take(51), 30_000), (600, 50));
}

#[test]
fn no_mix_of_quotas_pauses_and_bookings_exceeds_the_largest_rate_and_burst() {
    let quota = (1..200u64, 1..30u64).prop_map(|(r, b)| Quota::per_second(r).with_burst(b));
    let often_zero = |most: u64| prop_oneof![2 => Just(0), 1 => 0..most];
    let steps = vec((0..3usize, often_zero(100), 0..12u8, 0..30u64, often_zero(3_000)), 80);
    let outcome = seeded().run(&(vec(quota, 3), steps), |(quotas, steps)| {
        let (mut record, mut now, mut resumes) = (Record::blank(Algorithm::Bucket), START, START);
        let mut grants = Vec::new();
        for (node, gap, action, amount, millis) in steps {
            now += Duration::from_millis(gap);
            let (n, max_wait) = (amount % quotas[node].burst() + 1, Duration::from_millis(millis));
            let request = match action {
                0 => Request::Pause { until: now + max_wait },
                1 => Request::EndPause,
                _ => Request::Take { n, max_wait, waits_out_pause: true, with_usage: false },
            };
            match (request, record.apply(quotas[node].into(), request, now).verdict) {
                (Request::Pause { until }, _) => resumes = resumes.max(until),
                (Request::EndPause, _) => resumes = START,
                (_, Ok(delay)) => {
                    prop_assert!(now + delay >= resumes);
                    grants.push(((now + delay).as_nanos(), n));
                }
                (_, Err(_)) => {}
            }
        }
        prop_assert!(grants.is_sorted_by_key(|grant| grant.0));
        let largest = |part: fn(&Quota) -> u64| quotas.iter().map(part).max().unwrap();
        let (rate, burst) = (largest(Quota::permits), largest(Quota::burst));
        for (first, (from, _)) in grants.iter().enumerate() {
            let mut granted = 0;
            for (to, n) in &grants[first..] {
                granted += n;
                prop_assert!(granted <= burst + rate * (to - from + 1) / 1_000_000_000);
            }
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn moving_a_windows_edges_opens_no_short_window() {
    let edges_at = |millis| Rule::aligned_window(Window::per_minute(100), at(millis));
    for shift in [50, 30_000, 59_950] {
        let mut record = Record::blank(Algorithm::Fixed);
        let mut grants = |rule, n, millis| {
            if record.idle_at() <= at(millis) {
                record = Record::blank(Algorithm::Fixed);
            }
            record.apply(rule, take(n), at(millis)).verdict.is_ok()
        };
        assert!(grants(edges_at(0), 100, 10));
        assert!(!grants(edges_at(shift), 1, shift + 1));
        assert!(grants(edges_at(shift), 100, 60_000 + shift - 1));
        assert!(!grants(edges_at(shift), 1, 120_000 + shift - 1));
        assert!(grants(edges_at(shift), 100, 120_000 + shift));
    }
}

#[test]
fn a_sliding_window_with_too_many_grants_joins_them_and_never_grants_more() {
    let (full, limit) = (sliding::MAX_GRANTS as u64, sliding::MAX_GRANTS as u64 + 100);
    let rule = Rule::sliding_window(Window::new(limit, Duration::from_millis(limit)).unwrap());
    // One permit was granted in each millisecond.
    let grants = (0..full).flat_map(|millis| [at(limit + millis).as_nanos(), 1]);
    let words: Vec<_> = std::iter::once(0).chain(grants).collect();
    let bytes = [Algorithm::Sliding.tag(), &to_bytes(&words)].concat();
    let mut record = Record::decode(Algorithm::Sliding, &bytes).unwrap();
    for millis in full..limit {
        assert!(record.apply(rule, take(1), at(millis)).verdict.is_ok());
    }
    assert_eq!(record.encode().len(), 12 + 16 * sliding::MAX_GRANTS);
    for later in (0..limit).step_by(37) {
        let used = record.apply(rule, Request::Usage, at(limit + later)).usage.unwrap().used();
        let exact = limit - 1 - later;
        assert!((exact..=exact + 1).contains(&used), "{used} for {exact}");
    }
}

#[test]
fn long_records_are_written_as_the_fixture_has_them_and_read_back() {
    let start = Timestamp::from_nanos(3_786_912_000_000_000_000);
    let after = |seconds| start + Duration::from_secs(seconds);
    let [fast, slow] = [4, 1].map(|rate| Rule::from(Quota::per_second(rate)));
    let edges_at = |seconds| Rule::aligned_window(Window::per_minute(100), after(seconds));
    let book = Request::Take {
        n: 1,
        max_wait: Duration::from_secs(9),
        waits_out_pause: true,
        with_usage: false,
    };
    let calls: [&[_]; 2] = [
        &[(fast, take(4)), (slow, Request::Pause { until: after(5) }), (slow, book)],
        &[(edges_at(0), take(30)), (edges_at(30), take(100))],
    ];
    let lines = include_str!("../../../tests/data/records-v2.txt").lines();
    let stored: Vec<_> = lines.filter(|line| !line.starts_with('#')).collect();
    let written = calls.map(|calls| {
        let algorithm = Algorithm::of(calls[0].0);
        let mut record = Record::blank(algorithm);
        calls.iter().for_each(|&(rule, request)| _ = record.apply(rule, request, start));
        let bytes = record.encode();
        assert_eq!(Record::decode(algorithm, &bytes), Some(record));
        let hex = |line, byte| format!("{line}{byte:02x}");
        bytes.iter().fold(format!("{} ", algorithm.name()), hex)
    });
    assert_eq!(stored, written);
}
