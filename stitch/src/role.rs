//! Tells an executor's frames from the app's, by name.

/// What a function is to async code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Rust or C++ code of the app or of a crate that it chose.
    App,
    /// Code that both the app and the executor call: the standard library, C, tokio's utilities.
    Library,
    /// The SDK.
    Sdk,
    /// A function of the C or C++ SDK that the app calls.
    SdkCall,
    /// The inside of the executor.
    Executor,
    /// The executor's own loop. Whatever it calls, other than a task, is the executor's work.
    Scheduler,
    /// Polls a task. The frames outside it did not cause that task.
    TaskPoll,
    /// Polls a future on behalf of its caller.
    BlockOn,
}

const TASK_POLLS: [&str; 3] = [
    "tokio::runtime::task::raw::poll",
    "tokio::runtime::task::harness::Harness::poll",
    "tokio::runtime::task::core::Core::poll",
];
const SCHEDULERS: [&str; 5] = [
    "tokio::runtime::scheduler::multi_thread::worker::run",
    "tokio::runtime::scheduler::multi_thread::worker::Context::run",
    "tokio::runtime::scheduler::current_thread::Context::park",
    "tokio::runtime::blocking::pool::Inner::run",
    "tokio::runtime::blocking::pool::Spawner::spawn_thread",
];
const EXECUTOR_MODULES: [&str; 3] = ["tokio::runtime::", "tokio::task::local::", "tokio::loom::"];
const C_FUNCTIONS: [&str; 8] = [
    "awaitscope_task_wake",
    "awaitscope_frame_wake",
    "awaitscope_will_wait_on",
    "awaitscope_task_begin",
    "awaitscope_task_end",
    "awaitscope_poll",
    "awaitscope_resume",
    "awaitscope_transfer",
];
const CPP_NAMESPACE: &str = "awaitscope::v1::";
/// Stands between a trampoline and a coroutine.
const CPP_RESUMER: &str = "awaitscope::v1::handle::run";
const LIBRARY_CRATES: [&str; 9] = [
    "std",
    "core",
    "alloc",
    "__rustc",
    "tokio",
    "mio",
    "parking_lot",
    "parking_lot_core",
    "lock_api",
];

impl Role {
    /// The role of a function, given its demangled name without generic arguments.
    pub fn of(name: &str) -> Self {
        if let Some((implementer, of_trait)) = name
            .strip_prefix('<')
            .and_then(|rest| rest.split_once(" as "))
        {
            // The app can implement a trait of its own for a library's type.
            return match Self::of(
                implementer
                    .rsplit([' ', '&', '[', '('])
                    .next()
                    .unwrap_or_default(),
            ) {
                Self::Library => Self::of(of_trait),
                role => role,
            };
        }
        if TASK_POLLS.contains(&name) {
            return Self::TaskPoll;
        }
        if SCHEDULERS
            .iter()
            .any(|scheduler| name.starts_with(scheduler))
        {
            return Self::Scheduler;
        }
        if EXECUTOR_MODULES
            .iter()
            .any(|module| name.starts_with(module))
        {
            return if name.ends_with("::block_on") {
                Self::BlockOn
            } else {
                Self::Executor
            };
        }
        match name.split_once("::") {
            // Only the standard library can give methods to a number, a slice or a pointer.
            _ if name.starts_with("<[") || name.starts_with("<*") => Self::Library,
            Some((owner, _)) if owner.starts_with('<') && owner.ends_with('>') => Self::Library,
            _ if name == CPP_RESUMER => Self::Sdk,
            _ if name.starts_with(CPP_NAMESPACE) || C_FUNCTIONS.contains(&name) => Self::SdkCall,
            Some(("awaitscope_sdk" | "awaitscope_protocol", _)) => Self::Sdk,
            Some((krate, _)) if !LIBRARY_CRATES.contains(&krate) => Self::App,
            _ => Self::Library,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Role::{self, *};

    #[test]
    fn names_have_roles() {
        for (name, role) in [
            ("shop::checkout", App),
            ("<shop::Cart as core::future::future::Future>::poll", App),
            ("<alloc::vec::Vec as shop::Priced>::total", App),
            ("<&mut shop::Cart as core::fmt::Debug>::fmt", App),
            (
                "<core::pin::Pin as core::future::future::Future>::poll",
                Library,
            ),
            ("<F as core::ops::function::FnOnce>::call_once", Library),
            ("tokio::sync::mutex::Mutex::lock", Library),
            ("epoll_wait", Library),
            ("<i32>::overflowing_add", Library),
            ("<[T]>::iter", Library),
            ("awaitscope_resume", SdkCall),
            ("awaitscope::v1::promise::spawned", SdkCall),
            ("awaitscope::v1::handle::run", Sdk),
            (
                "<awaitscope_sdk::traced::Traced as core::future::future::Future>::poll",
                Sdk,
            ),
            ("tokio::runtime::task::harness::Harness::poll", TaskPoll),
            (
                "tokio::runtime::task::harness::Harness::poll_inner",
                Executor,
            ),
            (
                "tokio::runtime::scheduler::multi_thread::worker::Context::run_task",
                Scheduler,
            ),
            ("tokio::runtime::park::CachedParkThread::block_on", BlockOn),
        ] {
            assert_eq!(Role::of(name), role, "{name}");
        }
    }
}
