//! A lower quota on a bucket that owes more than the new burst.

use super::prelude::*;

group!(lowering in lowering:
    a_lower_quota_shuts_nobody_out_for_longer_than_the_old_refill,
    a_refund_after_a_lower_quota_is_worth_only_its_amount,
    a_reset_forgets_what_was_owed_under_a_higher_quota,
);
group!(timed_lowering in lowering:
    the_old_rate_pays_the_excess_and_the_new_rate_the_burst,
    raising_a_quota_again_brings_back_what_is_still_owed,
    lowering_in_steps_shuts_nobody_out_for_long,
    a_charge_after_a_lower_quota_adds_only_its_amount,
    a_charge_does_not_bring_back_what_was_refunded,
);

/// A bucket of 10,000 in `period` that was used up and then lowered to 100.
fn lowered(kind: Kind, period: Duration) -> Subject {
    let subject = kind.per(10_000, period);
    subject.limit().try_acquire(10_000).unwrap();
    subject.set_rule(kind.rule(100, period));
    subject
}

pub fn a_lower_quota_shuts_nobody_out_for_longer_than_the_old_refill(kind: Kind) {
    let subject = lowered(kind, 100 * DAY);
    let wait = wait_of(subject.limit().try_acquire(1)).unwrap();
    assert!(wait <= 101 * DAY + subject.limiter.tolerance(), "the wait is {wait:?}");
    subject.set_rule(kind.rule(10_000, 100 * DAY));
    assert_eq!(subject.limit().drain(), 0);
}

pub fn a_refund_after_a_lower_quota_is_worth_only_its_amount(kind: Kind) {
    let subject = lowered(kind, 100 * DAY);
    let limit = subject.limit();
    limit.settle().refund(200);
    assert_eq!(limit.drain(), 0);
    subject.set_rule(kind.rule(10_000, 100 * DAY));
    assert!((199..=200).contains(&limit.available()), "{} are there", limit.available());
}

pub fn a_reset_forgets_what_was_owed_under_a_higher_quota(kind: Kind) {
    let subject = lowered(kind, 100 * DAY);
    let limit = subject.limit();
    limit.control().reset();
    assert_eq!(limit.try_acquire(100), Ok(()));
    subject.set_rule(kind.rule(10_000, 100 * DAY));
    assert!((100..=101).contains(&limit.used()), "{} are used", limit.used());
}

pub fn the_old_rate_pays_the_excess_and_the_new_rate_the_burst(kind: Kind) {
    let subject = lowered(kind, MINUTE);
    subject.assert_refused(subject.limit().try_acquire(1), Exhausted, ms(59_400 + 600));
    subject.assert_refused(subject.limit().try_acquire(100), Exhausted, ms(59_400) + MINUTE);
}

pub fn raising_a_quota_again_brings_back_what_is_still_owed(kind: Kind) {
    let subject = lowered(kind, MINUTE);
    subject.clock.advance(secs(30));
    subject.set_rule(Quota::per_minute(10_000));
    let available = subject.limit().available();
    assert!((4_999..=5_000).contains(&available), "{available} are there");
}

pub fn lowering_in_steps_shuts_nobody_out_for_long(kind: Kind) {
    let subject = kind.per(10_000, MINUTE);
    subject.limit().try_acquire(10_000).unwrap();
    let mut longest = Duration::ZERO;
    for (old, new) in [(10_000, 1_000), (1_000, 100), (100, 10)] {
        subject.set_rule(Quota::per_minute(new));
        // The old rule would have been full once its own wait was over and its burst had refilled.
        longest += MINUTE;
        let wait = wait_of(subject.limit().check(1)).unwrap();
        assert!(wait <= longest + MINUTE / new as u32, "from {old} to {new} it is {wait:?}");
    }
    subject.set_rule(Quota::per_minute(10_000));
    assert_eq!(subject.limit().drain(), 0);
}

pub fn a_charge_after_a_lower_quota_adds_only_its_amount(kind: Kind) {
    let subject = lowered(kind, MINUTE);
    subject.limit().settle().charge(50);
    subject.set_rule(Quota::per_minute(20_000));
    let used = subject.limit().used();
    assert!((10_050..=10_051).contains(&used), "{used} are used");
}

pub fn a_charge_does_not_bring_back_what_was_refunded(kind: Kind) {
    let subject = lowered(kind, MINUTE);
    subject.limit().settle().refund(9_900);
    subject.limit().settle().charge(99);
    subject.set_rule(Quota::per_minute(10_000));
    let used = subject.limit().used();
    assert!((199..=200).contains(&used), "{used} are used");
}
