//! A tiered table: changes of quota, tiers, bans and evictions, each racing with takes.
//!
//! The smallest table has four slots for debts here, and any key may live in any of them.

extern crate penstock_loom as penstock;

mod common;

use common::*;
use penstock::{Control, Limit, Quota, Reason, Settle, Tiered, Timestamp};

type Table = Tiered<u8, BareClock>;

const SLOW: Quota = quota(1, 4);
const FAST: Quota = quota(4, 4);
const LATE: Timestamp = at_secs(10);

fn table(tiers: &[Quota]) -> (Table, BareClock) {
    let clock = BareClock::default();
    (Tiered::new(tiers, 1).with_seed(0).with_clock(clock.clone()), clock)
}

fn took(table: &Table, key: u8, tier: usize, n: u64) -> u64 {
    table.try_acquire(&key, tier, n).map_or(0, |()| n)
}

/// Whenever the change falls, a second at one rate or the other refills no more than the burst. A change
/// that counted from before a grant at the old rate would refill that second twice.
#[test]
fn a_speed_up_never_counts_from_before_a_grant_at_the_old_rate() {
    model(2, || {
        let ((table, _), [_, taken]) = race(
            table(&[SLOW]),
            [
                |(table, _)| table.set_quota(0, FAST).map(|()| 0).unwrap(),
                |(table, clock)| {
                    clock.move_to(LATE);
                    loom::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
                    took(table, 0, 0, 4)
                },
            ],
        );
        assert_eq!((taken, table.key(&0, 0).available_at(LATE)), (4, 0));
    });
}

#[test]
fn a_take_never_sees_half_of_a_quota() {
    model(1, || {
        let shared = table(&[SLOW]);
        assert_eq!(took(&shared.0, 0, 0, 3), 3);
        let ((table, _), [_, taken]) = race(
            shared,
            [
                |(table, _)| table.set_quota_at(0, quota(2, 4_000_000), T0).map(|()| 0).unwrap(),
                |(table, _)| table.try_acquire_at(&0, 0, 1, T0).map(|()| 1).unwrap(),
            ],
        );
        assert_eq!(
            [T0, at_secs(1)].map(|now| table.key(&0, 0).usage_at(now).used()),
            [3 + taken, 2]
        );
    });
}

#[test]
fn a_key_that_enters_two_tiers_at_once_gets_a_bucket_in_each() {
    model(2, || {
        let ((table, _), taken) = race(
            table(&[SLOW, quota(1, 6)]),
            [
                |(table, _)| table.try_acquire_at(&0, 0, 2, T0).map(|()| 2).unwrap(),
                |(table, _)| table.try_acquire_at(&0, 1, 4, T0).map(|()| 4).unwrap(),
            ],
        );
        assert_eq!([0, 1].map(|tier| table.key(&0, tier).usage_at(T0).used()), taken);
    });
}

/// The charge meets the key's debt whole, shrunk or restored, and must count in full each time.
#[test]
fn lowering_a_quota_and_raising_it_again_forgets_no_racing_charge() {
    const HIGH: Quota = quota(8, 8);
    let lower: fn(&Table) = |table| table.set_quota_at(0, quota(2, 2), T0).unwrap();
    let raise: fn(&Table) = |table| table.set_quota_at(0, HIGH, T0).unwrap();
    let nothing: fn(&Table) = |_| {};
    // One change races at a time. With both, the older values that loom tries for each load are too many.
    for [before, racing, after] in [[nothing, lower, raise], [lower, raise, nothing]] {
        model(1, move || {
            let (table, _) = table(&[HIGH]);
            assert_eq!(took(&table, 0, 0, 8), 8);
            before(&table);
            let (table, _) = race(table, [racing, |table| table.key(&0, 0).charge_at(4, T0)]);
            after(&table);
            // Each change rounds up by a nanosecond's refill at most.
            assert_eq!(table.key(&0, 0).usage_at(T0).reset_after().as_micros(), 1_500_000);
        });
    }
}

#[test]
fn a_ban_holds_whether_its_key_is_being_inserted_charged_or_refunded() {
    for owes in [0, 1] {
        model(2, move || {
            let shared = table(&[SLOW]);
            assert_eq!(took(&shared.0, 0, 0, owes), owes);
            let ((table, _), _) = race(
                shared,
                [
                    |(table, _)| table.ban_at(&0, LATE, T0).unwrap(),
                    |(table, _)| {
                        _ = table.try_acquire_at(&0, 0, 1, at_secs(1));
                        table.key(&0, 0).refund_at(1, at_secs(1));
                    },
                ],
            );
            let denied = table.try_acquire_at(&0, 0, 1, at_secs(9)).unwrap_err();
            assert_eq!(denied.reason(), Reason::Banned);
        });
    }
}

/// Key 0 owes least, until its take or its ban gets in first.
fn full_evicting_table() -> Table {
    let table = table(&[quota(1, 9)]).0.evicting();
    assert!(
        [(0, 1), (1, 3), (2, 9), (3, 9)].into_iter().all(|(key, n)| took(&table, key, 0, n) == n)
    );
    table
}

fn used(table: &Table, key: u8) -> u64 {
    table.key(&key, 0).usage_at(T0).used()
}

#[test]
fn an_eviction_never_forgets_a_take_that_made_its_key_owe_more_than_another() {
    model(2, || {
        let (table, taken) = race(
            full_evicting_table(),
            [|table| took(table, 0, 0, 5), |table| took(table, 4, 0, 4)],
        );
        assert_eq!(taken, [5, 4]);
        assert!(used(&table, 0) >= 5, "forgotten while others owed less");
        assert_eq!([2, 3].map(|key| used(&table, key)), [9, 9]);
    });
}

#[test]
fn a_ban_holds_though_its_key_is_evicted_meanwhile() {
    model(2, || {
        let (table, _) = race(
            full_evicting_table(),
            [
                |table| table.ban_at(&0, LATE, T0).unwrap(),
                |table| assert_eq!(took(table, 4, 0, 4), 4),
            ],
        );
        assert_eq!(table.try_acquire_at(&0, 0, 1, T0).unwrap_err().reason(), Reason::Banned);
    });
}
