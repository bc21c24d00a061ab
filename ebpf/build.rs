//! Compiles the unwinder for the host. The BPF object is checked in; `cargo xtask build-ebpf` makes it.

fn main() {
    println!("cargo::rerun-if-changed=bpf");
    cc::Build::new()
        .file("bpf/host.c")
        .std("gnu11")
        .opt_level(2)
        .compile("awaitscope_unwind");
}
