//! A PID namespace of this program's own, since a daemon looks at every process that it can see.

use std::process::Command;

/// True inside it. Outside, this program is run again in there, to its end.
pub fn enter(arguments: &[&str]) -> bool {
    if std::process::id() == 1 {
        return true;
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--mount-proc", "--kill-child"]);
    unshare
        .arg(std::env::current_exe().unwrap())
        .args(arguments);
    assert!(unshare.status().unwrap().success());
    false
}
