//! The keyed table: insertions, takes, cancels and refunds that race with evictions.
//!
//! The smallest table has four slots here, and any key may live in any of them.

extern crate penstock_loom as penstock;

mod common;

use std::cell::Cell;
use std::time::Duration;

use common::*;
use penstock::{Keyed, KeyedWindow, Limit, Quota, Reason, Reservation, Settle, Timestamp, Window};

type Table = Keyed<u8>;

const QUOTA: Quota = quota(1, 2);
const SECOND: Timestamp = at_secs(1);
const LATE: Timestamp = at_secs(10);

/// A table in which all but `free` slots are held for good.
fn table(free: u8, seed: u64) -> Table {
    let table = Table::new(QUOTA, 1).with_seed(seed);
    (free..4).for_each(|filler| table.key(&(200 + filler)).charge_at(1_000, T0));
    table
}

fn ask(table: &Table, key: u8, n: u64, now: Timestamp) -> Grants {
    take(&table.key(&key), &[(now, n)])
}

/// Checks `grants` together with all that `key` can still get at each of `times`.
#[track_caller]
fn assert_kept_to_quota(table: &Table, key: u8, mut grants: Grants, times: &[Timestamp]) {
    grants.extend(times.iter().flat_map(|&now| drain(&table.key(&key), now)));
    assert_within_quota(QUOTA, &grants);
}

#[test]
fn a_stale_call_does_not_find_an_evicted_key_fresh() {
    // The seed decides which of the two idle keys the newcomer evicts.
    for seed in 0..4 {
        model(2, move || {
            let table = table(2, seed);
            assert_eq!(total(&[ask(&table, 0, 2, T0), ask(&table, 1, 1, T0)].concat()), 3);
            let (_, [newcomer, stale]) = race(
                table,
                [
                    |table| table.try_acquire_at(&2, 1, LATE).is_ok(),
                    |table| {
                        table
                            .key(&0)
                            .check_at(2, SECOND)
                            .or(table.try_acquire_at(&0, 2, SECOND))
                            .is_ok()
                    },
                ],
            );
            assert!(newcomer && !stale);
        });
    }
}

#[test]
fn a_key_that_is_evicted_during_a_refund_is_not_fresh() {
    for seed in 0..4 {
        model(2, move || {
            let table = table(2, seed);
            assert_eq!(total(&[ask(&table, 0, 2, T0), ask(&table, 1, 1, T0)].concat()), 3);
            let (_, [_, stale]) = race(
                table,
                [
                    |table| table.try_acquire_at(&2, 1, LATE),
                    |table| {
                        table.key(&0).refund_at(0, T0);
                        table.key(&0).check_at(2, SECOND)
                    },
                ],
            );
            assert_eq!(stale.unwrap_err().reason(), Reason::Exhausted);
        });
    }
}

#[test]
fn racing_evictions_leave_the_floor_over_both_keys() {
    for seed in 0..4 {
        model(2, move || {
            let table = table(2, seed);
            let first = [ask(&table, 0, 2, T0), ask(&table, 1, 1, T0)];
            assert_eq!(total(&first.concat()), 3);
            let (table, grants) =
                race(table, [|table| ask(table, 2, 1, LATE), |table| ask(table, 3, 1, LATE)]);
            assert_eq!(total(&grants.concat()), 2);
            let stale = table.try_acquire_at(&0, 2, SECOND).unwrap_err();
            assert_eq!(stale.reason(), Reason::Exhausted);
        });
    }
}

#[test]
fn a_slot_goes_to_its_tenant_or_to_a_newcomer_but_not_to_both() {
    model(3, || {
        let table = table(1, 0);
        assert_eq!(total(&ask(&table, 0, 1, T0)), 1);
        let (table, [tenant, newcomer]) =
            race(table, [|table| ask(table, 0, 1, LATE), |table| ask(table, 1, 1, LATE)]);
        assert_eq!(total(&tenant) + total(&newcomer), 1);
        let left = [0, 1].map(|key| table.key(&key).available_at(LATE));
        assert_eq!(left, [total(&tenant), total(&newcomer)]);
    });
}

#[test]
fn a_key_that_is_evicted_while_it_is_charged_keeps_its_limit() {
    for seed in 0..2 {
        model(2, move || {
            let table = table(2, seed);
            let first = ask(&table, 0, 1, T0);
            assert_eq!(total(&ask(&table, 1, 1, T0)), 1);
            let (table, [tenant, newcomer]) = race(
                table,
                [
                    |table| take(&table.key(&0), &[(SECOND, 2), (SECOND, 1)]),
                    |table| ask(table, 2, 1, LATE),
                ],
            );
            assert_eq!(table.key(&2).available_at(LATE), 1, "charged for another key");
            assert_kept_to_quota(&table, 0, [first, tenant].concat(), &[SECOND, LATE]);
            assert_kept_to_quota(&table, 2, newcomer, &[LATE]);
        });
    }
}

#[test]
fn a_newcomer_is_never_judged_by_the_debt_of_the_tenant_before() {
    model(2, || {
        let table = table(1, 0);
        table.key(&0).charge_at(100, T0);
        let (_, verdicts) = race(
            table,
            [
                |table| {
                    table.key(&0).refund_at(100, T0);
                    table.try_acquire_at(&1, 1, T0)
                },
                |table| table.try_acquire_at(&1, 1, T0),
            ],
        );
        let mut refusals = verdicts.into_iter().filter_map(Result::err);
        assert!(refusals.all(|denied| denied.reason() == Reason::Crowded));
    });
}

#[test]
fn a_key_is_never_judged_by_the_debt_of_the_tenant_after() {
    model(2, || {
        let table = table(1, 0);
        assert_eq!(total(&ask(&table, 0, 1, T0)), 1);
        let (_, [_, verdict]) = race(
            table,
            [|table| table.try_acquire_at(&1, 2, LATE), |table| table.key(&0).check_at(1, LATE)],
        );
        assert_ne!(verdict.map_err(|denied| denied.reason()), Err(Reason::Exhausted));
    });
}

#[test]
fn a_take_is_never_refused_for_the_debt_of_the_tenant_after() {
    model(2, || {
        let table = table(1, 0);
        assert_eq!(total(&ask(&table, 0, 1, T0)), 1);
        let (_, [_, verdict]) = race(
            table,
            [|table| table.try_acquire_at(&1, 2, LATE), |table| table.try_acquire_at(&0, 1, LATE)],
        );
        assert_ne!(verdict.map_err(|denied| denied.reason()), Err(Reason::Exhausted));
    });
}

#[test]
fn two_threads_that_insert_one_key_share_one_bucket() {
    // The seed decides whether the later proposal is at the lower address.
    for seed in 0..4 {
        model(2, move || {
            let one = |table: &Table| ask(table, 0, 1, T0);
            let (table, grants) = race(table(2, seed), [one, one]);
            assert_eq!(total(&grants.concat()), 2);
            assert_eq!((table.occupancy_at(T0), table.key(&0).available_at(T0)), (3, 0));
        });
    }
}

/// The calls are far enough apart in time to see different slots as free, and so to propose two.
#[test]
fn two_proposals_for_one_key_make_one_entry() {
    for seed in 0..3 {
        model(2, move || {
            let table = table(2, seed);
            let idle_later = table.key(&1).take_at(1, 0, T0).unwrap();
            let ((table, _), grants) = race(
                (table, Cell::new(idle_later)),
                [
                    |(table, _)| ask(table, 0, 2, SECOND),
                    |(table, receipt)| {
                        table.key(&1).undo(receipt.take());
                        ask(table, 0, 2, T0)
                    },
                ],
            );
            assert_kept_to_quota(&table, 0, grants.concat(), &[SECOND]);
        });
    }
}

#[test]
fn a_key_that_comes_and_goes_during_its_insertion_is_not_fresh() {
    model(1, || {
        let (_, grants) = race(
            table(2, 0),
            [
                |table| ask(table, 0, 2, T0),
                |table| {
                    let grants = ask(table, 0, 2, T0);
                    // Key 2 evicts key 0, and key 1 leaves its slot to a stale call.
                    let booking = table.reserve_at(&1, 1, Duration::ZERO, T0);
                    ask(table, 2, 1, LATE);
                    _ = booking.map(Reservation::cancel);
                    grants
                },
            ],
        );
        assert_within_quota(QUOTA, &grants.concat());
    });
}

#[test]
fn a_withdrawn_proposal_leaves_its_slot_fit_for_another_key() {
    model(1, || {
        let (table, grants) = race(
            table(2, 0),
            [
                |table| [ask(table, 0, 2, T0), Grants::new()],
                |table| [ask(table, 0, 2, T0), ask(table, 1, 2, T0)],
            ],
        );
        for key in 0..2 {
            let granted: u64 = grants.iter().map(|grants| total(&grants[key])).sum();
            assert_eq!(granted + table.key(&(key as u8)).available_at(T0), 2);
        }
    });
}

#[test]
fn a_cancel_gives_nothing_to_the_key_that_takes_over_the_slot() {
    model(2, || {
        let table = table(1, 0);
        let receipt = table.key(&0).take_at(2, 0, T0).unwrap();
        let ((table, _), [_, newcomer]) = race(
            (table, Cell::new(receipt)),
            [
                |(table, receipt)| {
                    table.key(&0).undo(receipt.take());
                    Grants::new()
                },
                |(table, _)| {
                    table.key(&0).refund_at(2, T0);
                    take(&table.key(&1), &[(T0, 2), (T0, 2)])
                },
            ],
        );
        assert_eq!(total(&newcomer) + total(&drain(&table.key(&1), T0)), 2);
    });
}

/// The newcomer ends with the very state that the slower refund has read.
#[test]
fn a_refund_gives_nothing_to_the_key_that_takes_over_the_slot() {
    model(2, || {
        let table = table(1, 0);
        assert_eq!(total(&ask(&table, 0, 2, T0)), 2);
        let (table, [_, newcomer]) = race(
            table,
            [
                |table| {
                    table.key(&0).refund_at(1, T0);
                    Grants::new()
                },
                |table| {
                    table.key(&0).refund_at(2, T0);
                    take(&table.key(&1), &[(T0, 2), (T0, 1)])
                },
            ],
        );
        assert_eq!(total(&newcomer) + total(&drain(&table.key(&1), T0)), 2);
    });
}

/// Every tenant has the very state that the slower refund has read.
#[test]
fn a_refund_gives_nothing_to_a_key_that_holds_the_slot_between_two_stays() {
    model(2, || {
        let table = table(1, 0);
        assert_eq!(total(&ask(&table, 0, 2, T0)), 2);
        race(
            table,
            [
                |table| table.key(&0).refund_at(1, T0),
                |table| {
                    table.key(&0).refund_at(2, T0);
                    ask(table, 1, 2, T0);
                    assert_eq!(table.key(&1).available_at(T0) % 2, 0);
                    table.key(&1).refund_at(2, T0);
                    ask(table, 0, 2, T0);
                },
            ],
        );
    });
}

#[test]
fn a_take_that_races_with_a_refund_finds_its_key() {
    model(2, || {
        let table = table(2, 0);
        assert_eq!(total(&ask(&table, 0, 1, T0)), 1);
        let (table, _) = race(
            table,
            [
                |table| table.key(&0).refund_at(1, T0),
                |table| table.try_acquire_at(&0, 1, T0).unwrap(),
            ],
        );
        assert_eq!((table.occupancy_at(T0), table.key(&0).available_at(T0)), (3, 1));
    });
}

#[test]
fn a_refund_does_not_leave_its_debt_to_the_key_that_takes_over_the_slot() {
    model(2, || {
        let table = table(1, 0);
        table.key(&0).charge_at(100, T0);
        let (table, [_, newcomer]) = race(
            table,
            [
                |table| {
                    table.key(&0).refund_at(100, T0);
                    Grants::new()
                },
                |table| ask(table, 1, 1, T0),
            ],
        );
        assert_eq!(total(&newcomer) + table.key(&1).available_at(T0), 2);
    });
}

/// The newcomer ends with the very state that the take has read.
#[test]
fn a_take_that_lands_on_the_next_tenant_is_not_granted() {
    model(2, || {
        let table = table(1, 0);
        assert_eq!(total(&ask(&table, 0, 1, T0)), 1);
        let (table, [tenant, newcomer]) = race(
            table,
            [
                |table| ask(table, 0, 1, T0),
                |table| {
                    table.key(&0).refund_at(1, T0);
                    ask(table, 1, 1, T0)
                },
            ],
        );
        assert_eq!(total(&tenant) + total(&newcomer), 1, "one slot cannot hold two debts");
        assert_kept_to_quota(&table, 1, newcomer, &[T0]);
    });
}

#[test]
fn racing_refunds_and_charges_each_count_once() {
    model(2, || {
        let table = table(1, 0);
        table.key(&0).charge_at(2, T0);
        let (table, _) = race(
            table,
            [
                |table| table.key(&0).refund_at(1, T0),
                |table| {
                    table.key(&0).charge_at(1, T0);
                    table.key(&0).refund_at(1, T0);
                },
            ],
        );
        assert_eq!(table.key(&0).available_at(T0), 1);
    });
}

#[test]
fn a_take_cannot_add_to_a_count_that_was_made_under_a_lower_limit() {
    model(2, || {
        let window = Window::new(9, Duration::from_secs(60)).unwrap();
        let table = KeyedWindow::<u8>::new(window, 1).with_seed(0);
        table.try_acquire_at(&0, 1, T0).unwrap();
        let (_, [lowered, other]) = race(
            table,
            [
                |table| {
                    table.set_limit(2).unwrap();
                    table.try_acquire_at(&0, 1, T0).is_ok()
                },
                |table| table.try_acquire_at(&0, 1, T0).is_ok(),
            ],
        );
        assert!(lowered != other);
    });
}
