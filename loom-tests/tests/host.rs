//! The two cells through which a limit's file publishes its rule, and a fixed window's change of
//! period. The rest of its protocols are those of the other models.

extern crate penstock_loom as penstock;

mod common;
#[path = "../../src/sync/memo.rs"]
mod memo;
#[path = "../../src/sync/versioned.rs"]
mod versioned;

use std::time::Duration;

use common::*;
use loom::sync::atomic::{AtomicU64, Ordering, fence};
use memo::Memo;
use penstock::{ChangingWindow, Limit, Window};
use versioned::Versioned;

#[test]
fn a_reader_gets_the_words_of_one_write() {
    model(3, || {
        let (cell, _) = race(
            Versioned::new([0, 0]),
            [
                |cell| (1..=3).for_each(|value| cell.write([value; 2])),
                |cell| {
                    let [first, second] = cell.read();
                    assert_eq!(first, second);
                },
            ],
        );
        assert_eq!(cell.read(), [3, 3]);
    });
}

#[test]
fn a_memo_gives_the_words_of_the_version_asked_for_or_none() {
    fn meet<const VERSION: u64>(memo: &Memo<2>) {
        match memo.get(VERSION) {
            Some(words) => assert_eq!(words, [VERSION + 10; 2]),
            None => memo.put(VERSION, [VERSION + 10; 2]),
        }
    }
    model(3, || {
        let (memo, _) = race(Memo::new(), [meet::<0>, meet::<0>, meet::<1>]);
        meet::<1>(&memo);
        assert_eq!((memo.get(0), memo.get(1)), (None, Some([11; 2])));
    });
}

type Changing = ChangingWindow<BareClock>;

fn window(limit: u64, seconds: u64) -> Window {
    Window::new(limit, Duration::from_secs(seconds)).unwrap()
}

fn floods<const N: usize>(limit: &Changing, seconds: [u64; N]) -> [u64; N] {
    seconds.map(|second| total(&drain(limit, at_secs(second))))
}

/// The taker floods before the setter is joined, so it also meets one that has stopped halfway.
#[test]
fn takes_that_race_a_longer_period_open_no_short_window_with_the_new_limit() {
    for boundary in [Some(T0), None] {
        model(3, move || {
            let limit = Changing::new(window(1, 1), boundary, BareClock::default());
            limit.try_acquire_at(1, T0).unwrap();
            let (limit, [_, grants]) = race(
                limit,
                [
                    |limit| {
                        limit.set_window_at(window(5, 60), Some(T0), T0);
                        Grants::new()
                    },
                    |limit| take(limit, &[(at_secs(60), 1), (at_secs(60), 4), (at_secs(61), 5)]),
                ],
            );
            let [soon, late, next] = floods(&limit, [61, 119, 120]);
            assert_eq!([total(&grants) + soon, late, next], [5, 0, 5], "{boundary:?} {grants:?}");
        });
    }
}

#[test]
fn a_take_that_races_a_shorter_period_leaves_no_long_window() {
    for boundary in [Some(T0), None] {
        model(3, move || {
            let (limit, _) = race(
                Changing::new(window(5, 60), boundary, BareClock::default()),
                [
                    |limit| limit.set_window_at(window(2, 1), Some(T0), at_secs(59)),
                    |limit| limit.try_acquire_at(1, at_secs(60)).unwrap(),
                ],
            );
            assert_eq!(floods(&limit, [60, 61]), [1, 2], "{boundary:?}");
        });
    }
}

/// The edges move from 0 s and 60 s to 58 s and 118 s. Under neither do 30 s and 57 s part, and the
/// grants at 59 s count until 118 s.
#[test]
fn takes_that_race_a_move_of_the_edges_count_in_the_new_window() {
    model(3, || {
        let limit = Changing::new(window(3, 60), Some(T0), BareClock::default());
        limit.try_acquire_at(2, T0).unwrap();
        let (limit, [_, grants]) = race(
            limit,
            [
                |limit| {
                    limit.set_window_at(window(3, 60), Some(at_secs(58)), at_secs(30));
                    Grants::new()
                },
                |limit| take(limit, &[(at_secs(57), 2), (at_secs(59), 1)]),
            ],
        );
        assert_eq!(grants, [(at_secs(59), 1)]);
        // The take at 59 s either carries the old count along or starts a new one.
        assert!([[0, 3], [2, 3]].contains(&floods(&limit, [117, 118])));
    });
}
