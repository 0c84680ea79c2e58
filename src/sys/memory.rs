//! Hints to the allocator and the kernel. Nothing depends on their being taken.

/// glibc would map a heap for each thread, which costs start-up time and memory, and the threads
/// here mostly wait.
pub fn share_one_heap() {
    // SAFETY: it only sets a number in the allocator.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}
