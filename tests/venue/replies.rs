//! The recipe, reply by reply.

use std::thread;

use penstock::{
    Clock, Denied, ManualClock, Reason, Rule, Timestamp, VenueClock, VenueLimit, Window,
};

use crate::common::*;
use crate::recipe::{Gateway, KEPT_FOR_CANCELS, Sent};

const MIDNIGHT: Timestamp = at_secs(86_400);

/// 6,000 weight a minute and 200,000 orders a day, with a margin of 50 ms.
fn gateway(local: &ManualClock) -> Gateway<&ManualClock> {
    let clock = VenueClock::new(ms(170)..=ms(220), ms(0)).with_clock(local);
    let aligned = |window| VenueLimit::new(Rule::aligned_window(window, T0), &clock);
    let (weight, daily) = (Window::per_minute(6_000), Window::per_day(200_000));
    Gateway::new(aligned(weight), aligned(Window::per_minute(1_000_000)), aligned(daily))
}

/// Sends requests of weight 1, each answered at once with no counts, and tells how many went.
fn flood_answered<C: Clock>(
    gateway: &Gateway<C>,
    send: fn(&Gateway<C>, u64) -> Result<Sent, Denied>,
) -> u64 {
    count_grants(|| send(gateway, 1).map(|sent| gateway.answered(sent, 0, 0)))
}

#[test]
fn a_report_counts_in_the_window_in_which_its_request_was_sent() {
    for sends_before_the_reply in [0, 1] {
        let local = ManualClock::new();
        let gateway = gateway(&local);
        local.set(MIDNIGHT - ms(100));
        let last_of_the_day = gateway.order(1).unwrap();

        local.set(MIDNIGHT + ms(100));
        (0..sends_before_the_reply).for_each(|_| gateway.answered(gateway.order(1).unwrap(), 1, 1));
        gateway.answered(last_of_the_day, 5_000, 199_000);
        let orders = flood_answered(&gateway, Gateway::order);
        assert_eq!(sends_before_the_reply + orders, 6_000 - KEPT_FOR_CANCELS);
        assert_eq!(flood_answered(&gateway, Gateway::cancel), KEPT_FOR_CANCELS);
    }
}

#[test]
fn room_is_kept_for_what_is_unanswered_until_its_reply_comes() {
    let local = ManualClock::new();
    let gateway = gateway(&local);
    let [first, second] = [10, 30].map(|weight| gateway.order(weight).unwrap());
    gateway.answered(first, 5_000, 199_990);
    assert_eq!(flood_answered(&gateway, Gateway::order), 10 - 1);
    assert_eq!(flood_answered(&gateway, Gateway::cancel), 1_000 - 30 - 9);
    assert_eq!(wait_of(gateway.cancel(1).map(drop)), Some(ms(5)));

    // The second had arrived first, so the report included it after all.
    gateway.answered(second, 4_990, 199_989);
    assert_eq!(flood_answered(&gateway, Gateway::cancel), 30);
    assert_eq!(wait_of(gateway.cancel(1).map(drop)), Some(secs(60)));
}

#[test]
fn racing_threads_leave_what_is_kept_for_cancels() {
    let local = ManualClock::new();
    let gateway = gateway(&local);
    let raced: u64 = thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| flood_answered(&gateway, Gateway::order)));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(raced + flood_answered(&gateway, Gateway::order), 6_000 - KEPT_FOR_CANCELS);
    assert_eq!(flood_answered(&gateway, Gateway::cancel), KEPT_FOR_CANCELS);
}

#[test]
fn retry_after_stops_orders_and_cancels_for_its_time_and_the_margin() {
    let local = ManualClock::new();
    let gateway = gateway(&local);
    gateway.back_off(secs(30));
    for denied in [gateway.order(1), gateway.cancel(1)].map(|sent| sent.err().unwrap()) {
        assert_eq!((denied.reason(), denied.retry_after()), (Reason::Paused, Some(ms(30_050))));
    }
    local.set(at_ms(30_050));
    assert!(gateway.order(1).is_ok());
}
