//! The Debian package.

use anyhow::{Context, Result};

use super::binaries::Binaries;
use super::tree::{DOCS, Tree, source};
use super::{Release, VERSION};
use crate::shell::{line, output, run, script};
use crate::vm::Architecture;

/// Unless `DEBFULLNAME` and `DEBEMAIL` name one.
const MAINTAINER: [&str; 2] = ["The awaitscope authors", "authors@awaitscope.example"];

/// What the package has beyond the archive: from `deploy`, and to where.
const COPIED: [(&str, &str); 7] = [
    ("daemon.toml", "etc/awaitscope/daemon.toml"),
    (
        "paranoid-kernel.conf",
        "usr/lib/systemd/system/awaitscope.service.d/paranoid-kernel.conf",
    ),
    (
        "debian/lintian-overrides",
        "usr/share/lintian/overrides/awaitscope",
    ),
    ("debian/conffiles", "DEBIAN/conffiles"),
    ("debian/postinst", "DEBIAN/postinst"),
    ("debian/postrm", "DEBIAN/postrm"),
    ("debian/prerm", "DEBIAN/prerm"),
];

pub fn name(architecture: &Architecture) -> String {
    format!("awaitscope_{VERSION}_{}.deb", architecture.debian)
}

/// Adds to `tree`, and packs it.
pub fn pack(tree: &Tree, binaries: &Binaries, release: &Release) -> Result<()> {
    for (name, path) in COPIED {
        tree.copy(&format!("deploy/{name}"), path)?;
    }
    let maintainer = maintainer();
    let date = output(line("date --utc --rfc-email").arg(format!("--date=@{}", release.seconds)))?;
    let changes = format!(
        "awaitscope ({VERSION}) unstable; urgency=medium\n\n  * Release {VERSION}.\n\n -- {maintainer}  {date}"
    );
    tree.write(&format!("{DOCS}/changelog.gz"), &changes)?;

    let in_tree = |text| output(script(text).current_dir(&tree.0));
    let sums = in_tree("find usr -type f | LC_ALL=C sort | xargs md5sum")?;
    tree.write("DEBIAN/md5sums", &sums)?;
    let size = in_tree("du --summarize --apparent-size -k usr | cut -f1")?;
    let control = source("deploy/debian/control")?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", binaries.architecture.debian)
        .replace("@MAINTAINER@", &maintainer)
        .replace("@KIBIBYTES@", size.trim())
        .replace("@GLIBC@", &glibc_of_plugin(binaries)?);
    tree.write("DEBIAN/control", &control)?;

    let mut dpkg = line("dpkg-deb --root-owner-group");
    dpkg.arg(if release.is_trial { "-Znone" } else { "-Zxz" });
    dpkg.env("SOURCE_DATE_EPOCH", &release.seconds);
    let package = release.folder.join(name(binaries.architecture));
    run(dpkg.arg("--build").arg(&tree.0).arg(package))
}

fn maintainer() -> String {
    let given = |name, default: &str| std::env::var(name).unwrap_or_else(|_| default.into());
    let [name, address] = MAINTAINER;
    let (name, address) = (given("DEBFULLNAME", name), given("DEBEMAIL", address));
    format!("{name} <{address}>")
}

/// The newest version of glibc that it has a symbol from.
fn glibc_of_plugin(binaries: &Binaries) -> Result<String> {
    let versions = output(line("readelf --version-info --wide").arg(&binaries.plugin))?;
    let minors = versions.split("Name: GLIBC_2.").skip(1);
    let minors = minors.filter_map(|rest| rest.split([' ', '.']).next()?.parse::<u32>().ok());
    let newest = minors.max().context("the plugin does not link glibc")?;
    Ok(format!("2.{newest}"))
}
