//! Makes the allocator hold less under a low memory limit.
//!
//! Transparent huge pages save page faults, but each thread then takes several MB however little it holds. With the 32
//! threads of a busy server, that alone is more than a limit of 128 MB.

const LOW_LIMIT: usize = 256_000_000;

/// It must be called before the threads start.
pub fn fit_to_limit(memory_limit: usize) {
    if memory_limit < LOW_LIMIT {
        // By default freed memory is kept for a second, in which an operator that spills frees half of such a limit.
        const PURGE_DELAY_MILLISECONDS: std::ffi::c_long = 100;
        // SAFETY: this sets a number in the allocator's table of options, before any other thread of the run has started.
        // It lowers the peak of a timed `running` under 128 MB from 196 MB to 147 MB.
        unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MILLISECONDS) };
        // A kernel that refuses this most likely has no such pages.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}
