//! Builds a C# project once for each state of its sources.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use crate::{Sdk, workspace};

const NO_PACKAGE_SOURCES: &str =
    "<configuration><packageSources><clear /></packageSources></configuration>";

/// MSBuild and the compiler end before optimized code or a GC of many threads would pay.
const SHORT_RUN: [(&str, &str); 5] = [
    ("DOTNET_TieredCompilation", "1"),
    ("DOTNET_TC_CallCounting", "0"),
    ("DOTNET_gcServer", "0"),
    ("DOTNET_gcConcurrent", "0"),
    ("DOTNET_EnableWriteXorExecute", "0"),
];

/// A folder with one `.csproj`, and how to build it.
///
/// The build is for `Release` and the SDK's own framework, with warnings as errors and no NuGet.
#[derive(Clone, Debug)]
pub struct Project {
    sdk: Sdk,
    folder: PathBuf,
    inputs: Vec<PathBuf>,
    properties: BTreeMap<String, String>,
    target: &'static str,
}

/// A built project.
#[derive(Clone, Debug)]
pub struct App {
    directory: PathBuf,
    name: String,
}

impl App {
    /// The folder with all output.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The assembly, which has the project file's name.
    pub fn dll(&self) -> PathBuf {
        self.directory.join(format!("{}.dll", self.name))
    }

    /// The native executable, if the project was built with `UseAppHost=true`.
    pub fn executable(&self) -> PathBuf {
        self.directory.join(&self.name)
    }
}

impl Project {
    pub(crate) fn new(sdk: Sdk, folder: PathBuf) -> Self {
        let framework = format!("net{}.0", sdk.major());
        let project = Self {
            sdk,
            inputs: vec![folder.clone()],
            folder,
            properties: BTreeMap::new(),
            target: "Build",
        };
        project
            .property("TargetFramework", &framework)
            .property("Configuration", "Release")
            .property("TreatWarningsAsErrors", "true")
            .property("UseAppHost", "false")
            .property("NuGetAudit", "false")
            .property("UseSharedCompilation", "false")
            .property("EnableSourceControlManagerQueries", "false")
    }

    /// Sets an MSBuild property, over any value in the project file.
    #[must_use]
    pub fn property(mut self, name: &str, value: &str) -> Self {
        self.properties.insert(name.into(), value.into());
        self
    }

    /// Names a file or folder outside the project's own that the build reads.
    #[must_use]
    pub fn input(mut self, path: impl AsRef<Path>) -> Self {
        self.inputs.push(workspace().join(path));
        self
    }

    /// As [`Project::build`], with what `dotnet publish` makes as the output.
    pub fn publish(mut self) -> App {
        self.target = "Publish";
        self.build()
    }

    /// Builds under the workspace's `target/dotnet`, unless the result is there already.
    pub fn build(self) -> App {
        // Tests of one process wait for each other. Processes may build the same thing at once;
        // the rename lets one of them win.
        static BUILDING: Mutex<()> = Mutex::new(());

        let file = files_in(&self.folder)
            .into_iter()
            .filter(|file| file.parent() == Some(&self.folder))
            .find(|file| file.extension().is_some_and(|ending| ending == "csproj"))
            .unwrap_or_else(|| panic!("{} has no .csproj", self.folder.display()));
        let name = file.file_stem().unwrap().to_string_lossy().into_owned();
        let cache = workspace().join("target/dotnet");
        let directory = cache.join(format!("{name}-{}-{:016x}", self.sdk.major(), self.hash()));
        if !directory.exists() {
            let _turn = BUILDING.lock().unwrap_or_else(PoisonError::into_inner);
            if !directory.exists() {
                fs::create_dir_all(&cache).unwrap();
                let scratch = tempfile::tempdir_in(&cache).unwrap();
                let renamed = fs::rename(self.run_msbuild(&file, scratch.path()), &directory);
                assert!(directory.exists(), "{}: {renamed:?}", directory.display());
            }
        }
        App { directory, name }
    }

    fn hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.sdk.directory(), &self.properties, self.target).hash(&mut hasher);
        for file in self.inputs.iter().flat_map(|input| files_in(input)) {
            let bytes =
                fs::read(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
            (file, bytes).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Returns the folder with the output.
    fn run_msbuild(&self, file: &Path, scratch: &Path) -> PathBuf {
        let config = scratch.join("nuget.config");
        fs::write(&config, NO_PACKAGE_SOURCES).unwrap();
        let mut command = self.sdk.runtime().dotnet();
        command
            .current_dir(scratch)
            .env("DOTNET_CLI_HOME", scratch)
            .env("DOTNET_EnableDiagnostics", "0")
            .envs(SHORT_RUN)
            .env("MSBUILDDISABLENODEREUSE", "1")
            .arg(self.sdk.directory().join("MSBuild.dll"))
            .arg(file)
            .args([
                "-restore",
                "-nologo",
                "-verbosity:quiet",
                "-nodeReuse:false",
            ])
            .arg(format!("-target:{}", self.target));
        for (name, path) in [
            ("RestoreConfigFile", "nuget.config"),
            ("RestorePackagesPath", "packages/"),
            ("ArtifactsPath", "artifacts/"),
            ("OutDir", "Build/"),
            ("PublishDir", "Publish/"),
        ] {
            command.arg(format!("-p:{name}={}", scratch.join(path).display()));
        }
        for (name, value) in &self.properties {
            let value = value.replace(';', "%3B").replace(',', "%2C");
            command.arg(format!("-p:{name}={value}"));
        }
        let output = command.output().expect("MSBuild starts");
        assert!(
            output.status.success(),
            "{} does not build on {}:\n{}{}",
            file.display(),
            self.sdk.runtime(),
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr),
        );
        scratch.join(self.target)
    }
}

/// The files at or below `path`, sorted, without what an editor's own builds leave there.
fn files_in(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else {
        return vec![path.to_owned()];
    };
    let mut files: Vec<_> = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with("bin") && !path.ends_with("obj"))
        .flat_map(|path| files_in(&path))
        .collect();
    files.sort();
    files
}
