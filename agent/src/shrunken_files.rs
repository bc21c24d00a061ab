//! Binaries are mapped, and their owners can cut them short at any time, as `cp` does to the file
//! that it overwrites. Reading past the new end would kill the agent with all that it has recorded.

use std::ffi::{c_int, c_void};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// From now on the part of a mapped file that is gone reads as zeros, which parsers reject.
pub fn read_as_zeros() {
    // The first call reads the page size, which a signal handler must not do.
    rustix::param::page_size();
    // SAFETY: all zeros is a valid `sigaction`, and the handler makes only system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_bus_error(signal: c_int, fault: &libc::siginfo_t, _: *mut c_void) {
    let size = rustix::param::page_size();
    let flags = MapFlags::PRIVATE | MapFlags::FIXED;
    // SAFETY: with this code the address is in a page of a file that no longer has it, so no data
    // is replaced. Otherwise the signal takes its usual course.
    unsafe {
        let page = fault.si_addr().map_addr(|address| address - address % size);
        if fault.si_code != libc::BUS_ADRERR
            || mmap_anonymous(page, size, ProtFlags::READ, flags).is_err()
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn what_was_cut_off_reads_as_zeros() {
        super::read_as_zeros();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&[7; 1 << 17]).unwrap();
        // SAFETY: the change of the file is what is tested.
        let mapped = unsafe { memmap2::Mmap::map(&file) }.unwrap();
        file.set_len(1).unwrap();
        assert_eq!((mapped[0], mapped[1 << 16]), (7, 0));
    }
}
