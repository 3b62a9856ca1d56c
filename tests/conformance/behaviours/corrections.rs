//! Refunds, charges, reported counts and grants that are given back.

use super::prelude::*;

group!(refunds in corrections: a_refund_credits_its_amount_but_never_above_full);
group!(charges in corrections:
    a_charge_counts_whether_or_not_the_permits_are_there,
    the_largest_corrections_leave_a_limit_that_works,
);
group!(reports in corrections: a_reported_count_only_ever_raises_the_count);
group!(giving_back in corrections: grants_go_back_in_whatever_order_they_were_stamped);

pub fn a_refund_credits_its_amount_but_never_above_full(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.settle().refund(5);
    assert_eq!(limit.drain(), 10);
    limit.settle().refund(3);
    assert_eq!(limit.drain(), 3);
    limit.settle().refund(99);
    assert_eq!(limit.drain(), 10);
}

pub fn a_charge_counts_whether_or_not_the_permits_are_there(kind: Kind) {
    let subject = kind.per(10, secs(10));
    let limit = subject.limit();
    limit.settle().charge(4);
    assert_eq!(limit.available(), 6);
    limit.settle().charge(10);
    assert_eq!(limit.used(), 14);
    let wait = if kind.algorithm == Algorithm::Bucket { secs(5) } else { secs(10) };
    subject.assert_refused(limit.try_acquire(1), Exhausted, wait);
}

pub fn the_largest_corrections_leave_a_limit_that_works(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.settle().charge(u64::MAX);
    limit.settle().charge(u64::MAX);
    assert_eq!(limit.drain(), 0);
    limit.settle().refund(u64::MAX);
    limit.control().reset();
    assert_eq!(limit.drain(), 10);
}

pub fn a_reported_count_only_ever_raises_the_count(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.try_acquire(3).unwrap();
    for (reported, used) in [(2, 3), (7, 7), (7, 7), (0, 7), (12, 12)] {
        limit.feedback().adopt_used(reported);
        assert_eq!(limit.used(), used, "after a report of {reported}");
    }
}

pub fn grants_go_back_in_whatever_order_they_were_stamped(kind: Kind) {
    let orders = [[3, 4, 5], [3, 5, 4], [4, 3, 5], [4, 5, 3], [5, 3, 4], [5, 4, 3]];
    for (taken, returned) in orders.into_iter().flat_map(|it| orders.map(|other| (it, other))) {
        let subject = kind.per(3, secs(10));
        let limit = subject.limit();
        for second in taken {
            limit.try_acquire_at(1, START + secs(second)).unwrap();
        }
        let went_back = returned.map(|second| subject.limiter.give_back(1, START + secs(second)));
        assert_eq!(went_back, [Some(true); 3], "taken at {taken:?}, returned as {returned:?}");
        assert_eq!(flood(&*limit, START + secs(5)), 3);
    }
}
