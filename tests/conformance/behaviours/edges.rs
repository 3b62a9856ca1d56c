//! Moving the edges of an aligned window.

use penstock::{Rule, Window};

use super::prelude::*;

group!(edges in edges: moving_the_edges_never_closes_the_open_window_early);
group!(timed_edges in edges:
    a_small_correction_of_the_edges_gives_no_second_allowance,
    a_small_correction_of_the_edges_costs_no_allowance,
    edges_that_move_while_threads_take_give_no_second_allowance,
);

pub fn moving_the_edges_never_closes_the_open_window_early(kind: Kind) {
    let subject = kind.daily(10);
    subject.limit().try_acquire(10).unwrap();
    for hours in [1, 23, 0, 12, 1] {
        subject.set_rule(Rule::aligned_window(Window::per_day(10), START + hours * HOUR));
        let wait = wait_of(subject.limit().try_acquire(1)).unwrap();
        let tolerance = subject.limiter.tolerance();
        assert!((DAY - tolerance..=2 * DAY).contains(&wait), "{wait:?} after {hours} h");
    }
}

/// What a caller that floods every 10 ms gets in each of three minutes. The edges move to
/// `boundary` at 10 ms, when `used` permits are gone, and it calls from `resumes` on.
fn grants_by_minute(kind: Kind, used: u64, boundary: Timestamp, resumes: u64) -> [u64; 3] {
    let subject = kind.per(100, MINUTE);
    let (limit, mut grants) = (subject.limit(), [used, 0, 0]);
    subject.clock.advance(ms(10));
    limit.try_acquire(used).unwrap();
    subject.set_rule(Rule::aligned_window(Window::per_minute(100), boundary));
    for millis in (resumes..179_900).step_by(10) {
        grants[millis as usize / 60_000] += flood(&*limit, START + ms(millis));
    }
    grants
}

pub fn a_small_correction_of_the_edges_gives_no_second_allowance(kind: Kind) {
    assert_eq!(grants_by_minute(kind, 100, START + ms(50), 10), [100; 3]);
    let [first, second, third] = grants_by_minute(kind, 100, START - ms(50), 10);
    assert_eq!((first, second + third), (100, 200));
}

/// The caller's last permit of the first window is taken between the new edge and the old one.
pub fn a_small_correction_of_the_edges_costs_no_allowance(kind: Kind) {
    let grants = grants_by_minute(kind, 99, START - ms(50), 59_960);
    assert_eq!(grants.iter().sum::<u64>(), 300, "{grants:?}");
}

/// The takers' stamps cross each of the edges that the setter moves between.
pub fn edges_that_move_while_threads_take_give_no_second_allowance(kind: Kind) {
    let subject = kind.per(500, MINUTE);
    subject.limit().try_acquire(1).unwrap();
    let granted = race(3, |thread| {
        let round = |&round: &u64| {
            if thread == 0 {
                let boundary = START + ms(round % 5 * 100);
                subject.set_rule(Rule::aligned_window(Window::per_minute(500), boundary));
            }
            subject.limit().try_acquire_at(1, START + ms(round)).is_ok()
        };
        (0..500).filter(round).count() as u64
    });
    assert_eq!(granted, 499);
}
