//! How the plugin is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The demangler's watchdog may still run when perf unloads the plugin.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
