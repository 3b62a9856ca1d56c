//! The real primitives.

#[cfg(feature = "alloc")]
pub(crate) use alloc::sync::Arc;
pub(crate) use core::hint::spin_loop;
#[cfg(target_has_atomic = "64")]
pub(crate) use core::sync::atomic::AtomicU64;
#[cfg(feature = "alloc")]
pub(crate) use core::sync::atomic::AtomicUsize;
pub(crate) use core::sync::atomic::{AtomicBool, fence};
#[cfg(not(target_has_atomic = "64"))]
pub(crate) use portable_atomic::AtomicU64;
pub(crate) use portable_atomic::AtomicU128;
#[cfg(feature = "std")]
pub(crate) use {
    atomic_wait::{wait as futex_wait, wake_all as futex_wake_all},
    std::sync::{RwLock, atomic::AtomicU32 as Futex},
    std::thread::{self, park_timeout},
};

/// Declares a function that is `const` everywhere but under loom, whose atomics are not.
macro_rules! const_fn {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        $(#[$attribute])* $visibility const fn $($rest)*
    };
}
pub(crate) use const_fn;

/// Keeps off the memory bus for `spins` spin hints.
#[inline]
pub(crate) fn pause(spins: u32) {
    for _ in 0..spins {
        spin_loop();
    }
}

/// Polls for a few microseconds, which is less than going to sleep and being woken costs.
#[cfg(feature = "std")]
#[inline]
pub(crate) fn spin_briefly<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    (0..8).find_map(|_| {
        poll().or_else(|| {
            pause(16);
            None
        })
    })
}

/// Starts to bring `place` into the cache.
#[cfg(feature = "alloc")]
#[inline]
pub(crate) fn prefetch<T>(place: &T) {
    #[cfg(all(target_arch = "x86_64", target_feature = "sse"))]
    #[allow(unsafe_code)]
    // SAFETY: SSE is enabled, and a prefetch reads and writes nothing that the program can see.
    unsafe {
        use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(core::ptr::from_ref(place).cast());
    }
    #[cfg(target_arch = "aarch64")]
    #[allow(unsafe_code)]
    // SAFETY: a prefetch reads and writes nothing that the program can see.
    unsafe {
        let place = core::ptr::from_ref(place);
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags));
    }
    let _ = place;
}

/// Gives way to the thread that holds a lock.
pub(crate) fn yield_now() {
    #[cfg(feature = "std")]
    thread::yield_now();
    #[cfg(not(feature = "std"))]
    spin_loop();
}

/// `core::cell::UnsafeCell` with loom's interface, which lets loom see each access.
pub(crate) struct UnsafeCell<T>(core::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(core::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
