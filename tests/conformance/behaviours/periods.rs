//! Changing the period of a window.

use super::prelude::*;

group!(periods in periods: changing_the_period_back_and_forth_mints_nothing);

pub fn changing_the_period_back_and_forth_mints_nothing(kind: Kind) {
    let subject = kind.daily(10);
    subject.limit().try_acquire(10).unwrap();
    for period in [HOUR, DAY, 2 * DAY, HOUR, DAY] {
        subject.set_rule(kind.rule(10, period));
        assert_eq!(subject.limit().drain(), 0, "with a period of {period:?}");
    }
    subject.assert_refused(subject.limit().try_acquire(1), Exhausted, DAY);
}
