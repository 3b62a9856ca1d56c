//! How permits come back, and what late timestamps and waits get.

use penstock::ManualClock;

use super::prelude::*;

group!(timing in timing:
    a_peek_tells_what_a_take_would_do,
    a_saturating_caller_gets_the_whole_rate,
    stamps_that_go_back_and_forth_mint_nothing,
    nothing_is_granted_past_the_horizon,
);
group!(waiting in timing:
    a_retry_at_the_time_that_was_named_is_granted_and_none_sooner,
    a_wait_ends_when_the_permit_is_due,
    a_wait_that_would_be_too_long_gives_up_at_once,
);

/// A limiter whose clock jumps ahead whenever a thread would sleep.
pub fn skipping_waits(kind: Kind, limit: u64, period: Duration) -> Subject {
    let clock = ManualClock::auto_advancing();
    clock.set(START);
    kind.build(Setup { clock, ..kind.setup(limit, period) })
}

pub fn a_peek_tells_what_a_take_would_do(kind: Kind) {
    let subject = kind.per(10, secs(1));
    let limit = subject.limit();
    for n in (0..100).map(|step| step * 7 % 12) {
        let (available, foretold) = (limit.available(), limit.check(n));
        assert_eq!((limit.try_acquire(n), foretold.is_ok()), (foretold, n <= available));
        subject.clock.advance(ms(130));
    }
    let available = limit.available();
    assert_eq!([limit.acquire_up_to(99), limit.acquire_up_to(99)], [available, 0]);
}

pub fn a_saturating_caller_gets_the_whole_rate(kind: Kind) {
    let subject = kind.per(10, secs(1));
    let limit = subject.limit();
    let granted: u64 = (0..=200).map(|step| flood(&*limit, START + ms(50 * step))).sum();
    assert_eq!(granted, 10 + 100);
}

pub fn stamps_that_go_back_and_forth_mint_nothing(kind: Kind) {
    let subject = kind.per(10, secs(1));
    let limit = subject.limit();
    assert_eq!(flood(&*limit, START + secs(5)), 10);
    for millis in [4_000, 5_000, 0, 4_999, 5_000] {
        assert_eq!(flood(&*limit, START + ms(millis)), 0, "at {millis} ms");
    }
    assert_eq!(flood(&*limit, START + secs(6)), 10);
}

pub fn nothing_is_granted_past_the_horizon(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    for time in [Timestamp::HORIZON + NANO, Timestamp::from_nanos(u64::MAX)] {
        assert_eq!(refusal(limit.try_acquire_at(1, time)), Some(OutOfRange));
        assert_eq!(limit.available_at(time), 0);
    }
    assert_eq!(limit.drain(), 10);
}

pub fn a_retry_at_the_time_that_was_named_is_granted_and_none_sooner(kind: Kind) {
    let subject = kind.per(7, secs(3));
    let limit = subject.limit();
    for _ in 0..20 {
        limit.drain();
        subject.clock.advance(wait_of(limit.try_acquire(1)).unwrap() - NANO);
        assert_eq!(wait_of(limit.try_acquire(1)), Some(NANO));
        subject.clock.advance(NANO);
        assert_eq!(limit.try_acquire(1), Ok(()));
    }
}

pub fn a_wait_ends_when_the_permit_is_due(kind: Kind) {
    let subject = skipping_waits(kind, 10, secs(1));
    let limit = subject.limit();
    limit.drain();
    let due = START + wait_of(limit.check(1)).unwrap();
    assert_eq!((limit.acquire_blocking(1), limit.now()), (Ok(()), due));
}

pub fn a_wait_that_would_be_too_long_gives_up_at_once(kind: Kind) {
    let subject = skipping_waits(kind, 10, MINUTE);
    let limit = subject.limit();
    limit.drain();
    let before = limit.check(1);
    assert_eq!(refusal(limit.acquire_blocking_timeout(1, secs(1))), Some(Exhausted));
    assert_eq!((limit.now(), limit.check(1)), (START, before));
}
