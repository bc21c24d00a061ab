//! The text of `environ`, `status` and `stat`. A process chooses parts of it, so none need be UTF-8.

/// A process's variables.
#[derive(Debug, Default)]
pub struct Environment(Vec<u8>);

impl From<Vec<u8>> for Environment {
    fn from(text: Vec<u8>) -> Self {
        Self(text)
    }
}

impl Environment {
    /// The value of the variable `name`.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        let mut entries = self.0.split(|&byte| byte == 0);
        entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

/// The fields of proc_pid_status(5).
#[derive(Debug)]
pub struct Status(String);

impl From<Vec<u8>> for Status {
    fn from(text: Vec<u8>) -> Self {
        Self(String::from_utf8_lossy(&text).into_owned())
    }
}

impl Status {
    /// The text of a field such as `Name`.
    pub fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"))
    }

    /// The numbers of a field such as `Uid`.
    pub fn numbers(&self, name: &str) -> Vec<u32> {
        let words = self.field(name).unwrap_or_default().split_whitespace();
        words.filter_map(|word| word.parse().ok()).collect()
    }
}

/// Field 22 of proc_pid_stat(5). Field 2 is a name, which may have spaces and brackets.
pub(crate) fn start_ticks(stat: &[u8]) -> Option<u64> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    fields.nth(22 - 3)?.parse().ok()
}
