//! What a take grants while no time passes.

use super::prelude::*;

group!(zero_cost in counting: a_request_for_nothing_is_granted_and_changes_nothing);
group!(sizes in counting:
    a_request_that_can_never_fit_is_too_large,
    a_reset_makes_a_used_up_limit_whole,
);
group!(counting in counting:
    exactly_the_limit_is_granted,
    a_refusal_takes_nothing_and_names_the_wait,
    usage_tells_what_is_used_and_changes_nothing,
    racing_threads_get_exactly_the_limit,
);

pub fn a_request_for_nothing_is_granted_and_changes_nothing(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    assert_eq!([0, 0, 10].map(|n| limit.try_acquire(n)), [Ok(()); 3]);
    let used = limit.used();
    assert_eq!((limit.try_acquire(0), limit.used()), (Ok(()), used));
}

pub fn a_request_that_can_never_fit_is_too_large(kind: Kind) {
    let subject = kind.daily(10);
    for n in [11, 1 << 40, u64::MAX] {
        let denied = subject.limit().try_acquire(n).unwrap_err();
        assert_eq!((denied.reason(), denied.retry_after()), (TooLarge, None), "for {n}");
    }
    assert_eq!(subject.limit().try_acquire(10), Ok(()));
}

pub fn a_reset_makes_a_used_up_limit_whole(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    for _ in 0..3 {
        assert_eq!([10, 1].map(|n| refusal(limit.try_acquire(n))), [None, Some(Exhausted)]);
        limit.control().reset();
        assert_eq!(limit.used(), 0);
    }
}

pub fn exactly_the_limit_is_granted(kind: Kind) {
    for limit in [1, 2, 17] {
        assert_eq!(kind.daily(limit).limit().drain(), limit);
    }
}

pub fn a_refusal_takes_nothing_and_names_the_wait(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.try_acquire(7).unwrap();
    subject.assert_refused(limit.try_acquire(4), Exhausted, kind.wait_for_one(10, DAY));
    assert_eq!(limit.drain(), 3);
}

pub fn usage_tells_what_is_used_and_changes_nothing(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.try_acquire(4).unwrap();
    let usage = limit.control().usage();
    assert_eq!((usage.used(), usage.limit(), usage.remaining()), (4, 10, 6));
    assert_eq!(usage.paused_for(), Duration::ZERO);
    subject.assert_about(usage.reset_after(), DAY.min(4 * kind.wait_for_one(10, DAY)));
    assert_eq!((limit.available(), limit.drain()), (6, 6));
}

pub fn racing_threads_get_exactly_the_limit(kind: Kind) {
    let subject = kind.daily(60);
    assert_eq!(race(4, |_| subject.limit().drain()), 60);
}
