//! Groups that lose a race halfway, and headroom.

extern crate penstock_loom as penstock;

mod common;

use common::*;
use penstock::{Headroom, Limit, Quota, Timestamp, TokenBucket, try_acquire_all_at};

const QUOTA: Quota = quota(1, 2);
const LATE: Timestamp = at_secs(10);

type Pair = (TokenBucket, TokenBucket);

fn pair() -> Pair {
    (TokenBucket::new(QUOTA), TokenBucket::new(QUOTA))
}

/// Each kind of group takes two permits from both.
const GROUPS: [fn(&Pair) -> Grants; 3] = [
    |pair| take(pair, &[(T0, 2)]),
    |(a, b)| take(&[a, b], &[(T0, 2)]),
    |(a, b)| try_acquire_all_at(&[(a, 2), (b, 2)], T0).map_or(vec![], |()| vec![(T0, 2)]),
];

#[test]
fn a_group_that_loses_its_last_member_gives_back_the_first() {
    for group in GROUPS {
        model(3, move || {
            let ((a, b), [both, only_b]) = race(pair(), [group, |(_, b)| take(b, &[(T0, 1)])]);
            assert_eq!(a.available_at(T0), 2 - total(&both));
            assert_eq!(b.available_at(T0) + total(&both) + total(&only_b), 2);
        });
    }
}

#[test]
fn a_rollback_adds_nothing_to_a_bucket_that_has_refilled() {
    for group in GROUPS {
        model(3, move || {
            let ((a, _), [both, only_a]) = race(
                pair(),
                [group, |(a, b)| {
                    take(b, &[(T0, 1)]);
                    take(a, &[(LATE, 2)])
                }],
            );
            assert_eq!(total(&only_a), 2);
            assert_within_quota(QUOTA, &[both, only_a, drain(&a, LATE)].concat());
        });
    }
}

#[test]
fn groups_in_opposite_orders_keep_both_limits() {
    model(3, || {
        let ((a, b), grants) = race(
            pair(),
            [
                |(a, b)| take(&(a, b), &[(T0, 2), (at_secs(1), 1)]),
                |(a, b)| take(&(b, a), &[(at_secs(1), 2)]),
            ],
        );
        for member in [a, b] {
            assert_within_quota(QUOTA, &[grants.concat(), drain(&member, at_secs(1))].concat());
        }
    });
}

#[test]
fn racing_orders_leave_the_headroom() {
    model(3, || {
        let (bucket, orders) = race(
            TokenBucket::new(quota(1, 3)),
            [
                |bucket| take(&Headroom::new(bucket, 2), &[(T0, 1), (at_secs(1), 1)]),
                |bucket| take(&Headroom::new((bucket,), 2), &[(T0, 1)]),
                |bucket| take(&[Headroom::new(bucket, 2)], &[(at_secs(1), 1)]),
            ],
        );
        assert_within_quota(quota(1, 1), &orders.concat());
        assert_eq!(bucket.available_at(at_secs(1)), 2);
    });
}
