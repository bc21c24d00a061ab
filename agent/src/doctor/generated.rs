//! Whether a process's JIT names its code.

use super::finding::{Finding, Status};
use super::process::{Subject, former_path};
use crate::jit::{self, Engine, Writer};

const NAME: &str = "JIT names";

/// `None` if it has no JIT.
pub fn examine(subject: &Subject, engine: Engine) -> Option<Finding> {
    let mut generated = subject.code.iter().filter(|it| jit::may_be_generated(it));
    // A deleted file is more often a library.
    let has_code = generated.any(|it| former_path(it).is_none_or(is_memfd));
    let mut markers = subject.code.iter().filter(|it| jit::is_dump(&it.path));
    if !has_code && engine == Engine::Unknown && markers.clone().next().is_none() {
        return None;
    }
    let Some(writer) = Writer::of(subject.pid, 0) else {
        return Some(Finding::unknown(NAME, "without CAP_SYS_PTRACE"));
    };
    if let Some(marker) = markers.find(|marker| writer.open_dump(marker).is_some()) {
        return Some(Finding::ok(
            NAME,
            format_args!("from {}", marker.path.display()),
        ));
    }
    let path = writer.perf_map_path();
    let path = path.display();
    let remedy = engine.remedy(subject.pid.0);
    Some(match writer.open_perf_map(None) {
        Ok(Some(file)) if file.metadata().is_ok_and(|it| writer.is_left_over(&it)) => {
            Finding::warning(
                NAME,
                format_args!("{path} is left over from an earlier process"),
            )
            .remedy(remedy)
        }
        Ok(Some(_)) if engine == Engine::Jvm => Finding::ok(
            NAME,
            format_args!("from {path}, which lacks what was compiled since"),
        )
        .remedy(remedy),
        Ok(Some(_)) => Finding::ok(NAME, format_args!("from {path}")),
        Ok(None) => {
            let detail =
                format!("there is no {path} and no jitdump, so its own functions get no names");
            Finding::warning(NAME, detail).remedy(remedy)
        }
        Err(why) => Finding::of_error(NAME, Status::Warning, format_args!("{path}: {why}")),
    })
}

pub fn is_memfd(path: &std::path::Path) -> bool {
    path.to_string_lossy().starts_with("/memfd:")
}
