//! Chooses whether the engine writes straight to the run's files, or to pipes that tfbelay reads.
//!
//! Files are better: they hold every line even if all processes die at once. But a write to a file can
//! fail where the bare engine's write to its pipe would have worked. That matters most when the disk is
//! full, because the engine then prints its whole state as a last resort. So files are used only if the
//! space for that can be set aside.

/// Enough for progress lines, which the follower renews long before the engine can use it up.
pub const LEAST_HEADROOM: u64 = 128 << 10;
/// What an apply gets beyond the size of its state: room for new objects, or for a state of unknown size.
const ROOM_FOR_A_DUMP: u64 = 8 << 20;
/// One file's headroom may take one part in this many of the free space. The engine needs the rest.
const SHARE_OF_DISK: u64 = 8;
/// A file-size limit counts as none if it leaves this much for ordinary output.
const LARGEST_OUTPUT: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// This much disk space is kept set aside past the end of each file.
    Files {
        headroom: u64,
    },
    Pipes,
}

#[derive(Debug)]
pub struct Conditions {
    /// The command is one that prints its state when it cannot save it.
    pub may_dump: bool,
    /// The size of the local state. 0 where there is none.
    pub state_size: u64,
    /// On the run directory's disk. `None` where the file system does not tell.
    pub free_space: Option<u64>,
    pub file_size_limit: u64,
}

pub fn choose(conditions: &Conditions) -> Route {
    let headroom = if conditions.may_dump { ROOM_FOR_A_DUMP + conditions.state_size } else { LEAST_HEADROOM };
    let disk_is_tight = conditions.free_space.is_some_and(|free| free / SHARE_OF_DISK < headroom);
    let limit_is_tight = conditions.file_size_limit < LARGEST_OUTPUT + headroom;
    if disk_is_tight || limit_is_tight { Route::Pipes } else { Route::Files { headroom } }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn files_are_used_only_where_a_dump_would_fit_in_them() {
        let unlimited = u64::MAX;
        for (may_dump, state_size, free_space, file_size_limit, route) in [
            (true, 2 * MIB, Some(500 * MIB), unlimited, Route::Files { headroom: 10 * MIB }),
            (true, 0, None, 4096 * MIB, Route::Files { headroom: 8 * MIB }),
            (true, 100 * MIB, Some(500 * MIB), unlimited, Route::Pipes),
            (true, 0, Some(10 * MIB), unlimited, Route::Pipes),
            (false, 100 * MIB, Some(10 * MIB), unlimited, Route::Files { headroom: LEAST_HEADROOM }),
            (false, 0, Some(500 * MIB), 100 * MIB, Route::Pipes),
        ] {
            assert_eq!(choose(&Conditions { may_dump, state_size, free_space, file_size_limit }), route);
        }
    }
}
