//! Compiles the unwinder and the sampler for the host. The BPF objects are checked in; `cargo xtask build-ebpf` makes them.

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    // Elsewhere the sampler refuses to load, and either unwinder will do.
    let is_arm = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|name| name == "aarch64");
    cc::Build::new()
        .include(if is_arm { "bpf/aarch64" } else { "bpf/x86_64" })
        .files(["bpf/host.c", "bpf/remote.c"])
        // As in the kernel, memory is read under whatever type.
        .flag("-fno-strict-aliasing")
        .std("gnu11")
        .opt_level(2)
        .compile("awaitscope_unwind");
}
