//! Names from debug info in each of its forms and places, and what a target cannot make the agent
//! do with a path. The programs are built here.

mod debug_info;
mod debuginfod;
mod forged;
mod paths;
mod planted;
mod private;
mod rights;
mod runtimes;
mod server;
mod text;
mod tripwire;
mod workshop;
