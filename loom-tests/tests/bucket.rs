//! The one-word bucket: takes, bookings, cancels and corrections that race while time moves.

extern crate penstock_loom as penstock;

mod common;

use std::time::Duration;

use common::*;
use penstock::{Control, Feedback, Limit, Quota, Settle, Timestamp, TokenBucket};

const QUOTA: Quota = quota(1, 2);
const LATE: Timestamp = at_secs(10);

fn reserve(bucket: &TokenBucket, n: u64, now: Timestamp) -> Grants {
    vec![(bucket.reserve_at(n, Duration::MAX, now).unwrap().ready_at(), n)]
}

fn reserve_and_cancel(bucket: &TokenBucket, n: u64) -> Grants {
    bucket.reserve_at(n, Duration::MAX, T0).unwrap().cancel();
    Vec::new()
}

#[test]
fn racing_takes_share_out_exactly_the_burst() {
    model(3, || {
        let twice = |bucket: &TokenBucket| take(bucket, &[(T0, 1), (T0, 1)]);
        let (_, grants) = race(TokenBucket::new(quota(1, 3)), [twice, twice]);
        assert_eq!(total(&grants.concat()), 3);
    });
}

#[test]
fn takes_at_different_times_keep_every_span() {
    model(3, || {
        let (bucket, grants) = race(
            TokenBucket::new(QUOTA),
            [
                |bucket| take(bucket, &[(T0, 2), (at_secs(1), 1)]),
                |bucket| take(bucket, &[(LATE, 1), (T0, 1)]),
                |bucket| vec![(at_secs(1), bucket.acquire_up_to_at(2, at_secs(1)))],
            ],
        );
        let rest = drain(&bucket, LATE);
        assert_eq!(total(&rest), 1, "a stale take must not move the bucket back");
        assert_within_quota(QUOTA, &[grants.concat(), rest].concat());
    });
}

#[test]
fn racing_bookings_get_one_slot_each() {
    model(3, || {
        let book = |bucket: &TokenBucket| reserve(bucket, 1, T0);
        let (_, grants) = race(TokenBucket::new(quota(1, 1)), [book, book, book]);
        let mut due = grants.concat();
        due.sort();
        assert_eq!(due, [0, 1, 2].map(|second| (at_secs(second), 1)));
    });
}

#[test]
fn a_cancel_never_frees_a_slot_that_another_booking_follows() {
    model(3, || {
        let (bucket, grants) = race(
            TokenBucket::new(QUOTA),
            [
                |bucket| reserve_and_cancel(bucket, 2),
                |bucket| reserve_and_cancel(bucket, 1),
                |bucket| reserve(bucket, 2, T0),
            ],
        );
        let later = [reserve(&bucket, 1, T0), reserve(&bucket, 2, T0)];
        assert_within_quota(QUOTA, &[grants.concat(), later.concat()].concat());
    });
}

#[test]
fn a_late_cancel_adds_nothing_to_a_refilled_bucket() {
    model(3, || {
        let (bucket, grants) = race(
            TokenBucket::new(QUOTA),
            [|bucket| reserve_and_cancel(bucket, 1), |bucket| take(bucket, &[(LATE, 2)])],
        );
        assert_eq!(total(&grants.concat()), 2);
        assert_eq!(bucket.available_at(LATE), 0);
    });
}

#[test]
fn racing_corrections_all_count() {
    model(3, || {
        let bucket = TokenBucket::new(quota(1, 20));
        bucket.charge_at(5, T0);
        let (bucket, _) = race(
            bucket,
            [
                |bucket| bucket.charge_at(4, T0),
                |bucket| bucket.refund_at(2, at_secs(1)),
                |bucket| bucket.try_acquire_at(1, at_secs(2)).unwrap(),
            ],
        );
        assert_eq!(bucket.available_at(at_secs(2)), 20 - 5 - 4 + 2 - 1 + 2);
    });
}

#[test]
fn a_racing_take_or_report_does_not_erase_a_pause() {
    model(3, || {
        let (bucket, _) = race(
            TokenBucket::new(QUOTA),
            [
                |bucket| bucket.pause_until(LATE),
                |bucket| bucket.adopt_used_at(1, T0),
                |bucket| drop(take(bucket, &[(at_secs(1), 1)])),
            ],
        );
        assert_eq!([at_secs(9), LATE].map(|now| bucket.available_at(now)), [0, QUOTA.burst()]);
    });
}

#[test]
fn a_reset_that_races_with_takes_adds_one_burst_at_most() {
    model(3, || {
        let bucket = TokenBucket::new(QUOTA);
        bucket.try_acquire_at(1, LATE).unwrap();
        let (bucket, grants) = race(
            bucket,
            [
                |bucket| {
                    bucket.reset_at(T0);
                    take(bucket, &[(T0, 1)])
                },
                |bucket| take(bucket, &[(T0, 1), (at_secs(1), 1)]),
            ],
        );
        // The second's refill is lost if the bucket is still full when the later take comes.
        let granted = total(&grants.concat()) + total(&drain(&bucket, at_secs(1)));
        assert!((2..=3).contains(&granted), "{granted}");
    });
}
