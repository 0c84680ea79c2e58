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

/// An empty buffer with room for `size` bytes. Most of the time that it takes to read a large state
/// goes to page faults, so this asks for huge pages.
pub fn buffer(size: usize) -> std::io::Result<Vec<u8>> {
    let mut buffer = Vec::<u8>::new();
    buffer.try_reserve_exact(size)?;
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let unaligned = buffer.as_ptr().align_offset(HUGE_PAGE);
        let length = size.saturating_sub(unaligned) / HUGE_PAGE * HUGE_PAGE;
        if length > 0 {
            // SAFETY: the range lies within the buffer, and this advice changes no content.
            unsafe {
                let start = buffer.as_mut_ptr().add(unaligned);
                nix::libc::madvise(start.cast(), length, nix::libc::MADV_HUGEPAGE);
            }
        }
    }
    Ok(buffer)
}
