//! Bans.

use super::groups::gate_ahead;
use super::held_keys::count_refused;
use super::prelude::*;

group!(bans in bans:
    a_banned_key_is_refused_in_every_tier_and_at_any_cost,
    only_time_or_an_unban_ends_a_ban,
    a_ban_and_a_pause_end_apart,
    every_key_can_be_both_banned_and_paused,
    bans_hold_in_a_table_that_runs_on_ticks,
    a_ban_never_gives_way_and_one_without_room_is_an_error,
    bans_that_race_with_a_flood_of_pauses_all_hold,
);

pub fn a_banned_key_is_refused_in_every_tier_and_at_any_cost(kind: Kind) {
    let subject = kind.daily(10);
    subject.ban_for(0, HOUR).unwrap();
    for (tier, n) in [0, 1].into_iter().flat_map(|tier| [0, 1, 11].map(|n| (tier, n))) {
        let key = subject.key_in(0, tier);
        assert_eq!(refusal(key.try_acquire(n)), Some(Banned), "{n} in tier {tier}");
        assert_eq!(refusal(key.check(n)), Some(Banned));
        assert_eq!(refusal(key.acquire_blocking_timeout(n, Duration::ZERO)), Some(Banned));
        assert_eq!(refusal((gate_ahead(DAY), &*key).try_acquire(n)), Some(Banned));
        assert_eq!(refusal(penstock::Headroom::new(&*key, 1).try_acquire(n)), Some(Banned));
    }
    assert_eq!(subject.key(1).drain(), 10);
}

pub fn only_time_or_an_unban_ends_a_ban(kind: Kind) {
    let subject = kind.daily(10);
    let key = subject.key(0);
    for length in [HOUR, MINUTE] {
        subject.ban_for(0, length).unwrap();
    }
    key.settle().refund(99);
    key.feedback().end_pause();
    key.control().reset();
    [20, 10].into_iter().for_each(|limit| subject.set_rule(kind.rule(limit, DAY)));
    subject.assert_refused(key.try_acquire(1), Banned, HOUR);
    subject.clock.advance(HOUR);
    assert_eq!(key.try_acquire(4), Ok(()));
    subject.ban_for(0, YEAR).unwrap();
    subject.unban(0);
    assert_eq!(key.drain(), 6);
}

pub fn a_ban_and_a_pause_end_apart(kind: Kind) {
    let subject = kind.daily(10);
    subject.pause_for(0, 2 * HOUR);
    subject.ban_for(0, HOUR).unwrap();
    subject.assert_refused(subject.key(0).try_acquire(1), Banned, 2 * HOUR);
    subject.unban(0);
    subject.assert_refused(subject.key(0).try_acquire(1), Paused, 2 * HOUR);
}

pub fn every_key_can_be_both_banned_and_paused(kind: Kind) {
    for capacity in (1..40).chain([10_000]) {
        let setup = Setup { capacity: capacity as usize, seed: capacity, ..kind.setup(3, DAY) };
        let subject = kind.build(setup);
        for key in 0..capacity {
            subject.pause_for(key, 2 * HOUR);
            assert_eq!(subject.ban_for(key, HOUR), Ok(()), "with a capacity of {capacity}");
        }
        assert_eq!(count_refused(&subject, 0..capacity, Banned), capacity);
        subject.clock.advance(HOUR);
        assert_eq!(count_refused(&subject, 0..capacity, Paused), capacity);
    }
}

pub fn bans_hold_in_a_table_that_runs_on_ticks(kind: Kind) {
    let subject = kind.table(3, secs(1), 10_000);
    for key in 0..10_000 {
        assert_eq!(subject.limiter.ban(key, at_secs(60), at_secs(1)), Some(Ok(())));
        subject.key(key + 10_000).feedback().pause_until(at_secs(90));
    }
    let is_held = |key| refusal(subject.key(key).check_at(0, at_secs(59))) == Some(Banned);
    assert!((0..10_000).all(is_held));
}

pub fn a_ban_never_gives_way_and_one_without_room_is_an_error(kind: Kind) {
    let subject = kind.table(3, DAY, 64);
    let verdicts: Vec<_> = (0..1_000).map(|key| subject.ban_for(key, HOUR + secs(key))).collect();
    (1_000..2_000).for_each(|key| subject.pause_for(key, DAY));
    assert!(verdicts[..64].iter().all(Result::is_ok) && verdicts.iter().any(Result::is_err));
    for (key, verdict) in (0..).zip(verdicts) {
        let found = (refusal(verdict), refusal(subject.key(key).check(1)));
        assert!([(None, Some(Banned)), (Some(Crowded), None)].contains(&found), "{found:?}");
    }
    subject.clock.advance(2 * HOUR);
    assert!((2_000..2_064).all(|key| subject.ban_for(key, HOUR).is_ok()));
}

pub fn bans_that_race_with_a_flood_of_pauses_all_hold(kind: Kind) {
    for seed in 0..10 {
        let subject = kind.build(Setup { capacity: 64, seed, ..kind.setup(3, DAY) });
        let failed = race(3, |thread| {
            let ban_fails = |&key: &u64| {
                let first = 1_000 + (thread * 64 + key) * 8;
                (first..first + 8).for_each(|other| subject.pause_for(other, DAY + secs(other)));
                subject.ban_for(key, HOUR).is_err()
            };
            (0..64).filter(ban_fails).count() as u64
        });
        assert_eq!((failed, count_refused(&subject, 0..64, Banned)), (0, 64));
    }
}
