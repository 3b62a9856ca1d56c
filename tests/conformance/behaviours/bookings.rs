//! Reservations that meet a pause.

use super::prelude::*;

group!(bookings in bookings: bookings_behind_a_pause_start_at_its_end_and_do_not_bunch);
group!(keyed_bookings in bookings:
    a_booking_behind_one_keys_pause_leaves_other_pauses_in_force,
    a_booking_behind_one_keys_pause_costs_new_keys_nothing,
);

fn delay_of_booking(subject: &Subject, key: u64) -> Duration {
    subject.limiter.reserve(key, 1).expect("it takes no bookings").unwrap().delay()
}

pub fn bookings_behind_a_pause_start_at_its_end_and_do_not_bunch(kind: Kind) {
    let subject = kind.per(2, secs(2));
    subject.pause_for(0, secs(10));
    assert_eq!([(); 4].map(|()| delay_of_booking(&subject, 0)), [10, 10, 11, 12].map(secs));
}

/// A table for 1,000 keys whose slots have all been used, by debts and pauses that are now over.
fn well_used_table(kind: Kind) -> Subject {
    let subject = kind.table(10, MINUTE, 1_000);
    for key in 10_000..20_000 {
        subject.key(key).try_acquire(1).unwrap();
        subject.pause_for(key, secs(1));
        subject.clock.advance(secs(10));
    }
    subject
}

pub fn a_booking_behind_one_keys_pause_leaves_other_pauses_in_force(kind: Kind) {
    let subject = well_used_table(kind);
    subject.pause_for(0, DAY);
    assert_eq!(delay_of_booking(&subject, 0), DAY);
    (1..1_000).for_each(|key| subject.pause_for(key, HOUR));
    assert_eq!((1..1_000).filter(|&key| subject.key(key).check(1).is_ok()).count(), 0);
}

pub fn a_booking_behind_one_keys_pause_costs_new_keys_nothing(kind: Kind) {
    let subject = well_used_table(kind);
    (0..800).for_each(|key| subject.key(key).try_acquire(10).unwrap());
    for key in 800..900 {
        subject.pause_for(key, DAY);
        assert_eq!(delay_of_booking(&subject, key), DAY);
    }
    assert_eq!((900..1_000).filter(|&key| subject.key(key).try_acquire(10).is_err()).count(), 0);
}
