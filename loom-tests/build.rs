//! Switches `src/sync.rs` to loom for this package alone, so no dependency sees the flag.

fn main() {
    println!("cargo::rustc-cfg=penstock_loom");
    // The shared source names features that only the real package has.
    println!("cargo::rustc-check-cfg=cfg(feature, values(any()))");
}
