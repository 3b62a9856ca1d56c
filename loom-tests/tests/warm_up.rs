//! Bookings, takes and cancels that race on the ramp while time moves.

extern crate penstock_loom as penstock;

mod common;

use std::time::Duration;

use common::*;
use penstock::{Timestamp, WarmUp};

/// When a cold limiter's first calls are due, in milliseconds.
const SLOTS: [u64; 4] = [0, 1_375, 2_500, 3_375];

fn cold() -> WarmUp {
    WarmUp::new(quota(2, 2), Duration::from_secs(4))
}

fn millis(time: Timestamp) -> u64 {
    time.as_nanos() / 1_000_000
}

fn book_at(limit: &WarmUp, now: Timestamp) -> u64 {
    millis(limit.reserve_on_credit_at(1, Duration::MAX, now).unwrap().ready_at())
}

fn book(limit: &WarmUp) -> Option<u64> {
    Some(book_at(limit, T0))
}

/// The slot, if it was forfeited.
fn book_and_cancel(limit: &WarmUp) -> Option<u64> {
    let booking = limit.reserve_on_credit_at(1, Duration::MAX, T0).unwrap();
    let slot = millis(booking.ready_at());
    (!booking.cancel()).then_some(slot)
}

fn assert_line_is_whole(limit: &WarmUp, slots: &[Option<u64>]) {
    let mut slots: Vec<_> = slots.iter().flatten().copied().chain(book(limit)).collect();
    slots.sort_unstable();
    assert_eq!(slots, SLOTS[..slots.len()]);
}

#[test]
fn racing_bookings_get_one_slot_each() {
    model(3, || {
        let (limit, slots) = race(cold(), [book, book, book]);
        assert_line_is_whole(&limit, &slots);
    });
}

#[test]
fn racing_cancels_leave_no_gap_and_no_shared_slot() {
    model(3, || {
        let (limit, slots) = race(cold(), [book_and_cancel, book_and_cancel, book]);
        assert_line_is_whole(&limit, &slots);
    });
}

#[test]
fn of_takes_that_are_closer_than_the_ramp_allows_one_passes() {
    model(3, || {
        let (_, grants) = race(
            cold(),
            [
                |limit| take(limit, &[(T0, 1), (at_secs(1), 1)]),
                |limit| take(limit, &[(at_secs(1), 1), (T0, 1)]),
            ],
        );
        assert_eq!(total(&grants.concat()), 1);
    });
}

#[test]
fn a_late_cancel_does_not_erase_a_later_take() {
    model(3, || {
        let (limit, [forfeited, _]) =
            race(cold(), [book_and_cancel, |limit| Some(book_at(limit, at_secs(60)))]);
        assert!(matches!(forfeited, None | Some(0)));
        assert_eq!(book_at(&limit, at_secs(60)), 60_000 + SLOTS[1]);
    });
}
