//! Has a release of the `warren` command linked by `cold.ld`, which takes over 2 MB off an idle broker.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=cold.ld");
    let setting = |name| var(name).unwrap_or_default();
    // Not every linker reads such a script. The one that Rust uses for this target does.
    let is_usual_linker = setting("TARGET") == "x86_64-unknown-linux-gnu"
        && ["RUSTC_LINKER", "MOLD_PATH"].into_iter().all(|name| setting(name).is_empty())
        && !setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if is_usual_linker && setting("PROFILE") == "release" {
        println!("cargo::rustc-link-arg-bins=-T{}/cold.ld", setting("CARGO_MANIFEST_DIR"));
    }
}
