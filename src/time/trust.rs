//! Whether the kernel trusts the CPU's counter.
//!
//! A CPU can claim a steady counter whose cores nevertheless disagree. Linux watches for that, and then
//! keeps its own time by another source. It can change its mind at any moment, so it is asked again.

use super::os;
use crate::sync::{AtomicU64, Ordering};

const ASK_EVERY_NANOS: u64 = 1_000_000_000;
/// In place of the time of the next question: the answer is no for good.
const DISTRUSTED: u64 = u64::MAX;

/// When the kernel is next to be asked, or zero if it has never been. Relaxed: it publishes no other
/// memory, and an old value only brings a question too many.
struct Trust(AtomicU64);

impl Trust {
    /// `ask` gives `None` if the kernel cannot be asked. At first that counts as a no. Later it
    /// changes nothing, since the process may only have changed its root or run out of descriptors.
    fn holds_at(&self, now: u64, ask: impl FnOnce() -> Option<bool>) -> bool {
        let due = self.0.load(Ordering::Relaxed);
        if now < due {
            return due != DISTRUSTED;
        }
        let is_trusted = ask().unwrap_or(due != 0);
        let next = if is_trusted { now.saturating_add(ASK_EVERY_NANOS) } else { DISTRUSTED };
        self.0.fetch_max(next, Ordering::Relaxed).max(next) != DISTRUSTED
    }
}

/// It asks the kernel at most once a second, and neither allocates nor waits.
pub(super) fn kernel_trusts_the_counter() -> bool {
    static TRUST: Trust = Trust(AtomicU64::new(0));
    TRUST.holds_at(os::now(), || match COUNTER {
        Some(name) => is_current_source(CURRENT_SOURCE, name),
        None => Some(true),
    })
}

const CURRENT_SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

/// The kernel's name for the counter that quanta reads. `None` where it reads none, or no kernel tells.
const COUNTER: Option<&str> =
    if cfg!(any(miri, not(any(target_os = "linux", target_os = "android")))) {
        None
    } else if cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
        Some("tsc")
    } else if cfg!(target_arch = "aarch64") {
        Some("arch_sys_counter")
    } else {
        None
    };

fn is_current_source(path: impl AsRef<std::path::Path>, name: &str) -> Option<bool> {
    let mut text = [0; 32];
    let len = std::io::Read::read(&mut std::fs::File::open(path).ok()?, &mut text).ok()?;
    // Just after boot, x86 has the same counter under the name `tsc-early`.
    let source = text[..len].trim_ascii_end();
    Some(source.strip_suffix(b"-early").unwrap_or(source) == name.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn the_kernel_is_asked_each_second_until_it_says_no() {
        let trust = Trust(AtomicU64::new(0));
        assert!(trust.holds_at(SECOND, || Some(true)));
        assert!(trust.holds_at(2 * SECOND - 1, || unreachable!()));
        assert!(trust.holds_at(2 * SECOND, || None));
        assert!(!trust.holds_at(3 * SECOND, || Some(false)));
        assert!(!trust.holds_at(99 * SECOND, || Some(true)));
    }

    #[test]
    fn a_kernel_that_can_never_be_asked_has_not_said_yes() {
        assert!(!Trust(AtomicU64::new(0)).holds_at(SECOND, || None));
    }

    #[test]
    fn only_the_counters_own_name_is_a_yes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("current_clocksource");
        assert_eq!(is_current_source(&path, "tsc"), None);
        let answers =
            ["tsc\n", "tsc-early\n", "hpet\n", "hyperv_clocksource_tsc_page\n", ""].map(|text| {
                std::fs::write(&path, text).unwrap();
                is_current_source(&path, "tsc").unwrap()
            });
        assert_eq!(answers, [true, true, false, false, false]);
    }
}
