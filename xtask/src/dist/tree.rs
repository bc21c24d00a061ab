//! The files that both the archive and the Debian package hold.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Release;
use super::binaries::{Binaries, PLUGIN};
use crate::shell::{command, line, output, run, workspace};

pub const DOCS: &str = "usr/share/doc/awaitscope";

/// Each with the arguments at which the agent prints it.
const PRINTED: [(&str, &str); 4] = [
    ("man/man1/awaitscope.1.gz", "man"),
    ("bash-completion/completions/awaitscope", "completions bash"),
    ("zsh/vendor-completions/_awaitscope", "completions zsh"),
    (
        "fish/vendor_completions.d/awaitscope.fish",
        "completions fish",
    ),
];

/// A folder that stands for the root.
pub struct Tree(pub PathBuf);

impl Tree {
    pub fn lay_out(&self, binaries: &Binaries, release: &Release) -> Result<()> {
        let plugin = format!("usr/lib/perf-core/dlfilters/{PLUGIN}");
        for (built, path, mode) in [
            (&binaries.agent, "usr/bin/awaitscope", 0o755),
            (&binaries.plugin, &plugin, 0o644),
        ] {
            let stripped = self.place(path)?;
            let mut strip = command(format!("{}-strip", binaries.architecture.gnu()));
            strip.args(["--strip-unneeded", "--remove-section=.comment"]);
            run(strip.arg(built).arg("-o").arg(&stripped))?;
            fs::set_permissions(stripped, Permissions::from_mode(mode))?;
        }
        for name in ["record", "report"] {
            let script = format!("scripts/awaitscope/bin/awaitscope-{name}");
            let source = format!("perf-plugin/{script}");
            self.copy(&source, &format!("usr/lib/perf-core/{script}"))?;
        }
        for (path, arguments) in PRINTED {
            let text = output(command(&release.agent).args(arguments.split(' ')))?;
            self.write(&format!("usr/share/{path}"), &text)?;
        }
        let unit = "usr/lib/systemd/system/awaitscope.service";
        self.copy("deploy/awaitscope.service", unit)?;
        for name in ["daemon.toml", "paranoid-kernel.conf"] {
            self.copy(
                &format!("deploy/{name}"),
                &format!("{DOCS}/examples/{name}"),
            )?;
        }
        self.add_documents(release)
    }

    fn add_documents(&self, release: &Release) -> Result<()> {
        let copyright = source("deploy/debian/copyright")? + &source("LICENSE-MIT")?;
        self.write(&format!("{DOCS}/copyright"), &copyright)?;
        let licences = format!("{DOCS}/third-party-licences.gz");
        self.write(&licences, &release.licences)?;
        self.copy("README.md", &format!("{DOCS}/README.md"))?;
        for page in fs::read_dir(workspace().join("docs"))? {
            let page = Path::new("docs").join(page?.file_name());
            let page = page.display().to_string();
            self.copy(&page, &format!("{DOCS}/{page}"))?;
        }
        Ok(())
    }

    /// Makes the folders above `path`, with modes that no umask has a say in.
    fn place(&self, path: &str) -> Result<PathBuf> {
        let placed = self.0.join(path);
        fs::create_dir_all(placed.parent().unwrap_or(&self.0))?;
        for folder in Path::new(path).ancestors().skip(1) {
            fs::set_permissions(self.0.join(folder), Permissions::from_mode(0o755))?;
        }
        Ok(placed)
    }

    /// From the repository.
    pub fn copy(&self, source: &str, path: &str) -> Result<()> {
        let bytes = fs::read(workspace().join(source));
        let bytes = bytes.with_context(|| format!("cannot read {source}"))?;
        let mode = if bytes.starts_with(b"#!") {
            0o755
        } else {
            0o644
        };
        self.store(path, &bytes, mode).map(drop)
    }

    /// Compressed, if its name says so.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let plain = path.strip_suffix(".gz");
        let stored = self.store(plain.unwrap_or(path), text.as_bytes(), 0o644)?;
        plain.map_or(Ok(()), |_| run(line("gzip -9 --no-name").arg(stored)))
    }

    fn store(&self, path: &str, bytes: &[u8], mode: u32) -> Result<PathBuf> {
        let placed = self.place(path)?;
        fs::write(&placed, bytes)?;
        fs::set_permissions(&placed, Permissions::from_mode(mode))?;
        Ok(placed)
    }
}

/// A text of the repository.
pub fn source(path: &str) -> Result<String> {
    fs::read_to_string(workspace().join(path)).with_context(|| format!("cannot read {path}"))
}
