//! Fails to build if anything links `std`, which brings a second panic handler.

#![no_std]

use penstock::{FixedWindow, Limit, Quota, Timestamp, TokenBucket, Window};

#[panic_handler]
fn halt(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

pub fn on_core(window: Window, now: Timestamp) -> bool {
    static BUCKET: TokenBucket = TokenBucket::new(Quota::per_second(10));
    (&BUCKET, FixedWindow::new(window)).try_acquire_at(1, now).is_ok()
}

#[cfg(feature = "alloc")]
pub fn on_alloc(window: Window, now: Timestamp) -> bool {
    let keyed = penstock::Keyed::<u32>::new(Quota::per_second(10), 100);
    let limit = (keyed.key(&7), penstock::SlidingWindow::new(window));
    let (sender, mut receiver) = penstock::queue::bounded(8, limit);
    sender.try_send(()).is_ok() && receiver.try_recv_at(now).is_ok()
}
