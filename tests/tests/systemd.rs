//! The Debian package and its service under a real systemd. Only `cargo xtask vm` runs it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use awaitscope_tests::{
    Answer, Stack, Target, eventually, is_guest, output, program, with_capabilities,
};
use serde_json::Value;

const ROUTE: [&str; 4] = [
    "shop::checkout",
    "shop::quote",
    "shop::price",
    "shop::hash_cart",
];
const SETTINGS: &str = "/etc/awaitscope/daemon.toml";
const PARANOIA: &str = "/proc/sys/kernel/perf_event_paranoid";
const DROP_INS: &str = "/etc/systemd/system/awaitscope.service.d";
/// The guest's files are in no database of packages.
const INSTALL: &str = "dpkg --force-depends --install /opt/awaitscope.deb 2>&1";

/// Another user's, with its program where the profiler's sandbox has nothing.
const SHOP: &str = "[Service]
User=shop
PrivateTmp=yes
ExecStart=/home/shop/shop
StandardOutput=truncate:/run/shop-address
";

/// CAP_DAC_OVERRIDE, CAP_SYS_PTRACE, CAP_SYSLOG, CAP_PERFMON, CAP_BPF and CAP_CHECKPOINT_RESTORE.
const CAPABILITIES: u64 = 1 << 1 | 1 << 19 | 1 << 34 | 1 << 38 | 1 << 39 | 1 << 40;
const SYS_ADMIN: u64 = 1 << 21;

#[track_caller]
fn run(script: &str) -> String {
    println!("$ {script}");
    output(Command::new("sh").args(["-ec", script]))
        .trim()
        .into()
}

fn fails(script: &str) -> bool {
    !Command::new("sh")
        .args(["-c", script])
        .status()
        .unwrap()
        .success()
}

fn property(name: &str) -> String {
    run(&format!(
        "systemctl show --value --property={name} awaitscope"
    ))
}

/// A question costs the emulator much, and a wait nothing.
#[track_caller]
fn wait_until(what: &str, holds: impl Fn() -> bool) {
    eventually(what, || {
        std::thread::sleep(Duration::from_secs(1));
        holds().then_some(())
    });
}

fn get(path: &str) -> String {
    let answer = Answer::of("127.0.0.1:7469", path, None);
    assert_eq!(answer.status, 200, "{}", answer.text());
    answer.text()
}

/// Those of the checkout, with their async callers.
fn logical_samples(query: &str) -> u64 {
    let folded = get(&format!("/api/v1/profile?format=folded&from=-1h&{query}"));
    let stacks = Stack::parse_all(&folded).into_iter();
    stacks
        .filter(|it| it.has_in_order(&ROUTE))
        .map(|it| it.count)
        .sum()
}

/// The installed package, and a shop that has no load. Both go when this is dropped.
struct Machine;

impl Machine {
    fn set_up() -> Self {
        assert!(
            is_guest(),
            "this suite installs a service; run it with cargo xtask vm"
        );
        let machine = Self;
        fs::write(PARANOIA, "3").unwrap();
        fs::write("/etc/systemd/system/shop.service", SHOP).unwrap();
        let shop = program("shop");
        run(&format!(
            "install -d -m 700 -o shop /home/shop; ln -f {} /home/shop",
            shop.display()
        ));
        run(INSTALL);
        machine
    }

    fn load_the_shop(&self) -> Target {
        run("systemctl start shop");
        let address = eventually("the shop", || {
            fs::read_to_string("/run/shop-address")
                .ok()
                .filter(|it| it.ends_with('\n'))
        });
        Target::start(Command::new(program("shop-load")).arg(address.trim()))
    }

    fn assert_profiles_the_shop(&self, query: &str) {
        let (before, _load) = (logical_samples(query), self.load_the_shop());
        wait_until("the shop's stacks", || logical_samples(query) >= before + 3);
    }

    fn status(&self, field: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", property("MainPID"))).unwrap();
        let mut values = status
            .lines()
            .filter_map(|line| line.strip_prefix(field)?.strip_prefix(":\t"));
        values.next().unwrap().into()
    }

    fn capabilities(&self) -> u64 {
        u64::from_str_radix(&self.status("CapEff"), 16).unwrap()
    }

    fn wait_for_restart(&self) {
        let is_back = || property("NRestarts") == "1" && property("ActiveState") == "active";
        wait_until("a restart", is_back);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", run("journalctl --no-pager --lines=60"));
        }
        fails(&format!(
            "systemctl stop shop; dpkg --purge awaitscope; rm -rf {DROP_INS}; systemctl reset-failed"
        ));
    }
}

#[test]
fn the_service_profiles_another_users_reloads_and_comes_back_after_a_kill() {
    let machine = Machine::set_up();
    assert_eq!(property("ActiveState"), "inactive");
    // It returns when the daemon has said that it is ready.
    run("systemctl enable --now awaitscope");
    assert_eq!(get("/healthz"), "ok\n");
    assert!(property("StatusText").starts_with("Profiling all processes at 19 Hz."));
    assert!(!machine.status("Uid").starts_with('0'));
    assert_eq!(machine.capabilities(), CAPABILITIES | SYS_ADMIN);
    machine.assert_profiles_the_shop("label=unit=shop.service");

    let pid = property("MainPID");
    fs::write(SETTINGS, "[targets]\nunit = ['shop']\n").unwrap();
    assert!(fails("systemctl reload awaitscope"));
    fs::write(
        SETTINGS,
        "[targets]\nunits = ['shop']\n[labels]\nzone = 'b'\n",
    )
    .unwrap();
    run("systemctl reload awaitscope");
    wait_until("the reload", || {
        property("StatusText").starts_with("Profiling unit shop ")
    });
    assert_eq!(property("MainPID"), pid);

    let kept = logical_samples("");
    run("systemctl kill --signal=KILL awaitscope");
    machine.wait_for_restart();
    assert!(logical_samples("") >= kept);
    machine.assert_profiles_the_shop("label=zone=b");
    let journal = run("journalctl --output=cat --unit=awaitscope");
    assert!(journal.contains("did you mean targets.units?"), "{journal}");
    assert!(!journal.contains("not profiled"), "{journal}");
}

#[test]
fn at_level_2_it_needs_no_sys_admin_and_above_it_says_so() {
    let machine = Machine::set_up();
    run(&format!(
        "mkdir {DROP_INS}; ln -s /dev/null {DROP_INS}/paranoid-kernel.conf; systemctl daemon-reload"
    ));
    assert!(fails("systemctl start awaitscope"));
    run("systemctl stop awaitscope; journalctl --sync");
    run("journalctl --unit=awaitscope | grep -q 'sysctl kernel.perf_event_paranoid=2'");

    fs::write(PARANOIA, "2").unwrap();
    run("systemctl start awaitscope");
    assert_eq!(machine.capabilities(), CAPABILITIES);
    machine.assert_profiles_the_shop("label=unit=shop.service");
    let reader = Target::start(Command::new("dd").args(["if=/dev/zero", "of=/dev/null"]));
    wait_until("a kernel frame's name", || {
        get("/api/v1/profile?format=folded&process=dd").contains("do_syscall_64")
    });
    drop(reader);
    let tasks = get(&format!(
        "/api/v1/tasks?pid={}",
        run("systemctl show -P MainPID shop")
    ));
    assert!(serde_json::from_str::<Value>(&tasks).unwrap().is_object());
    // A new frequency loads the sampler again, inside the sandbox.
    fs::write(SETTINGS, "frequency = 49\nmode = 'wall'\n").unwrap();
    run("systemctl reload awaitscope");
    wait_until("the reload", || property("StatusText").contains("49 Hz"));
}

#[test]
fn the_watchdog_leaves_a_sound_daemon_and_replaces_one_that_hangs() {
    let machine = Machine::set_up();
    run("systemctl start awaitscope");
    assert_eq!(property("WatchdogUSec"), "30s");
    std::thread::sleep(Duration::from_secs(40));
    assert_eq!(property("NRestarts"), "0");
    run("systemctl kill --signal=STOP awaitscope");
    std::thread::sleep(Duration::from_secs(25));
    machine.wait_for_restart();
    run("journalctl --unit=awaitscope | grep -q 'Watchdog timeout'");
    assert_eq!(get("/healthz"), "ok\n");
}

#[test]
fn an_upgrade_restarts_it_and_a_purge_leaves_nothing() {
    let _machine = Machine::set_up();
    run("systemctl enable --now awaitscope");
    let pid = property("MainPID");
    run(INSTALL);
    assert_eq!(property("ActiveState"), "active");
    assert_ne!(property("MainPID"), pid);

    run("systemctl stop awaitscope");
    assert_eq!(property("Result"), "success");
    run("systemctl start awaitscope; dpkg --remove awaitscope");
    assert_eq!(property("MainPID"), "0");
    assert!(Path::new("/var/lib/awaitscope/history").is_dir());
    run("dpkg --purge awaitscope");
    assert_eq!(
        run("find /etc /usr /var/lib /var/cache -name 'awaitscope*'"),
        ""
    );
}

#[test]
fn systemd_finds_no_fault_in_the_unit_and_little_exposure() {
    let _machine = Machine::set_up();
    assert_eq!(
        run("systemd-analyze verify --man=no awaitscope.service 2>&1"),
        ""
    );
    let rating = "systemd-analyze security --offline=yes --threshold=35 awaitscope.service";
    println!("{}", run(rating));
}

#[test]
fn each_capability_of_the_unit_is_needed() {
    let machine = Machine::set_up();
    fs::write(PARANOIA, "2").unwrap();
    let _load = machine.load_the_shop();
    let pid = run("systemctl show -P MainPID shop");
    let listed =
        run("sed -n s/^AmbientCapabilities=//p /usr/lib/systemd/system/awaitscope.service");
    let all = Vec::from_iter(listed.split(' '));
    assert_eq!(all.len(), CAPABILITIES.count_ones() as usize);
    let without =
        |name: &str| with_capabilities(all.iter().copied().filter(|it| *it != name)).join(" ");

    for name in ["CAP_BPF", "CAP_PERFMON", "CAP_SYS_PTRACE"] {
        let said = run(&format!(
            "! {} awaitscope record -p {pid} -d 1 -o - 2>&1",
            without(name)
        ));
        assert!(said.contains(name), "{said}");
    }
    let mapped = run(&format!("ls /proc/{pid}/map_files | head -n 1"));
    for (name, what) in [
        ("CAP_DAC_OVERRIDE", format!("ls /proc/{pid}/fd")),
        (
            "CAP_CHECKPOINT_RESTORE",
            format!("head -c 1 /proc/{pid}/map_files/{mapped}"),
        ),
        ("CAP_SYSLOG", "grep -qm 1 ^ffff /proc/kallsyms".into()),
    ] {
        run(&format!("{} {what}", without("")));
        assert!(fails(&format!("{} {what}", without(name))), "{name}");
    }
}
