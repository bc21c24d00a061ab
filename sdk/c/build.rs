//! How the shared library is linked.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // Later releases only add to the ABI, so the name never changes.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libawaitscope.so.1");
        // The ring lasts as long as the process, and names the addresses of the trampolines.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
}
