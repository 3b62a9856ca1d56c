//! A new rule on a limit that is in use.

use super::prelude::*;

group!(changes in changes:
    used_permits_carry_over_to_a_new_rule,
    changing_back_and_forth_mints_nothing,
    changes_that_race_with_takes_mint_nothing,
);
group!(paused_changes in changes: no_change_of_rule_shortens_a_pause);
group!(same_rule in changes: setting_the_rule_that_is_in_force_changes_no_verdict);

pub fn used_permits_carry_over_to_a_new_rule(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.try_acquire(4).unwrap();
    subject.set_rule(kind.rule(6, DAY));
    assert_eq!((limit.used(), limit.drain()), (4, 2));
    subject.set_rule(kind.rule(25, DAY));
    assert_eq!((limit.used(), limit.drain()), (6, 19));
}

pub fn changing_back_and_forth_mints_nothing(kind: Kind) {
    let subject = kind.daily(100);
    let limit = subject.limit();
    limit.try_acquire(100).unwrap();
    for permits in [1, 100, 50, 2, 99, 100] {
        subject.set_rule(kind.rule(permits, DAY));
        assert_eq!(limit.drain(), 0, "under {permits} a day");
    }
    assert!((100..=101).contains(&limit.used()), "{} are used", limit.used());
}

pub fn changes_that_race_with_takes_mint_nothing(kind: Kind) {
    let subject = kind.daily(40);
    let granted = race(3, |thread| {
        let limit = subject.limit();
        let round = |round: &u64| {
            if thread == 0 {
                subject.set_rule(kind.rule([5, 40][*round as usize % 2], DAY));
            }
            limit.try_acquire(1).is_ok()
        };
        (0..20).filter(round).count() as u64
    });
    // Each change rounds what is owed up, which can cost the last permit.
    let total = granted + subject.limit().drain();
    assert!((39..=40).contains(&total), "{total} were granted");
}

pub fn no_change_of_rule_shortens_a_pause(kind: Kind) {
    let subject = kind.daily(10);
    subject.pause_for(0, HOUR);
    for permits in [200, 1, 10] {
        subject.set_rule(kind.rule(permits, DAY));
        subject.assert_refused(subject.limit().try_acquire(1), Paused, HOUR);
    }
}

/// The stamps lag behind the change by a backlog's length, or by decades as those of game ticks do.
pub fn setting_the_rule_that_is_in_force_changes_no_verdict(kind: Kind) {
    for first_stamp in [START - secs(10), T0] {
        let [changed, untouched] = [0, 1].map(|_| kind.per(5, secs(1)));
        for step in 0..100 {
            changed.set_rule(kind.rule(5, secs(1)));
            let take = |it: &Subject| it.limit().try_acquire_at(2, first_stamp + ms(70 * step));
            assert_eq!(take(&changed), take(&untouched), "at step {step}");
        }
    }
}
