//! Which JIT a process runs, and how to make it name its code.

use std::path::Path;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    #[default]
    Unknown,
    Node,
    Jvm,
    Python,
}

impl Engine {
    /// By the name of a file that the process has mapped.
    pub fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match name.split(['.', ' ']).next().unwrap_or_default() {
            "node" | "nodejs" | "libnode" => Self::Node,
            "libjvm" => Self::Jvm,
            "python" | "python3" | "libpython3" => Self::Python,
            _ => Self::Unknown,
        }
    }

    pub fn or(self, other: Self) -> Self {
        if self == Self::Unknown { other } else { self }
    }

    pub fn remedy(self, pid: u32) -> String {
        match self {
            Self::Node => {
                "start node with --perf-basic-prof --interpreted-frames-native-stack".into()
            }
            Self::Jvm => format!(
                "start java with -XX:+PreserveFramePointer, and run jcmd {pid} Compiler.perfmap before the recording ends"
            ),
            Self::Python => {
                "start Python 3.12 or later, built with frame pointers, with -X perf".into()
            }
            Self::Unknown => "have its JIT write /tmp/perf-PID.map or a jitdump".into(),
        }
    }
}
