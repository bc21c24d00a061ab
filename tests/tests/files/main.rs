//! Names from debug info in each of its forms and places. The programs are built here.

mod debug_info;
mod debuginfod;
mod paths;
mod server;
mod workshop;
