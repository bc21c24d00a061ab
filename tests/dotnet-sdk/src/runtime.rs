//! The runtimes that live tests run on.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{App, Sdk, VERSIONS};

/// An installed .NET runtime.
#[derive(Clone, Debug)]
pub struct Runtime {
    root: PathBuf,
    framework: PathBuf,
    major: u32,
}

impl Runtime {
    /// The runtimes of [`Sdk::all`], then the one that `AWAITSCOPE_DOTNET` names, if it is set.
    /// Its value is the path of a `dotnet` executable or of the folder that holds it.
    pub fn all() -> Vec<Self> {
        let mut all: Vec<_> = Sdk::all().into_iter().map(|sdk| sdk.0).collect();
        if let Some(given) = std::env::var_os("AWAITSCOPE_DOTNET").filter(|path| !path.is_empty()) {
            let mut root = Path::new(&given)
                .canonicalize()
                .unwrap_or_else(|error| panic!("AWAITSCOPE_DOTNET={}: {error}", given.display()));
            if root.is_file() {
                root.pop();
            }
            all.push(Self::at(root));
        }
        all
    }

    pub(crate) fn at(root: PathBuf) -> Self {
        let (major, framework) = newest_in(&root.join("shared/Microsoft.NETCore.App"));
        Self {
            root,
            framework,
            major,
        }
    }

    /// The major version.
    pub fn major(&self) -> u32 {
        self.major
    }

    /// The folder with the `dotnet` executable.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder with `libcoreclr.so` and `System.Private.CoreLib.dll`.
    pub fn framework(&self) -> &Path {
        &self.framework
    }

    /// The SDK that builds apps for this runtime: that of its version, or else the newest.
    pub fn sdk(&self) -> Sdk {
        if VERSIONS.contains(&self.major) {
            Sdk::version(self.major)
        } else {
            Sdk::newest()
        }
    }

    /// The `dotnet` executable, with no arguments yet.
    pub fn dotnet(&self) -> Command {
        let mut command = Command::new(self.root.join("dotnet"));
        command
            .env("DOTNET_ROOT", &self.root)
            .env("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1")
            .env("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
            .env("DOTNET_NOLOGO", "1");
        command
    }

    /// Runs `app`, rolled forward if it was built for an older runtime.
    pub fn command(&self, app: &App) -> Command {
        let mut command = self.dotnet();
        command
            .env("DOTNET_ROLL_FORWARD", "LatestMajor")
            .env("DOTNET_ROLL_FORWARD_TO_PRERELEASE", "1")
            .arg(app.dll());
        command
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".NET {}", self.major)
    }
}

/// The major version and path of the highest version among the folders in `folder`.
pub(crate) fn newest_in(folder: &Path) -> (u32, PathBuf) {
    let versions = folder.read_dir().into_iter().flatten().filter_map(|entry| {
        let path = entry.ok()?.path();
        let numbers = path.file_name()?.to_str()?.split(['.', '-']);
        let numbers: Vec<u32> = numbers.map_while(|number| number.parse().ok()).collect();
        (!numbers.is_empty()).then_some((numbers, path))
    });
    let (numbers, path) = versions
        .max()
        .unwrap_or_else(|| panic!("{} holds no version of .NET", folder.display()));
    (numbers[0], path)
}
