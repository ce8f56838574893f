//! Whether the allocator may use transparent huge pages.
//!
//! They save page faults, but each thread then takes several MB however little it holds. With the 32 threads of a busy
//! server, that alone is more than a limit of 128 MB.

const MIN_LIMIT_FOR_HUGE_PAGES: usize = 256_000_000;

/// It must be called before the threads start.
pub fn disable_under_low_limit(memory_limit: usize) {
    if memory_limit < MIN_LIMIT_FOR_HUGE_PAGES {
        // A kernel that refuses this most likely has no such pages.
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}
