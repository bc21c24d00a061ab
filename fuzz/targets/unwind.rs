//! For `cargo fuzz`.

#![no_main]
awaitscope_fuzz::under_libfuzzer!(unwind);
