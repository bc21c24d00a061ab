//! Judges a guest by its console, since QEMU exits with success even after a panic.

use anyhow::{Context, Result, ensure};

use crate::jobs::passed;

/// How many tests passed in each of `steps`, all of which must have ended well.
pub fn tests_passed(console: &str, steps: &[String]) -> Result<Vec<usize>> {
    ensure!(!console.contains("Kernel panic"), "the kernel panicked");
    let (mut counts, mut failed) = (Vec::new(), Vec::new());
    for step in steps {
        let (_, rest) = console
            .split_once(&format!("guest: starting {step}\n"))
            .with_context(|| format!("the guest never started {step}"))?;
        let (output, rest) = rest
            .split_once(&format!("guest: {step} ended with status "))
            .with_context(|| format!("the guest stopped during {step}"))?;
        if !rest.starts_with("0 ") {
            failed.push(step.as_str());
        }
        counts.push(passed(output));
    }
    ensure!(failed.is_empty(), "{} failed", failed.join(", "));
    ensure!(console.contains("guest: done"), "the guest stopped early");
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "guest: starting jit\ntest result: ok. 7 passed; 0 failed\n\
        guest: jit ended with status 0 after 9 s\nguest: done\n";

    fn judge(console: &str) -> Result<Vec<usize>, String> {
        tests_passed(console, &["jit".into()]).map_err(|error| error.to_string())
    }

    #[test]
    fn only_a_guest_that_ends_every_step_well_passes() {
        assert_eq!(judge(GOOD), Ok(vec![7]));
        for (console, reason) in [
            (String::new(), "the guest never started jit"),
            (GOOD[..40].into(), "the guest stopped during jit"),
            (GOOD.replace("status 0", "status 101"), "jit failed"),
            (GOOD.replace("guest: done", ""), "the guest stopped early"),
            (format!("{GOOD}Kernel panic - x"), "the kernel panicked"),
        ] {
            assert_eq!(judge(&console), Err(reason.into()));
        }
    }
}
