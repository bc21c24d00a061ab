//! Builds and runs the C# programs of the tests. Every failure is a panic that says what to do.
//!
//! ```no_run
//! use awaitscope_dotnet_sdk::{Running, Runtime};
//!
//! for runtime in Runtime::all() {
//!     let app = runtime.sdk().project("tests/dotnet-sdk/tests/hello").build();
//!     let mut running = Running::spawn(&mut runtime.command(&app));
//!     println!("{}", running.read_line());
//! }
//! ```

mod project;
mod running;
mod runtime;

use std::path::{Path, PathBuf};
use std::process::Command;

pub use project::{App, Project};
pub use running::Running;
pub use runtime::Runtime;

const VERSIONS: [u32; 3] = [8, 9, 10];

/// An installed .NET SDK, with the runtime of the same version.
#[derive(Clone, Debug)]
pub struct Sdk(Runtime);

impl Sdk {
    /// .NET 8, 9 and 10.
    pub fn all() -> Vec<Self> {
        VERSIONS.map(Self::version).into()
    }

    /// The last of [`Sdk::all`].
    pub fn newest() -> Self {
        Self::version(VERSIONS[VERSIONS.len() - 1])
    }

    /// The SDK of one major version.
    pub fn version(major: u32) -> Self {
        let mut host = tool(&format!("dotnet-{major}/lib/dotnet/dotnet"));
        host.pop();
        Self(Runtime::at(host))
    }

    /// The major version.
    pub fn major(&self) -> u32 {
        self.0.major()
    }

    /// The runtime that came with it.
    pub fn runtime(&self) -> &Runtime {
        &self.0
    }

    /// The folder with MSBuild and the compilers.
    pub fn directory(&self) -> PathBuf {
        runtime::newest_in(&self.0.root().join("sdk")).1
    }

    /// The C# compiler, to be run as `runtime().dotnet().arg(csc())`.
    pub fn csc(&self) -> PathBuf {
        self.directory().join("Roslyn/bincore/csc.dll")
    }

    /// The project in `folder`, which is absolute or relative to the repository's root.
    pub fn project(&self, folder: impl AsRef<Path>) -> Project {
        Project::new(self.clone(), workspace().join(folder))
    }

    /// Runs `app` on this SDK's runtime.
    pub fn command(&self, app: &App) -> Command {
        self.0.command(app)
    }
}

/// PowerShell's executable. It is self-contained, and its assemblies lie beside it.
pub fn powershell() -> PathBuf {
    tool("powershell/powershell/pwsh")
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .expect("this crate is two folders below the workspace")
}

fn tool(name: &str) -> PathBuf {
    let tools = std::env::var_os("AWAITSCOPE_TOOLS");
    let path = tools
        .map_or_else(|| workspace().join("target/tools"), PathBuf::from)
        .join(name);
    path.canonicalize().unwrap_or_else(|_| {
        panic!(
            "{} is missing: run `cargo xtask test`, which installs it",
            path.display()
        )
    })
}
