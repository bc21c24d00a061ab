//! The files of a release: for each architecture an archive and a Debian package, and their checksums.

mod binaries;
mod check;
mod deb;
mod licences;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::binaries::Binaries;
use self::tree::Tree;
use crate::setup::{self, Need};
use crate::shell::{line, output, run, script, target};
use crate::timing::step;
use crate::vm::{ARCHITECTURES, Architecture};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const PACKERS: [Need; 3] = [
    ("dpkg-deb --version", "dpkg"),
    ("strip --version", "binutils"),
    ("xz --version", "xz-utils"),
];

#[derive(clap::Args)]
pub struct Options {
    /// Only for this machine's architecture
    #[arg(long)]
    host: bool,
    /// Then try the packages, and cargo install --git, outside the checkout
    #[arg(long)]
    check: bool,
}

/// What all architectures have in common.
struct Release {
    folder: PathBuf,
    /// One that runs here, and prints the manual.
    agent: PathBuf,
    licences: String,
    /// Of every file, so that the same binaries give the same packages.
    seconds: String,
    /// Size matters only to a real release.
    is_trial: bool,
}

pub fn chore(options: &Options) -> Result<()> {
    setup::packages(&[&[setup::C_COMPILER][..], &PACKERS].concat())?;
    let mut architectures = ARCHITECTURES.to_vec();
    architectures.sort_by_key(|architecture| architecture.is_foreign());
    architectures.truncate(if options.host { 1 } else { usize::MAX });
    let build = |&architecture: &&'static Architecture| {
        let name = format!("Building for {}", architecture.name);
        step(&name, || Binaries::for_release(architecture))
    };
    let built = architectures.iter().map(build);
    let built = built.collect::<Result<Vec<_>>>()?;
    let folder = target()?.join("dist");
    step("Packing", || pack(&built, &folder, false))?;
    print!("{}", fs::read_to_string(folder.join("SHA256SUMS"))?);
    println!("These are in {}", folder.display());
    match options.check {
        true => check::all(&folder, &architectures),
        false => Ok(()),
    }
}

/// Packs the agent of the tests, which is built already, into `dist` beside it. Returns the package.
pub fn trial() -> Result<PathBuf> {
    let (architecture, built) = (Architecture::of_host(), target()?.join("tested"));
    let (binaries, folder) = (
        Binaries::in_folder(architecture, &built),
        built.join("dist"),
    );
    // The guests ask for it while the host's suites read it.
    let mut changed = line("find deploy docs perf-plugin/scripts README.md");
    changed.args([&binaries.agent, &binaries.plugin, &std::env::current_exe()?]);
    changed.arg("-newer").arg(folder.join("SHA256SUMS"));
    if !output(&mut changed).is_ok_and(|names| names.is_empty()) {
        pack(&[binaries], &folder, true)?;
    }
    Ok(folder.join(deb::name(architecture)))
}

/// The first of `built` is for the host.
fn pack(built: &[Binaries], folder: &Path, is_trial: bool) -> Result<()> {
    let _ = fs::remove_dir_all(folder);
    fs::create_dir_all(folder)?;
    let release = Release {
        folder: folder.into(),
        agent: built[0].agent.clone(),
        licences: licences::of_dependencies()?,
        seconds: seconds_of_source()?,
        is_trial,
    };
    for binaries in built {
        let tree = Tree(folder.join("files"));
        tree.lay_out(binaries, &release)?;
        archive(&tree, binaries.architecture, &release)?;
        deb::pack(&tree, binaries, &release)?;
        fs::remove_dir_all(tree.0)?;
    }
    run(script("sha256sum awaitscope* > SHA256SUMS").current_dir(folder))
}

/// What is below `usr`, to be unpacked into `/usr/local`.
fn archive(tree: &Tree, architecture: &Architecture, release: &Release) -> Result<()> {
    let name = format!("awaitscope-{VERSION}-{}-linux", architecture.name);
    let level = if release.is_trial { 1 } else { 9 };
    let mut tar = line("tar --create --sort=name --owner=0 --group=0 --numeric-owner");
    tar.arg(format!("--mtime=@{}", release.seconds))
        .arg(format!("--transform=s/^usr/{name}/"))
        .arg(format!("--use-compress-program=gzip -n -{level}"))
        .arg("--file")
        .arg(release.folder.join(name + ".tar.gz"));
    run(tar.arg("usr").current_dir(&tree.0))
}

/// `SOURCE_DATE_EPOCH`, or the time of the last commit, or the present.
fn seconds_of_source() -> Result<String> {
    let seconds = std::env::var("SOURCE_DATE_EPOCH")
        .or_else(|_| output(&mut line("git log -1 --format=%ct")))
        .or_else(|_| output(&mut line("date +%s")))?;
    Ok(seconds.trim().into())
}
