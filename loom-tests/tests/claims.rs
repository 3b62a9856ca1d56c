//! Claims: waiters that place, renew and withdraw them against each other while time moves.

extern crate penstock_loom as penstock;

mod common;

use std::sync::Mutex;

use common::*;
use penstock::plumbing::{Manner, Moment, Step, Waiter};
use penstock::{Limit, Timestamp, TokenBucket};

const fn at_ms(millis: u64) -> Timestamp {
    Timestamp::from_nanos(millis * 1_000_000)
}

/// An empty bucket of 100 a second, with a waiter for 4 permits and a waiter for 1.
struct Scene {
    bucket: TokenBucket<BareClock>,
    clock: BareClock,
    /// Only one thread uses each, and loom does not see these locks.
    waiters: [Mutex<Waiter>; 2],
}

const LARGE: usize = 0;
const SMALL: usize = 1;

impl Scene {
    fn new() -> Self {
        let clock = BareClock::default();
        let bucket = TokenBucket::new(quota(100, 4)).with_clock(clock.clone()).starting_empty();
        Self { bucket, clock, waiters: [(); 2].map(|()| Mutex::new(Waiter::new(Manner::Takes))) }
    }

    /// Moves the clock, and tells whether the waiter's next step gets its permits.
    fn is_granted(&self, who: usize, now: Timestamp) -> bool {
        self.clock.move_to(now);
        let (mut waiter, n) = (self.waiters[who].lock().unwrap(), [4, 1][who]);
        let step = waiter.step(&self.bucket, n, Moment::read(&self.bucket), at_secs(9));
        matches!(step, Step::Done(Ok(())))
    }

    /// From 10 ms on there are permits for the small waiter, which must leave them to the large.
    fn assert_that_the_large_goes_first(&self) {
        assert!(!self.is_granted(SMALL, at_ms(30)));
        assert!(self.is_granted(LARGE, at_ms(40)));
        assert!(self.is_granted(SMALL, at_ms(50)));
    }
}

#[test]
fn of_two_racing_claims_the_earlier_waiters_stands() {
    model(3, || {
        let scene = Scene::new();
        // Both have begun to wait, and the word is free, as it is after a third waiter's grant.
        let mut third = Waiter::new(Manner::Takes);
        third.step(&scene.bucket, 2, T0.into(), at_secs(9));
        assert!(!scene.is_granted(LARGE, at_ms(1)) && !scene.is_granted(SMALL, at_ms(2)));
        third.leave(&scene.bucket);
        let (scene, granted) = race(
            scene,
            [|scene| scene.is_granted(LARGE, at_ms(4)), |scene| scene.is_granted(SMALL, at_ms(6))],
        );
        assert_eq!(granted, [false; 2]);
        scene.assert_that_the_large_goes_first();
    });
}

#[test]
fn a_waiter_that_leaves_does_not_remove_the_claim_that_has_replaced_its_own() {
    model(3, || {
        let scene = Scene::new();
        let mut third = Waiter::new(Manner::Takes);
        third.step(&scene.bucket, 2, T0.into(), at_secs(9));
        assert!(!scene.is_granted(LARGE, at_ms(1)));
        third.leave(&scene.bucket);
        assert!(!scene.is_granted(SMALL, at_ms(2)));
        let leave = |scene: &Scene| {
            scene.waiters[SMALL].lock().unwrap().leave(&scene.bucket);
            false
        };
        let (scene, _) = race(scene, [|scene| scene.is_granted(LARGE, at_ms(4)), leave]);
        scene.assert_that_the_large_goes_first();
    });
}

#[test]
fn a_claim_that_lapses_during_its_renewal_mints_nothing() {
    model(3, || {
        let scene = Scene::new();
        assert!(!scene.is_granted(LARGE, T0));
        let (scene, [large, small]) = race(
            scene,
            [
                |scene| scene.is_granted(LARGE, at_ms(85)),
                |scene| scene.is_granted(SMALL, at_ms(92)),
            ],
        );
        assert!(large != small, "the bucket holds enough for either, and not for both");
        assert_eq!(scene.bucket.available(), if large { 0 } else { 3 });
    });
}
