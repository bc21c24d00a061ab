//! `libawaitscope.a` and `libawaitscope.so`. The functions are in the SDK, under its feature `c`.

extern crate awaitscope_sdk;
