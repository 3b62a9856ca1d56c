//! The operator's stop, and how it is kept apart from the other side's pause.

use super::pauses::assert_wakes;
use super::prelude::*;
use super::timing::skipping_waits;

group!(stops in stops:
    a_stopped_limit_answers_as_a_closed_gate,
    nothing_but_resuming_ends_a_stop,
    resuming_leaves_the_other_sides_pause,
    a_wait_on_a_stopped_limit_uses_all_of_its_time,
    resuming_wakes_a_waiting_thread,
    racing_stops_and_pauses_never_undo_each_other,
);

pub fn a_stopped_limit_answers_as_a_closed_gate(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    limit.try_acquire(4).unwrap();
    let before = limit.available();
    subject.stop();
    subject.assert_refused(limit.try_acquire(1), Closed, ms(50));
    assert_eq!((limit.try_acquire(0), limit.available()), (Ok(()), 0));
    subject.resume();
    assert_eq!(limit.available(), before);
}

pub fn nothing_but_resuming_ends_a_stop(kind: Kind) {
    let subject = kind.daily(10);
    let limit = subject.limit();
    subject.stop();
    subject.pause_for(0, secs(1));
    limit.feedback().end_pause();
    limit.settle().refund(99);
    limit.control().reset();
    subject.clock.advance(YEAR);
    assert_eq!(refusal(limit.try_acquire(1)), Some(Closed));
    subject.resume();
    assert_eq!(limit.try_acquire(10), Ok(()));
}

pub fn resuming_leaves_the_other_sides_pause(kind: Kind) {
    let subject = kind.daily(10);
    subject.pause_for(0, HOUR);
    subject.stop();
    subject.resume();
    subject.assert_refused(subject.limit().try_acquire(1), Paused, HOUR);
    subject.stop();
    subject.pause_for(0, 2 * HOUR);
    subject.resume();
    subject.assert_refused(subject.limit().try_acquire(1), Paused, 2 * HOUR);
}

pub fn a_wait_on_a_stopped_limit_uses_all_of_its_time(kind: Kind) {
    let subject = skipping_waits(kind, 10, DAY);
    subject.stop();
    assert_eq!(refusal(subject.limit().acquire_blocking_timeout(1, secs(2))), Some(Closed));
    assert_eq!(subject.now(), START + secs(2));
}

pub fn resuming_wakes_a_waiting_thread(kind: Kind) {
    let subject = kind.daily(10);
    subject.stop();
    assert_wakes(&subject, || subject.resume());
}

pub fn racing_stops_and_pauses_never_undo_each_other(kind: Kind) {
    let subject = kind.daily(10);
    let granted = race(2, |thread| {
        let limit = subject.limit();
        let round = |_: &u32| {
            if thread == 0 {
                subject.stop()
            } else {
                subject.pause_for(0, HOUR)
            }
            let is_granted = limit.try_acquire(1).is_ok();
            if thread == 0 {
                subject.resume()
            } else {
                limit.feedback().end_pause()
            }
            is_granted
        };
        (0..3_000).filter(round).count() as u64
    });
    assert_eq!((granted, subject.limit().try_acquire(10)), (0, Ok(())));
}
