//! How the keys of a table come and go.

use super::prelude::*;

group!(keys in keys:
    each_key_has_a_limit_of_its_own,
    a_receipt_of_another_key_gives_nothing_back,
    a_full_table_refuses_newcomers_and_forgets_no_debt,
    an_evicting_table_serves_newcomers_and_keeps_the_largest_debt,
    resetting_unknown_keys_takes_no_room,
    new_keys_with_late_stamps_are_granted,
    threads_that_race_for_new_keys_get_each_limit_once,
);

/// Lets the keys from 1,000 on take `n` permits each, until no slot can be left. It returns a key
/// that has none.
pub fn fill(subject: &Subject, n: u64) -> u64 {
    let is_crowded = |&key: &u64| refusal(subject.key(key).try_acquire(n)) == Some(Crowded);
    assert!((1_000..4_000).filter(is_crowded).count() > 2_000, "the table is not full");
    999
}

pub fn each_key_has_a_limit_of_its_own(kind: Kind) {
    let subject = kind.table(3, DAY, 500);
    assert!((0..500).all(|key| subject.key(key).drain() == 3));
    subject.key(7).control().reset();
    assert!((0..500).all(|key| subject.key(key).drain() == if key == 7 { 3 } else { 0 }));
}

pub fn a_receipt_of_another_key_gives_nothing_back(kind: Kind) {
    let subject = kind.daily(1);
    let [one, other] = [0, 1].map(|key| subject.key(key));
    let receipt = one.take_at(1, 0, START).unwrap();
    other.take_at(1, 0, START).unwrap();
    other.undo(receipt);
    assert_eq!(other.drain(), 0);
}

pub fn a_full_table_refuses_newcomers_and_forgets_no_debt(kind: Kind) {
    let subject = kind.table(3, MINUTE, 64);
    subject.key(0).try_acquire(1).unwrap();
    let newcomer = subject.key(fill(&subject, 3));
    assert_eq!(subject.key(0).used(), 1);
    let denied = newcomer.try_acquire(1).unwrap_err();
    assert_eq!(
        (denied.reason(), newcomer.check(1), newcomer.available()),
        (Crowded, Err(denied), 0)
    );
    subject.clock.advance(denied.retry_after().unwrap());
    assert_eq!(newcomer.try_acquire(1), Ok(()));
}

pub fn an_evicting_table_serves_newcomers_and_keeps_the_largest_debt(kind: Kind) {
    let subject = kind.build(Setup { capacity: 64, is_evicting: true, ..kind.setup(3, HOUR) });
    subject.key(0).try_acquire(3).unwrap();
    assert!((1..5_000).all(|key| subject.key(key).try_acquire(1).is_ok()));
    assert_eq!(subject.key(0).drain(), 0);
}

pub fn resetting_unknown_keys_takes_no_room(kind: Kind) {
    for is_evicting in [false, true] {
        let subject = kind.build(Setup { capacity: 64, is_evicting, ..kind.setup(3, HOUR) });
        (0..32).for_each(|key| subject.key(key).try_acquire(1).unwrap());
        (1_000..3_000).for_each(|key| subject.key(key).control().reset());
        assert!((0..32).all(|key| subject.key(key).used() == 1), "a debt was forgotten");
        assert!((32..64).all(|key| subject.key(key).try_acquire(1).is_ok()), "no room is left");
    }
}

/// A key comes each millisecond and owes for 200 ms, so the table stays under half full. With a
/// burst of 1, any permit that lateness costs is a refusal.
pub fn new_keys_with_late_stamps_are_granted(kind: Kind) {
    let subject = kind.table(1, ms(200), 1_000);
    let is_refused = |&key: &u64| {
        subject.clock.advance(ms(1));
        subject.key(key).try_acquire_at(1, subject.clock.now() - ms(key * 37 % 101)).is_err()
    };
    assert_eq!((0..10_000).filter(is_refused).count(), 0);
}

/// Each round's keys take the slots of those before, which have just become idle.
pub fn threads_that_race_for_new_keys_get_each_limit_once(kind: Kind) {
    let subject = kind.table(2, secs(1), 256);
    for round in 0..20 {
        let keys = round * 128..(round + 1) * 128;
        let granted = race(3, |_| keys.clone().map(|key| subject.key(key).drain()).sum());
        assert_eq!(granted, 2 * 128, "in round {round}");
        subject.clock.advance(secs(1));
    }
}
