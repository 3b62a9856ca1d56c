//! A key has a bucket of its own in each tier.

use std::sync::atomic::{AtomicBool, Ordering};

use super::keys::fill;
use super::prelude::*;

group!(tiers in tiers:
    calls_in_a_fast_tier_do_not_refill_a_slow_one,
    a_debt_in_a_slow_tier_does_not_hold_up_a_fast_one,
    corrections_and_changes_stay_in_their_tier,
    a_pause_holds_in_every_tier,
    a_charge_with_no_slot_holds_only_its_own_tier,
    a_receipt_of_another_tier_gives_nothing_back,
    late_stamps_in_a_flooded_tier_do_not_evict_a_slow_tiers_debt,
    after_two_changes_a_key_pays_no_faster_than_a_recent_rule,
    lowering_a_tier_while_keys_call_mints_nothing,
);

fn with_tiers(kind: Kind, tiers: [Quota; 2]) -> Setup {
    Setup { rules: tiers.map(Into::into).into(), ..kind.setup(1, DAY) }
}

pub fn calls_in_a_fast_tier_do_not_refill_a_slow_one(kind: Kind) {
    let subject = kind.build(with_tiers(kind, [Quota::per_minute(5), Quota::per_second(100)]));
    let mut granted = [0; 2];
    for _ in 0..=1_200 {
        (0..2).for_each(|tier| granted[tier] += subject.key_in(0, tier).drain());
        subject.clock.advance(ms(50));
    }
    assert_eq!(granted, [5 + 5, 100 + 6_000]);
}

pub fn a_debt_in_a_slow_tier_does_not_hold_up_a_fast_one(kind: Kind) {
    let tiers = [Quota::new(1_000, DAY).unwrap(), Quota::per_second(100)];
    let subject = kind.build(with_tiers(kind, tiers));
    assert_eq!([0, 1, 0].map(|tier| subject.key_in(0, tier).drain()), [1_000, 100, 0]);
}

pub fn corrections_and_changes_stay_in_their_tier(kind: Kind) {
    let subject = kind.daily(10);
    let [first, second] = [0, 1].map(|tier| subject.key_in(0, tier));
    second.try_acquire(4).unwrap();
    let before = second.control().usage();
    first.settle().charge(99);
    subject.set_rule(Quota::new(1, YEAR).unwrap());
    assert_eq!(second.control().usage(), before);
    first.settle().refund(5);
    first.control().reset();
    subject.set_rule(Quota::per_second(1_000_000));
    assert_eq!(second.control().usage(), before);
}

pub fn a_pause_holds_in_every_tier(kind: Kind) {
    let subject = kind.daily(10);
    subject.pause_for(0, HOUR);
    subject.assert_refused(subject.key_in(0, 1).try_acquire(1), Paused, HOUR);
    subject.key_in(0, 1).feedback().end_pause();
    assert_eq!(subject.key_in(0, 0).drain(), 10);
}

pub fn a_receipt_of_another_tier_gives_nothing_back(kind: Kind) {
    let subject = kind.daily(1);
    let [one, other] = [0, 1].map(|tier| subject.key_in(0, tier));
    let receipt = one.take_at(1, 0, START).unwrap();
    other.take_at(1, 0, START).unwrap();
    other.undo(receipt);
    assert_eq!(other.drain(), 0);
}

/// A million new keys a second for a twentieth of a second, which is five times the lateness.
pub fn late_stamps_in_a_flooded_tier_do_not_evict_a_slow_tiers_debt(kind: Kind) {
    let setup = with_tiers(kind, [Quota::per_hour(12), Quota::per_second(5_000)]);
    let subject = kind.build(Setup { capacity: 1_000, is_evicting: true, ..setup });
    subject.key(0).try_acquire(12).unwrap();
    for key in 1..50_000 {
        let now = START + Duration::from_micros(key);
        let stamp = if key % 700 == 0 { now - ms(10) } else { now };
        assert_eq!(subject.key_in(key, 1).try_acquire_at(1, stamp), Ok(()));
        if key % 100 == 0 {
            assert!(subject.key(0).try_acquire_at(1, now).is_err(), "after {key} keys");
        }
    }
}

/// A tier keeps one old rate for all keys. So while another key still owes under the first rule, this
/// one may pay its 99 permits beyond the burst at that rule's rate.
pub fn after_two_changes_a_key_pays_no_faster_than_a_recent_rule(kind: Kind) {
    for (other_keys_debt, soonest) in [(0, ms(59_400)), (10_000, ms(594))] {
        let subject = kind.per(10_000, MINUTE);
        subject.key(1).try_acquire(other_keys_debt).unwrap();
        subject.set_rule(Quota::per_minute(100));
        subject.key(0).try_acquire(100).unwrap();
        subject.set_rule(Quota::per_minute(1));
        let wait = wait_of(subject.key(0).check(1)).unwrap();
        let bounds = soonest + MINUTE..ms(59_401) + MINUTE;
        assert!(bounds.contains(&wait), "{wait:?} beside a debt of {other_keys_debt}");
    }
}

/// No time passes, so each key's charges must all be there at the end, whatever the setter was doing.
pub fn lowering_a_tier_while_keys_call_mints_nothing(kind: Kind) {
    const KEYS: u64 = 8;
    let subject = kind.table(10_000, MINUTE, 16);
    (0..KEYS).for_each(|key| subject.key(key).try_acquire(10_000).unwrap());
    let is_done = AtomicBool::new(false);
    let rounds = race(2, |thread| {
        if thread == 0 {
            for permits in [100, 10_000].repeat(300) {
                subject.set_rule(Quota::per_minute(permits));
            }
            is_done.store(true, Ordering::Relaxed);
            return 0;
        }
        let rounds = (0..50_000).take_while(|_| !is_done.load(Ordering::Relaxed));
        let call = |key| {
            subject.key(key).settle().charge(1);
            assert_eq!(subject.key(key).drain(), 0);
        };
        rounds.map(|_| (0..KEYS).for_each(call)).count() as u64
    });
    for used in (0..KEYS).map(|key| subject.key(key).used()) {
        let owed = 10_000 + rounds;
        assert!((owed..=owed + 1).contains(&used), "{used} are used, and {owed} were taken");
    }
}

pub fn a_charge_with_no_slot_holds_only_its_own_tier(kind: Kind) {
    let subject = kind.table(10, MINUTE, 64);
    let key = fill(&subject, 10);
    subject.key_in(key, 1).settle().charge(30);
    subject.clock.advance(MINUTE);
    assert_eq!([0, 1].map(|tier| subject.key_in(key, tier).drain()), [10, 0]);
}
