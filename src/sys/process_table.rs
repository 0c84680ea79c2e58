//! A snapshot of the machine's live processes.

/// Set on everything that a run starts, so that it can be found after its supervisor has died.
pub const MARK: &str = "TFBELAY_RUN";
const PLUGIN_COOKIE: &str = "TF_PLUGIN_MAGIC_COOKIE";

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub args: Vec<String>,
    /// The value of [`MARK`] in its environment.
    pub mark: Option<String>,
    /// A provider or provisioner plugin, or something that one started.
    pub plugin: bool,
}

impl Process {
    fn with_environment<'a>(mut self, entries: impl Iterator<Item = &'a str>) -> Self {
        for (name, value) in entries.filter_map(|entry| entry.split_once('=')) {
            match name {
                MARK => self.mark = Some(value.to_owned()),
                PLUGIN_COOKIE => self.plugin = true,
                _ => {}
            }
        }
        self
    }
}

/// Every process but zombies. Empty where `/proc` shows another PID namespace, whose ids would
/// name the wrong processes here.
#[cfg(target_os = "linux")]
pub fn read() -> Vec<Process> {
    use std::fs;

    let ours =
        fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string());
    let Some(entries) = fs::read_dir("/proc").ok().filter(|_| ours) else { return Vec::new() };
    let read_one = |pid: i32| {
        let text = |name: &str| {
            String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
        };
        let stat = text("stat");
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').take(18).collect();
        // A leader shows as a zombie while its other threads still run, and still hold its files.
        let over = matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1");
        let (parent, group) = (fields.get(1)?.parse().ok()?, fields.get(2)?.parse().ok()?);
        let kernel_thread = group == 0 && (pid == 2 || parent == 2);
        if over || kernel_thread {
            return None;
        }
        let args = text("cmdline").split_terminator('\0').map(str::to_owned).collect();
        let process = Process { pid, parent, group, args, ..Process::default() };
        Some(process.with_environment(text("environ").split('\0')))
    };
    entries.flatten().filter_map(|entry| read_one(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// Every process but zombies. `ps` gives arguments and environment as one line of words.
#[cfg(not(target_os = "linux"))]
pub fn read() -> Vec<Process> {
    let listing = {
        let _registry = super::child::pause_reaper();
        std::process::Command::new("/bin/ps")
            .args(["-axEww", "-o", "pid=,ppid=,pgid=,stat=,command="])
            .output()
    };
    let Ok(listing) = listing else { return Vec::new() };
    let read_one = |line: &str| {
        let mut words = line.split_whitespace();
        let mut number = || words.next()?.parse().ok();
        let (pid, parent, group) = (number()?, number()?, number()?);
        words.next().filter(|state| !state.starts_with('Z'))?;
        let args = words.clone().map(str::to_owned).collect();
        Some(Process { pid, parent, group, args, ..Process::default() }.with_environment(words))
    };
    String::from_utf8_lossy(&listing.stdout).lines().filter_map(read_one).collect()
}
