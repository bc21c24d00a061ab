//! The `awaitscope` command.

fn main() -> std::process::ExitCode {
    #[cfg(target_env = "gnu")]
    if cfg!(target_feature = "crt-static") {
        resolve_without_modules();
    }
    awaitscope::main()
}

/// A static glibc has these two sources built in. For any other in `nsswitch.conf` it would load the
/// machine's module and the machine's own glibc, and crash if that is of another version.
#[cfg(target_env = "gnu")]
fn resolve_without_modules() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, sources: *const c_char) -> c_int;
    }
    // SAFETY: both strings end in a zero and live for ever, and no other thread runs yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
