//! The archive and the Debian package: those of the tests' agent, or those in `AWAITSCOPE_DIST`.

mod network;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use awaitscope_tests::{Shop, Stack, agent, output, program, workspace};
use tempfile::TempDir;

/// A folder outside the checkout, in which scripts know `$DEB` and `$ARCHIVE`.
struct Scratch(TempDir);

impl Scratch {
    fn after(script: &str) -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        scratch.run(script);
        scratch
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.0.path().join(inside)
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let (version, machine) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
        let debian = if machine == "aarch64" {
            "arm64"
        } else {
            "amd64"
        };
        let mut shell = Command::new("sh");
        shell
            .args(["-exc", script])
            .current_dir(&self.0)
            .env_clear();
        shell.env("PATH", "/usr/bin:/usr/sbin:/bin:/sbin").envs([
            (
                "DEB",
                released(&format!("awaitscope_{version}_{debian}.deb")),
            ),
            (
                "ARCHIVE",
                released(&format!("awaitscope-{version}-{machine}-linux.tar.gz")),
            ),
        ]);
        output(&mut shell)
    }

    /// Records with `command`, which may follow variables, and returns the samples that have `frame`.
    fn samples(&self, command: &str, target: &str, frame: &str) -> u64 {
        self.run(&format!("{command} record -F 997 -o a.folded -- {target}"));
        let stacks = Stack::parse_all(&fs::read_to_string(self.path("a.folded")).unwrap());
        let having = stacks.iter().filter(|stack| stack.has(frame));
        having.map(|stack| stack.count).sum()
    }

    fn assert_records(&self, command: &str) {
        let target = "sh -c 'i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done'";
        assert!(self.samples(command, target, "__libc_start_main") >= 20);
    }
}

fn released(name: &str) -> PathBuf {
    let folder = std::env::var_os("AWAITSCOPE_DIST");
    let folder = folder.map_or_else(|| agent().with_file_name("dist"), PathBuf::from);
    let file = folder.join(name);
    assert!(file.exists(), "no {file:?}; run cargo xtask build-programs");
    file
}

#[test]
fn the_archive_has_its_checksum_and_a_command_that_records() {
    let mut check = Command::new("sha256sum");
    let folder = released("SHA256SUMS").with_file_name("");
    let checked = output(check.args(["--check", "SHA256SUMS"]).current_dir(folder));
    assert!(checked.contains(".tar.gz: OK") && checked.contains(".deb: OK"));

    let scratch = Scratch::after("tar -xf $ARCHIVE --strip-components=1");
    scratch.assert_records("bin/awaitscope");
    // Root unpacks it over /usr/local, whose owner and modes must stay.
    let odd = "find bin lib share ! -user 0 -o -perm /022 -o ! -perm -444";
    assert_eq!(scratch.run(odd), "");
    assert!(
        scratch
            .path("lib/systemd/system/awaitscope.service")
            .exists()
    );
}

#[test]
fn the_package_has_a_manual_completions_licences_and_a_valid_configuration() {
    let scratch = Scratch::after("dpkg-deb --raw-extract $DEB root");
    scratch.run("cd root; md5sum --check --quiet DEBIAN/md5sums");
    let manual = scratch.run("man --manpath root/usr/share/man awaitscope");
    assert!(manual.contains("AWAITSCOPE RECORD") && manual.contains("AWAITSCOPE DAEMON"));
    let completion = "bash -c '. root/usr/share/bash-completion/completions/awaitscope
        COMP_WORDS=(awaitscope rec) COMP_CWORD=1; _awaitscope awaitscope rec awaitscope
        echo $COMPREPLY'";
    assert_eq!(scratch.run(completion), "record\n");
    let licences = scratch.run("zcat root/usr/share/doc/awaitscope/third-party-licences.gz");
    for text in [
        "inferno v",
        "COMMON DEVELOPMENT AND DISTRIBUTION",
        "ring v",
        "Zstandard",
    ] {
        assert!(licences.contains(text), "{text}");
    }

    // As it is, and with every setting that it has in a comment.
    let settings = "root/etc/awaitscope/daemon.toml";
    scratch.run(&format!(
        "root/usr/bin/awaitscope daemon --config {settings} --check
         openssl rand -hex 32 > token; chmod 600 token
         openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=a \
             -keyout key.pem -out certificate.pem
         sed -E \"s|^#([a-z[])|\\1|; s|/etc/awaitscope/|$PWD/|\" {settings} > all.toml
         grep -q '^token_file' all.toml
         root/usr/bin/awaitscope daemon --config all.toml --check"
    ));
}

#[test]
fn perf_finds_the_packages_scripts_and_its_plugin() {
    let scratch = Scratch::after("dpkg-deb --extract $DEB root");
    let shop = Shop::start(&program("examples/shop"));
    let perf = |words: &str| {
        let variables = "PATH=$PWD/root/usr/bin:$PATH PERF_EXEC_PATH=$PWD/root/usr/lib/perf-core";
        scratch.run(&format!("{variables} perf script {words}"))
    };
    let pid = shop.service.id();
    perf(&format!(
        "record awaitscope -N -F 997 --call-graph fp -p {pid} -- sleep 0.5"
    ));
    drop(shop);
    let route = ["shop::checkout", "shop::hash_cart"];
    for words in [
        "report awaitscope",
        "--dlfilter libawaitscope_perf.so --dlarg perf.data.awaitscope",
    ] {
        let is_logical = |sample: &str| route.iter().all(|frame| sample.contains(frame));
        assert!(perf(words).split("\n\n").any(is_logical), "{words}");
    }
}

#[test]
fn dpkg_keeps_the_settings_and_the_history_until_a_purge() {
    let scratch = Scratch::after("mkdir -p root/var/lib/dpkg");
    // The package's scripts run outside that root, so the machine's own folders are hidden from them.
    let dpkg = |action: &str| {
        scratch.run(&format!(
            "unshare --mount sh -ec 'for folder in /run /var/cache /var/lib /etc/systemd; do
                 [ ! -d $folder ] || mount -t tmpfs none $folder
             done
             dpkg --root=$PWD/root --log=log --force-script-chrootless --force-depends {action}'"
        ))
    };
    let in_root = |path: &str| scratch.path("root").join(path);
    let exists = |path: &str| in_root(path).symlink_metadata().is_ok();
    let [settings, history, enabled] = [
        "etc/awaitscope/daemon.toml",
        "var/lib/private/awaitscope",
        "etc/systemd/system/multi-user.target.wants/awaitscope.service",
    ];
    dpkg("--install $DEB");
    scratch.assert_records("root/usr/bin/awaitscope");
    let unit = Path::new("usr/lib/systemd/system/awaitscope.service");
    assert_eq!(
        fs::read(scratch.path("root").join(unit)).unwrap(),
        fs::read(workspace().join("deploy/awaitscope.service")).unwrap()
    );
    assert!(!exists(enabled));

    scratch.run(&format!(
        "cd root; echo '# mine' > {settings}; mkdir -p {history} $(dirname {enabled})
         ln -s private/awaitscope var/lib; ln -s /{} {enabled}",
        unit.display()
    ));
    dpkg("--install $DEB");
    dpkg("--remove awaitscope");
    assert_eq!(fs::read_to_string(in_root(settings)).unwrap(), "# mine\n");
    assert!(exists(history) && !exists("usr/bin/awaitscope"));
    dpkg("--purge awaitscope");
    assert_eq!(scratch.run("find root -name '*awaitscope*'"), "");
}
