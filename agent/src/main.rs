//! The `awaitscope` command.

fn main() -> std::process::ExitCode {
    awaitscope::main()
}
