//! The pause that the other side asks for.

use super::groups::assert_groups_refuse_alike;
use super::prelude::*;
use super::timing::skipping_waits;

group!(pauses in pauses:
    a_pause_refuses_until_its_end,
    a_second_pause_can_only_lengthen_the_first,
    ending_a_pause_or_a_reset_lets_calls_through,
    a_pause_until_a_time_that_has_passed_does_nothing,
    racing_pauses_leave_the_longest,
);
group!(timed_pauses in pauses:
    a_pause_ends_on_the_nanosecond,
    a_pause_holds_in_a_group_whose_clock_is_ahead,
    a_wait_sits_out_a_pause,
    a_thread_that_already_waits_is_held_by_a_new_pause,
    ending_a_pause_wakes_a_waiting_thread,
    a_pause_past_the_horizon_lasts_until_it_is_ended,
);
group!(paused_counts in pauses:
    no_refund_shortens_a_pause,
    a_pause_leaves_the_count_untouched,
    a_pause_is_the_reason_even_if_the_count_refuses_for_longer,
    a_pause_passes_a_request_for_nothing_and_rejects_one_too_large,
);

pub fn a_pause_refuses_until_its_end(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    subject.pause_for(0, HOUR);
    subject.assert_refused(limit.try_acquire(1), Paused, HOUR);
    let usage = limit.control().usage();
    subject.assert_about(usage.paused_for(), HOUR);
    assert_eq!((usage.used(), usage.remaining(), limit.available()), (0, 0, 0));
}

pub fn a_second_pause_can_only_lengthen_the_first(kind: Kind) {
    let subject = kind.daily(10);
    for (asked, in_force) in [(2, 2), (1, 2), (0, 2), (3, 3)] {
        subject.pause_for(0, asked * HOUR);
        subject.assert_refused(subject.limit().try_acquire(1), Paused, in_force * HOUR);
    }
}

pub fn ending_a_pause_or_a_reset_lets_calls_through(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    subject.pause_for(0, 5 * HOUR);
    limit.feedback().end_pause();
    assert_eq!(limit.try_acquire(1), Ok(()));
    // Nothing is left of the longer pause that was ended.
    subject.pause_for(0, HOUR);
    subject.assert_refused(limit.try_acquire(1), Paused, HOUR);
    limit.control().reset();
    assert_eq!(limit.try_acquire(1), Ok(()));
}

pub fn a_pause_until_a_time_that_has_passed_does_nothing(kind: Kind) {
    let subject = kind.per(5_000, HOUR);
    let limit = subject.limit();
    let before = limit.available();
    for until in [T0, subject.now() - secs(1)] {
        limit.feedback().pause_until(until);
        assert_eq!(limit.available(), before);
    }
    assert_eq!(limit.try_acquire(5_000), Ok(()));
}

pub fn racing_pauses_leave_the_longest(kind: Kind) {
    let subject = kind.daily(10);
    let granted = race(4, |thread| {
        subject.pause_for(0, HOUR * (thread as u32 + 1));
        subject.limit().try_acquire(1).is_ok().into()
    });
    assert_eq!(granted, 0);
    subject.assert_refused(subject.limit().try_acquire(1), Paused, 4 * HOUR);
}

pub fn a_pause_ends_on_the_nanosecond(kind: Kind) {
    for period in [HOUR, DAY] {
        let subject = kind.per(5_000, period);
        let limit = subject.limit();
        subject.pause_for(0, secs(1));
        subject.clock.advance(secs(1) - NANO);
        assert_eq!(wait_of(limit.try_acquire(1)), Some(NANO));
        subject.clock.advance(NANO);
        assert_eq!(limit.try_acquire(5_000), Ok(()));
    }
}

pub fn a_pause_holds_in_a_group_whose_clock_is_ahead(kind: Kind) {
    let subject = kind.daily(10);
    subject.pause_for(0, secs(30));
    assert_groups_refuse_alike(&*subject.limit());
}

pub fn a_wait_sits_out_a_pause(kind: Kind) {
    let subject = skipping_waits(kind, 10, secs(1));
    let limit = subject.limit();
    subject.pause_for(0, secs(5));
    assert_eq!(refusal(limit.acquire_blocking_timeout(1, secs(4))), Some(Paused));
    assert_eq!(limit.now(), START);
    assert_eq!((limit.acquire_blocking(1), limit.now()), (Ok(()), START + secs(5)));
}

pub fn a_thread_that_already_waits_is_held_by_a_new_pause(kind: Kind) {
    let subject = kind.per(1, secs(1));
    subject.limit().try_acquire(1).unwrap();
    // A gate has no count to wait for, so a short pause makes every kind wait.
    if subject.limit().check(1).is_ok() {
        subject.pause_for(0, secs(1));
    }
    let served_at = thread::scope(|scope| {
        let waiter = scope.spawn(|| subject.limit().acquire_blocking(1).map(|()| subject.now()));
        until(|| subject.clock.sleepers() == 1);
        subject.pause_for(0, secs(5));
        subject.clock.advance(secs(1));
        // A waiter that wrongly goes now has many turns in which to do so.
        (0..20).for_each(|_| thread::yield_now());
        until(|| waiter.is_finished() || subject.clock.sleepers() == 1);
        subject.clock.advance(secs(4));
        waiter.join().unwrap()
    });
    assert_eq!(served_at, Ok(START + secs(5)));
}

pub fn ending_a_pause_wakes_a_waiting_thread(kind: Kind) {
    let subject = kind.daily(10);
    subject.pause_for(0, HOUR);
    assert_wakes(&subject, || subject.limit().feedback().end_pause());
}

/// Checks that `release` serves a waiting thread while the clock stands still.
pub fn assert_wakes(subject: &Subject, release: impl FnOnce()) {
    /// Moves the clock when the test ends, so that a failed one does not wait for ever.
    struct Rescue<'a>(&'a Subject);

    impl Drop for Rescue<'_> {
        fn drop(&mut self) {
            self.0.clock.advance(YEAR);
        }
    }

    thread::scope(|scope| {
        let _rescue = Rescue(subject);
        let waiter = scope.spawn(|| subject.limit().acquire_blocking_timeout(1, DAY));
        until(|| subject.clock.sleepers() == 1);
        release();
        until(|| waiter.is_finished());
        assert_eq!(waiter.join().unwrap(), Ok(()));
    });
}

pub fn a_pause_past_the_horizon_lasts_until_it_is_ended(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.feedback().pause_until(Timestamp::from_nanos(u64::MAX));
    let denied = limit.try_acquire(1).unwrap_err();
    assert_eq!((denied.reason(), denied.retry_after()), (Paused, None));
    limit.feedback().end_pause();
    assert_eq!(limit.try_acquire(1), Ok(()));
}

pub fn no_refund_shortens_a_pause(kind: Kind) {
    let subject = kind.daily(10_000);
    let limit = subject.limit();
    limit.try_acquire(5_000).unwrap();
    subject.pause_for(0, 8 * HOUR);
    for refund in [5_000, 1_000_000] {
        limit.settle().refund(refund);
        subject.assert_refused(limit.try_acquire(1), Paused, 8 * HOUR);
    }
    limit.feedback().end_pause();
    assert_eq!(limit.try_acquire(10_000), Ok(()));
}

pub fn a_pause_leaves_the_count_untouched(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.try_acquire(4).unwrap();
    subject.pause_for(0, 30 * DAY);
    assert_eq!((limit.drain(), limit.used()), (0, 4));
    limit.feedback().end_pause();
    assert_eq!(limit.drain(), 6);
}

pub fn a_pause_is_the_reason_even_if_the_count_refuses_for_longer(kind: Kind) {
    let subject = kind.daily(10);
    subject.limit().try_acquire(10).unwrap();
    subject.pause_for(0, HOUR);
    subject.assert_refused(subject.limit().try_acquire(10), Paused, DAY);
    subject.pause_for(0, 2 * DAY);
    subject.assert_refused(subject.limit().try_acquire(10), Paused, 2 * DAY);
}

pub fn a_pause_passes_a_request_for_nothing_and_rejects_one_too_large(kind: Kind) {
    let subject = kind.daily(10);
    subject.pause_for(0, HOUR);
    assert_eq!([0, 11].map(|n| refusal(subject.limit().try_acquire(n))), [None, Some(TooLarge)]);
}
