use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::{Control, Feedback, FixedWindow, Quota, SlidingWindow, TokenBucket, Window};

const START: Timestamp = Timestamp::from_nanos(1_800_000_000_000_000_000);

fn seeded() -> TestRunner {
    let rng_seed = RngSeed::Fixed(7);
    TestRunner::new(Config { cases: 300, rng_seed, failure_persistence: None, ..Config::default() })
}

fn take(n: u64) -> Request {
    Request::Take { n, max_wait: Duration::ZERO, with_usage: true }
}

fn at(millis: u64) -> Timestamp {
    START + Duration::from_millis(millis)
}

/// Runs `steps` on both, with the record stored, read again and swept between any two.
fn compare(rule: Rule, local: &(impl Feedback + Control), steps: &[(u64, u8, u64)]) {
    let (algorithm, mut now) = (Algorithm::of(rule), START);
    let mut record = Record::blank(algorithm);
    for &(nanos, action, amount) in steps {
        now += Duration::from_nanos(nanos);
        let n = amount % rule.limit() + 1;
        let (request, expected) = match action {
            // After a refund, a local bucket no longer honours a pause in full.
            0 if algorithm != Algorithm::Bucket => {
                let until = now + Duration::from_nanos(amount);
                local.pause_until(until);
                (Request::Pause { until }, Ok(()))
            }
            1 => {
                local.refund_at(n, now);
                (Request::Refund { n }, Ok(()))
            }
            _ => (take(n), local.try_acquire_at(n, now)),
        };
        let reply = record.apply(rule, request, now);
        assert_eq!(reply.verdict.map(drop), expected, "{rule:?} {request:?}");
        assert_eq!(reply.usage, Some(local.usage_at(now)), "{rule:?} {request:?}");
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
    let word = prop_oneof![any::<u64>(), 0..5u64, Just(u64::MAX - 4), Just(START.as_nanos())];
    let window = Window::per_second(3);
    let rules = [
        Quota::per_second(3).into(),
        Rule::aligned_window(window, START),
        Rule::fixed_window(window),
        Rule::sliding_window(window),
    ];
    let outcome = seeded().run(&vec(word, 5), |words| {
        for (rule, length) in rules.into_iter().flat_map(|rule| [(rule, 3), (rule, 5)]) {
            let algorithm = Algorithm::of(rule);
            let bytes = [algorithm.tag(), &to_bytes(&words[..length])].concat();
            let Some(record) = Record::decode(algorithm, &bytes) else { continue };
            prop_assert_eq!(record.encode(), bytes);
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
    let book = Request::Take { n: 1, max_wait: Duration::from_secs(60), with_usage: false };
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
fn a_quota_that_could_never_pay_the_debt_off_is_stored_only_by_a_grant() {
    let per = |permits, days: u64| Quota::new(permits, Duration::from_secs(days * 86_400)).unwrap();
    for rate in [1_000_000, 1_000_000_000] {
        let mut record = Record::blank(Algorithm::Bucket);
        assert!(record.apply(Quota::per_second(rate).into(), take(rate), START).verdict.is_ok());
        let (reply, after) = record.decide(per(10, 1).into(), take(1), START);
        let waits = (reply.verdict.unwrap_err().retry_after(), reply.usage.unwrap().reset_after());
        assert_eq!((waits, after), ((Some(Duration::from_secs(1)), Duration::from_secs(1)), None));
        assert!(record.apply(per(10, 1).into(), take(10), at(1_000)).verdict.is_ok());
    }

    let mut record = Record::blank(Algorithm::Bucket);
    assert!(record.apply(Quota::per_second(10).into(), take(9), START).verdict.is_ok());
    let grants =
        [(); 2].map(|()| record.apply(per(10, 36_500).into(), take(1), START).verdict.is_ok());
    assert_eq!(grants, [true, false]);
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
