//! Names, lines and unwind rules of tiny programs that are built here, in the ways that users build.

mod basics;
mod damage;
mod debug_files;
mod fixture;
mod inferred;
mod multiplied;
mod packed;
mod split;
mod symbols;
mod truth;
