//! A limit as one member of a group.

use penstock::{Gate, ManualClock, TokenBucket, queue, try_acquire_all};

use super::prelude::*;

group!(clocks in groups:
    a_member_judges_by_its_own_clock,
    a_time_that_the_caller_gives_holds_for_every_member,
    a_group_takes_from_all_of_its_members_or_from_none,
);
group!(receipts in groups:
    a_receipt_gives_its_permits_back,
    a_receipt_of_another_limiter_gives_nothing_back,
);

/// An open gate whose clock is `lead` ahead of every subject's.
pub fn gate_ahead(lead: Duration) -> Gate<ManualClock> {
    let clock = ManualClock::new();
    clock.set(START + lead);
    Gate::new().with_clock(clock)
}

/// Checks that every kind of group, led by a clock that is far ahead, refuses as `limit` does.
pub fn assert_groups_refuse_alike(limit: &dyn Limit) {
    let (gate, alone) = (gate_ahead(30 * DAY), limit.check(1).unwrap_err());
    let members: [&dyn Limit; 2] = [&gate, limit];
    let verdicts = [
        (&gate, limit).try_acquire(1),
        (&gate, limit).check(1),
        (&gate, (&gate, limit)).try_acquire(1),
        (&gate, (limit, &gate)).try_acquire(1),
        members.try_acquire(1),
        members.acquire_blocking_timeout(1, Duration::ZERO),
        try_acquire_all(&[(&gate, 1), (limit, 1)]),
    ];
    for (number, verdict) in verdicts.into_iter().enumerate() {
        let found = verdict.map_err(|denied| (denied.reason(), denied.retry_after()));
        assert_eq!(found, Err((alone.reason(), alone.retry_after())), "in group {number}");
    }
    assert_eq!([members.available(), members.acquire_up_to(5)], [0, 0]);
    let (sender, mut receiver) = queue::bounded(1, members);
    sender.try_send(()).unwrap();
    assert!(matches!(receiver.try_recv(), Err(queue::TryRecvError::Limited(_))));
}

pub fn a_member_judges_by_its_own_clock(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.drain();
    assert_groups_refuse_alike(&*limit);
}

pub fn a_time_that_the_caller_gives_holds_for_every_member(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.drain();
    let group = (gate_ahead(Duration::ZERO), &*limit);
    assert_eq!(group.try_acquire_at(1, START + 2 * DAY), Ok(()));
}

pub fn a_group_takes_from_all_of_its_members_or_from_none(kind: Kind) {
    let subject = kind.daily(1);
    let (limit, other) = (subject.limit(), TokenBucket::new(Quota::per_hour(2)));
    let other = other.with_clock(subject.clock.clone());
    let closed = gate_ahead(Duration::ZERO);
    closed.close();
    assert_eq!((&*limit, &closed).try_acquire(1).unwrap_err().member(), Some(1));
    assert_eq!((&other, &*limit).try_acquire(1), Ok(()));
    assert_eq!((&other, &*limit).try_acquire(1).unwrap_err().member(), Some(1));
    assert_eq!(other.available(), 1);
}

pub fn a_receipt_gives_its_permits_back(kind: Kind) {
    let subject = kind.daily(1);
    let limit = subject.limit();
    assert!(limit.undo(limit.take_at(1, 0, START).unwrap()));
    assert_eq!(limit.drain(), 1);
}

/// The two are made and used alike, so their states cannot tell the receipts apart.
pub fn a_receipt_of_another_limiter_gives_nothing_back(kind: Kind) {
    let subjects = [kind.daily(1), kind.daily(1)];
    let [one, other] = subjects.each_ref().map(Subject::limit);
    let receipt = one.take_at(1, 0, START).unwrap();
    other.take_at(1, 0, START).unwrap();
    assert!(!other.undo(receipt));
    assert_eq!([one.drain(), other.drain()], [0, 0]);
}
