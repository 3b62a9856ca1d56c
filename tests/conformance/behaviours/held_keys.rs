//! Pauses and charges in a table that is short of room.

use super::keys::fill;
use super::prelude::*;

group!(held_keys in held_keys:
    a_pause_holds_only_its_own_key,
    as_many_keys_as_the_capacity_can_be_paused,
    pauses_hold_in_a_table_that_runs_on_ticks,
    pauses_that_are_over_make_room_and_do_not_count_as_lost,
    beyond_the_capacity_the_soonest_pause_gives_way_and_is_counted,
    a_pause_that_has_passed_is_not_counted_as_lost,
    no_flood_of_keys_or_charges_ends_a_pause,
    a_charge_with_no_slot_holds_the_key_until_it_has_refilled,
    charges_with_no_slot_add_up,
    ending_a_pause_or_a_small_refund_does_not_forgive_a_charge_with_no_slot,
    a_reset_frees_a_key_that_was_charged_with_no_slot,
    racing_threads_lose_no_pause,
);

pub fn count_refused(
    subject: &Subject,
    keys: std::ops::Range<u64>,
    reason: penstock::Reason,
) -> u64 {
    keys.filter(|&key| refusal(subject.key(key).check(1)) == Some(reason)).count() as u64
}

pub fn a_pause_holds_only_its_own_key(kind: Kind) {
    let subject = kind.table(3, DAY, 100);
    (0..50).for_each(|key| subject.pause_for(key, HOUR));
    (0..10).for_each(|key| subject.key(key).feedback().end_pause());
    assert_eq!(count_refused(&subject, 10..50, Paused), 40);
    assert_eq!(count_refused(&subject, 0..1_000, Paused), 40);
}

pub fn as_many_keys_as_the_capacity_can_be_paused(kind: Kind) {
    for capacity in (1..40).chain([10_000]) {
        let setup = Setup { capacity: capacity as usize, seed: capacity, ..kind.setup(3, DAY) };
        let subject = kind.build(setup);
        (0..capacity).for_each(|key| subject.pause_for(key, HOUR + ms(key)));
        let held = count_refused(&subject, 0..capacity, Paused);
        assert_eq!((held, subject.pauses_lost()), (capacity, 0));
    }
}

/// The table's own clock is decades ahead of the ticks, so by that clock each pause is over.
pub fn pauses_hold_in_a_table_that_runs_on_ticks(kind: Kind) {
    let subject = kind.table(3, secs(1), 10_000);
    for key in (0..10_000).map(|key| subject.key(key)) {
        key.try_acquire_at(1, at_secs(1)).unwrap();
        key.feedback().pause_until(at_secs(60));
    }
    let is_held = |key| refusal(subject.key(key).check_at(1, at_secs(59))) == Some(Paused);
    assert!((0..10_000).all(is_held));
    assert_eq!(subject.pauses_lost(), 0);
}

pub fn pauses_that_are_over_make_room_and_do_not_count_as_lost(kind: Kind) {
    let subject = kind.table(3, DAY, 100);
    for round in 0..20 {
        let keys = round * 100..(round + 1) * 100;
        keys.clone().for_each(|key| subject.pause_for(key, MINUTE));
        assert_eq!((count_refused(&subject, keys, Paused), subject.pauses_lost()), (100, 0));
        subject.clock.advance(MINUTE);
    }
}

pub fn beyond_the_capacity_the_soonest_pause_gives_way_and_is_counted(kind: Kind) {
    let subject = kind.table(3, DAY, 100);
    // A higher key has a longer pause, and they come in no order.
    for key in (0..2_000).map(|step| step * 777 % 2_000) {
        subject.pause_for(key, HOUR + secs(key));
    }
    assert_eq!(count_refused(&subject, 1_900..2_000, Paused), 100);
    let held = count_refused(&subject, 0..2_000, Paused);
    assert!(held < 2_000);
    assert_eq!(subject.pauses_lost(), 2_000 - held);
}

pub fn a_pause_that_has_passed_is_not_counted_as_lost(kind: Kind) {
    let subject = kind.table(3, DAY, 100);
    for key in 0..2_000 {
        subject.key(key).feedback().pause_until(subject.now() - secs(1));
    }
    assert_eq!(subject.pauses_lost(), 0);
}

pub fn no_flood_of_keys_or_charges_ends_a_pause(kind: Kind) {
    for is_evicting in [false, true] {
        let subject = kind.build(Setup { capacity: 64, is_evicting, ..kind.setup(3, DAY) });
        (0..32).for_each(|key| subject.pause_for(key, MINUTE));
        (1_000..4_000).for_each(|key| subject.key(key).settle().charge(9));
        (32..64).for_each(|key| subject.pause_for(key, MINUTE));
        assert_eq!(count_refused(&subject, 0..64, Paused), 64);
    }
}

/// A table of 10 a minute, whose other keys all free their slots after a minute. Only what the table
/// keeps for the key that is returned can refuse it for longer.
fn full_table(kind: Kind) -> (Subject, u64) {
    let subject = kind.table(10, MINUTE, 64);
    let key = fill(&subject, 10);
    (subject, key)
}

pub fn a_charge_with_no_slot_holds_the_key_until_it_has_refilled(kind: Kind) {
    let (subject, key) = full_table(kind);
    subject.clock.advance(secs(30));
    subject.key(key).settle().charge(30);
    let refill = match kind.algorithm {
        Algorithm::Bucket => 3 * MINUTE,
        Algorithm::Aligned => secs(30),
        _ => MINUTE,
    };
    subject.assert_refused(subject.key(key).try_acquire(1), Exhausted, refill);
    subject.clock.advance(refill - ms(1));
    assert_eq!(subject.key(key).drain(), 0);
    subject.clock.advance(ms(2));
    assert_eq!((subject.key(key).drain(), subject.pauses_lost()), (10, 0));
}

pub fn charges_with_no_slot_add_up(kind: Kind) {
    let (subject, key) = full_table(kind);
    (0..3).for_each(|_| subject.key(key).settle().charge(10));
    // A window's charges all expire with the window.
    let refill = if kind.algorithm == Algorithm::Bucket { 3 * MINUTE } else { MINUTE };
    subject.assert_refused(subject.key(key).try_acquire(1), Exhausted, refill);
}

pub fn a_reset_frees_a_key_that_was_charged_with_no_slot(kind: Kind) {
    let (subject, key) = full_table(kind);
    subject.key(key).settle().charge(30);
    subject.key(key).control().reset();
    assert_eq!(subject.key(key).control().usage().paused_for(), Duration::ZERO);
    assert_eq!(refusal(subject.key(key).check(1)), Some(Crowded));
}

/// All threads pause the same keys, in slots that the last round's pauses have just given up.
pub fn racing_threads_lose_no_pause(kind: Kind) {
    let subject = kind.table(3, DAY, 128);
    for round in 0..20 {
        let keys = round * 128..(round + 1) * 128;
        let granted = race(3, |thread| {
            let slips_through = |&key: &u64| {
                subject.pause_for(key, secs(thread + 1));
                subject.key(key).check(1).is_ok()
            };
            keys.clone().filter(slips_through).count() as u64
        });
        assert_eq!((granted, subject.pauses_lost()), (0, 0));
        for key in keys {
            subject.assert_refused(subject.key(key).check(1), Paused, secs(3));
        }
        subject.clock.advance(secs(3));
    }
}

pub fn ending_a_pause_or_a_small_refund_does_not_forgive_a_charge_with_no_slot(kind: Kind) {
    let (subject, key) = full_table(kind);
    subject.clock.advance(secs(30));
    subject.key(key).settle().charge(30);
    subject.key(key).feedback().end_pause();
    subject.key(key).settle().refund(10);
    subject.key(key).feedback().adopt_used(1);
    assert_eq!(refusal(subject.key(key).try_acquire(1)), Some(Exhausted));
    subject.clock.advance(2 * MINUTE + ms(1));
    assert_eq!(subject.key(key).drain(), 10);
}
