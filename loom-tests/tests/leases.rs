//! Lease slots: the stripes behind `&Sharded`, and the slots that `Local` handles pass on.
//!
//! Under loom, one shard has one shared stripe, and two shards add one that a thread can own.

extern crate penstock_loom as penstock;

mod common;

use common::*;
use penstock::{Control, Limit, Quota, Sharded, Timestamp, TokenBucket};

type Limiter = (Sharded<BareClock>, BareClock);

const SHARED: u64 = 28;
const LEASE: u64 = 2;
/// What the shared bucket and one slot may grant. Each model uses one slot, so this bound is tight.
const ONE_SLOT: Quota = quota(1, SHARED + LEASE);
/// Long after the shared bucket has refilled.
const LATE: Timestamp = at_secs(100);

fn limiter() -> Limiter {
    let clock = BareClock::default();
    let limit = Sharded::new(quota(1, SHARED + 2 * LEASE), 1).with_clock(clock.clone());
    assert_eq!(limit.max_request(), SHARED);
    (limit, clock)
}

fn granted<E>(verdict: Result<(), E>, now: Timestamp, n: u64) -> Grants {
    verdict.map_or(vec![], |()| vec![(now, n)])
}

fn take_by_handle(limit: &Sharded<BareClock>, now: Timestamp, n: u64) -> Grants {
    granted(limit.local().try_acquire_at(n, now), now, n)
}

fn spend_untimed_late((limit, clock): &Limiter) -> Grants {
    clock.move_to(LATE);
    granted(limit.try_acquire(LEASE), LATE, LEASE)
}

#[test]
fn racing_draws_and_spends_neither_lose_nor_mint_a_permit() {
    model(3, || {
        let ((limit, _), grants) = race(
            limiter(),
            [
                |(limit, _)| take(limit, &[(T0, 1), (T0, 2)]),
                |(limit, _)| [1, 1].map(|n| granted(limit.try_acquire(n), T0, n)).concat(),
            ],
        );
        assert_eq!(total(&grants.concat()), 5);
        assert_eq!(total(&drain(&limit, T0)), SHARED - 5);
    });
}

#[test]
fn a_thread_suspended_in_a_draw_adds_no_second_lease() {
    model(3, || {
        let ((limit, _), grants) = race(
            limiter(),
            [
                |(limit, _)| take(limit, &[(T0, 1), (LATE, LEASE)]),
                |(limit, _)| take(limit, &[(T0, 1), (LATE, LEASE)]),
            ],
        );
        assert_within_quota(ONE_SLOT, &[grants.concat(), drain(&limit, LATE)].concat());
    });
}

#[test]
fn a_stale_draw_does_not_follow_a_later_spend() {
    model(3, || {
        let limiter = limiter();
        limiter.0.try_acquire_at(1, T0).unwrap();
        let ((limit, _), grants) = race(
            limiter,
            [|(limit, _)| take(limit, &[(LATE, LEASE)]), |(limit, _)| take(limit, &[(T0, 3)])],
        );
        assert_within_quota(ONE_SLOT, &[grants.concat(), drain(&limit, LATE)].concat());
    });
}

#[test]
fn a_stale_spend_does_not_follow_a_later_draw() {
    model(3, || {
        let limiter = limiter();
        limiter.0.try_acquire_at(SHARED, T0).unwrap();
        let (_, [late, stale]) = race(
            limiter,
            [|(limit, _)| take(limit, &[(LATE, 1)]), |(limit, _)| take(limit, &[(T0, 1), (T0, 1)])],
        );
        assert_eq!((total(&late), total(&stale)), (1, 0));
    });
}

#[test]
fn a_suspended_spend_does_not_mistake_the_next_lease_for_its_own() {
    model(3, || {
        let limiter = limiter();
        limiter.0.try_acquire_at(SHARED - LEASE, T0).unwrap();
        let (_, [stale, early]) = race(
            limiter,
            [
                |(limit, _)| take(limit, &[(T0, LEASE)]),
                |(limit, _)| {
                    let early = take(limit, &[(T0, LEASE)]);
                    take(limit, &[(LATE, 1)]);
                    early
                },
            ],
        );
        assert!(total(&stale) + total(&early) <= LEASE);
    });
}

#[test]
fn no_draw_is_older_than_a_spend_that_read_no_clock() {
    let stale_draws: [fn(&Limiter) -> Grants; 3] = [
        |(limit, _)| granted(limit.try_acquire(3), T0, 3),
        |(limit, _)| take(limit, &[(T0, 3)]),
        |(limit, _)| granted((limit,).try_acquire(3), T0, 3),
    ];
    for draw in stale_draws {
        model(3, move || {
            let limiter = limiter();
            limiter.0.try_acquire(1).unwrap();
            // The draw may count at either time, so it is left out of the span.
            let ((limit, _), [late, _]) = race(limiter, [spend_untimed_late, draw]);
            assert_within_quota(ONE_SLOT, &[late, drain(&limit, LATE)].concat());
        });
    }
}

#[test]
fn a_rollback_into_a_lease_mints_nothing() {
    model(3, || {
        let (limit, _) = limiter();
        limit.try_acquire_at(1, T0).unwrap();
        let ((limit, _), grants) = race(
            (limit, TokenBucket::new(quota(1, LEASE))),
            [
                |group| take(group, &[(T0, LEASE)]),
                |(limit, other)| {
                    take(other, &[(T0, 1)]);
                    take(limit, &[(LATE, 1), (LATE, LEASE)])
                },
            ],
        );
        assert_within_quota(ONE_SLOT, &[grants.concat(), drain(&limit, LATE)].concat());
        assert_eq!(total(&grants[1]), 1 + LEASE);
    });
}

#[test]
fn an_undo_hides_no_spend_from_a_suspended_draw() {
    model(3, || {
        let (limit, clock) = limiter();
        limit.try_acquire(1).unwrap();
        let receipt = limit.take_at(1, 0, T0).unwrap();
        let other = limit.clone();
        // The draw may count at either time, so it is left out of the span.
        let draw = loom::thread::spawn(move || other.try_acquire(3));
        limit.undo(receipt);
        clock.move_to(LATE);
        let late = granted(limit.try_acquire(1), LATE, 1);
        let _ = draw.join().unwrap();
        assert_within_quota(ONE_SLOT, &[late, drain(&limit, LATE)].concat());
    });
}

/// Two slots for handles, two shared stripes and one to own.
fn with_an_owned_stripe() -> Sharded<BareClock> {
    let limit = Sharded::new(quota(1, 80), 2).with_clock(BareClock::default());
    assert_eq!(limit.max_request(), 80 - 5 * LEASE);
    limit
}

#[test]
fn only_one_thread_comes_to_own_a_stripe() {
    model(3, || {
        // Each draws three permits and spends them all, so nothing stays in a lease.
        let spend = |limit: &Sharded<BareClock>| {
            [1, 1, 1].map(|n| granted(limit.try_acquire(n), T0, n)).concat()
        };
        let (limit, grants) = race(with_an_owned_stripe(), [spend, spend]);
        assert_eq!(total(&grants.concat()), 6);
        assert_eq!(total(&drain(&limit, T0)), limit.max_request() - 6);
    });
}

#[test]
fn an_undo_from_another_thread_is_not_lost_in_an_owned_stripe() {
    model(3, || {
        let limit = loom::sync::Arc::new(with_an_owned_stripe());
        limit.try_acquire_at(1, T0).unwrap();
        let receipt = limit.take_at(1, 0, T0).unwrap();
        let other = limit.clone();
        let undo = loom::thread::spawn(move || other.undo(receipt));
        limit.try_acquire_at(1, T0).unwrap();
        let used = 3 - u64::from(undo.join().unwrap());
        assert_eq!(used + total(&drain(&*limit, T0)), limit.max_request());
    });
}

#[test]
fn one_slot_serves_one_handle_at_a_time() {
    model(3, || {
        let by_handle = |(limit, _): &Limiter| take_by_handle(limit, T0, 1);
        let ((limit, _), grants) = race(limiter(), [by_handle, by_handle]);
        let mut handle = limit.local();
        let rest = (0..SHARED).filter(|_| handle.try_acquire_at(1, T0).is_ok()).count() as u64;
        assert_eq!(total(&grants.concat()) + rest + total(&drain(&limit, T0)), SHARED);
    });
}

#[test]
fn a_slot_passes_on_the_time_of_its_last_spend() {
    let spends: [fn(&Limiter) -> Grants; 2] = [
        |(limit, _)| take_by_handle(limit, LATE, LEASE),
        |(limit, clock)| {
            let mut handle = limit.local();
            // The first spend is what lets the second skip the clock.
            let early = granted(handle.try_acquire(1), T0, 1);
            clock.move_to(LATE);
            [early, granted(handle.try_acquire(1), LATE, 1)].concat()
        },
    ];
    for spend in spends {
        model(3, move || {
            let limiter = limiter();
            limiter.0.local().try_acquire(1).unwrap();
            // A handle without the slot turns to the stripe. Set ahead, that serves nobody.
            limiter.0.try_acquire_at(1, T0).unwrap();
            limiter.0.try_acquire_at(LEASE, at_secs(1_000)).unwrap();
            let ((limit, _), grants) =
                race(limiter, [spend, |(limit, _)| take_by_handle(limit, T0, 3)]);
            let mut handle = limit.local();
            let rest =
                (0..=SHARED + LEASE).flat_map(|_| granted(handle.try_acquire_at(1, LATE), LATE, 1));
            assert_within_quota(ONE_SLOT, &[grants.concat(), rest.collect()].concat());
        });
    }
}

/// A call stamped here draws a lease that serves no earlier one, and puts the bucket out of reach.
const WILD: Timestamp = at_secs(1_000);

#[test]
fn takes_that_race_a_reset_get_the_bucket_and_the_lease_once() {
    model(3, || {
        let limiter = limiter();
        limiter.0.try_acquire_at(1, WILD).unwrap();
        let ((limit, _), grants) = race(
            limiter,
            [
                |(limit, _)| {
                    limit.reset_at(T0);
                    take(limit, &[(T0, 1)])
                },
                |(limit, _)| take(limit, &[(T0, 1), (T0, 3)]),
            ],
        );
        assert_eq!(total(&grants.concat()) + total(&drain(&limit, T0)), SHARED + LEASE);
    });
}

#[test]
fn a_reset_that_races_a_draw_forgives_that_draw_or_none() {
    model(3, || {
        let ((limit, _), _) = race(
            limiter(),
            [|(limit, _)| limit.reset_at(T0), |(limit, _)| limit.try_acquire_at(1, T0).unwrap()],
        );
        let left = total(&drain(&limit, T0));
        assert!([SHARED - 1, SHARED + LEASE].contains(&left), "{left}");
    });
}

#[test]
fn a_handle_that_races_a_reset_spends_its_lease_once() {
    model(3, || {
        let (limit, _) = limiter();
        let mut handle = limit.local();
        handle.try_acquire_at(1, WILD).unwrap();
        let reset = loom::thread::spawn(move || limit.reset_at(T0));
        let mut grants =
            |calls| (0..calls).filter(|_| handle.try_acquire_at(1, T0).is_ok()).count();
        let racing = grants(2);
        reset.join().unwrap();
        assert_eq!((racing + grants(2 * SHARED)) as u64, SHARED + LEASE);
    });
}
