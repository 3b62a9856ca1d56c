//! The front: pauses and stops, racing with takes, refunds and each other while time moves.

extern crate penstock_loom as penstock;

mod common;

use common::*;
use penstock::{Control, Feedback, Gate, Keyed, Limit, Reason, Settle, Timestamp, TokenBucket};

const LATE: Timestamp = at_secs(10);

fn reason(limit: &impl Limit, now: Timestamp) -> Option<Reason> {
    limit.check_at(1, now).err().map(|denied| denied.reason())
}

#[test]
fn a_pause_that_races_a_take_and_a_refund_holds_and_leaves_the_count() {
    model(3, || {
        let clock = BareClock::default();
        let bucket = TokenBucket::new(quota(1, 20)).with_clock(clock.clone());
        bucket.try_acquire(10).unwrap();
        let ((bucket, _), [_, taken]) = race(
            (bucket, clock),
            [
                |(bucket, _)| {
                    bucket.pause_until(LATE);
                    assert_eq!(bucket.try_acquire(1).unwrap_err().reason(), Reason::Paused);
                    0
                },
                |(bucket, clock)| {
                    clock.move_to(at_secs(1));
                    let taken = bucket.acquire_up_to(5);
                    bucket.refund(2);
                    taken
                },
            ],
        );
        assert_eq!(reason(&bucket, at_secs(9)), Some(Reason::Paused));
        assert_eq!(bucket.usage().used(), 10 - 1 + taken - 2);
    });
}

/// A stop and a pause share one word, as in a limit's file. A gate's closure is such a word.
#[test]
fn a_stop_and_racing_pauses_never_overwrite_each_other() {
    model(3, || {
        let (gate, _) = race(
            Gate::new(),
            [Gate::close, |gate| gate.close_until(LATE), |gate| gate.close_until(at_secs(5))],
        );
        let denied = gate.check_at(1, T0).unwrap_err();
        assert_eq!(denied.reason(), Reason::Closed);
        assert_eq!(denied.retry_after(), Some(LATE.saturating_duration_since(T0)));
    });
}

fn table() -> Keyed<u8, BareClock> {
    Keyed::new(quota(1, 4), 1).with_seed(0).with_clock(BareClock::default())
}

#[test]
fn of_two_racing_pauses_of_a_key_the_longer_holds() {
    model(2, || {
        let (table, _) = race(
            table(),
            [
                |table| table.key(&0).pause_until(LATE),
                |table| table.key(&0).pause_until(at_secs(5)),
            ],
        );
        assert_eq!(
            [9, 10].map(|now| reason(&table.key(&0), at_secs(now))),
            [Some(Reason::Paused), None]
        );
    });
}

#[test]
fn racing_pauses_of_two_keys_both_hold() {
    model(2, || {
        let (table, _) = race(
            table(),
            [
                |table| table.key(&0).pause_until(LATE),
                |table| table.key(&1).pause_until(at_secs(5)),
            ],
        );
        for (key, last_second) in [(0, 9), (1, 4)] {
            assert_eq!(reason(&table.key(&key), at_secs(last_second)), Some(Reason::Paused));
        }
        assert_eq!(table.pauses_lost(), 0);
    });
}

#[test]
fn racing_charges_of_a_key_that_has_no_slot_add_up() {
    model(2, || {
        let table = table();
        (1..5).for_each(|key| table.try_acquire_at(&key, 4, T0).unwrap());
        let (table, _) = race(
            table,
            [|table| table.key(&0).charge_at(4, T0), |table| table.key(&0).charge_at(6, T0)],
        );
        assert_eq!(
            [9, 10].map(|now| reason(&table.key(&0), at_secs(now))),
            [Some(Reason::Exhausted), None]
        );
    });
}
