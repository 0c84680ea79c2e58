//! What tells this machine, in this boot, from any other.

/// Differs between machines and between boots, and is shared by the containers of one kernel.
pub fn boot_id() -> Option<String> {
    #[cfg(target_os = "linux")]
    let id = procfs::sys::kernel::random::boot_id().ok()?;
    #[cfg(not(target_os = "linux"))]
    let id = {
        let _registry = super::child::pause_reaper();
        let query =
            std::process::Command::new("/usr/sbin/sysctl").args(["-n", "kern.bootsessionuuid"]).output();
        String::from_utf8(query.ok()?.stdout).ok()?
    };
    Some(id.trim().to_owned()).filter(|id| !id.is_empty())
}

pub fn name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn user_id() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Processes with the same value, in the same boot, can see each other and each other's open files.
pub fn process_namespace() -> Option<String> {
    let namespace = super::process::namespace();
    (!namespace.is_empty()).then(|| format!("{namespace} {}", user_id()))
}

/// Makes a static binary look host names up in /etc/hosts and DNS alone. Otherwise its glibc would load
/// the plugins that /etc/nsswitch.conf names, which were built for another glibc and can crash it.
pub fn resolve_names_without_plugins() {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    {
        use std::ffi::{c_char, c_int};
        unsafe extern "C" {
            fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        // SAFETY: both strings end in a zero and live for ever. No look-up has begun before the first call.
        ONCE.call_once(|| _ = unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) });
    }
}
