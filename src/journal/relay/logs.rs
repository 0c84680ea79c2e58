//! Does with a provider's own output what the engine would: logs it if `TF_LOG` asks, and shows a panic.

use super::{control::FromRelay, outbox::Outbox, peer::Surroundings};
use crate::{engine::output::lines::Lines, journal::receipts::LogLine};
use serde_json::{Map, Value};
use std::{fmt::Write as _, fs::File, io::Write, sync::Arc, thread, time::Duration};
use tokio::sync::mpsc;

const LEVELS: [&str; 5] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR"];
const DEBUG: usize = 1;
/// The AWS provider takes the level of its own lines from this, and logs the cloud's replies only at DEBUG.
pub const AWS_LEVEL: &str = "TF_LOG_PROVIDER_AWS";
/// The engine keeps as many.
const TRACE_LINES: usize = 100;
/// A provider writes dozens of lines for each change, whether or not anyone wants them. Waking for each line
/// would cost almost as much as relaying the calls, so lines that nobody waits for may gather for this long.
const GATHER_FOR: Duration = Duration::from_millis(2);
/// After a read this long, the pipe may be filling up, and a pause would hold the provider up. A pipe can be this small.
const LONG_READ: usize = 4 << 10;

#[derive(Clone)]
pub struct Log {
    provider: String,
    /// An index into [`LEVELS`]. `None` when nothing is logged.
    lowest_level: Option<usize>,
    as_json: bool,
    file: Option<Arc<File>>,
    outbox: Outbox,
    /// Takes the lines that may hold a receipt to the relay's own thread.
    pub tap: Option<mpsc::UnboundedSender<LogLine>>,
    /// What [`AWS_LEVEL`] asks for. A tapped provider does not get that variable, so this log must obey it.
    lowest_aws_level: usize,
}

impl Log {
    pub fn new(provider: String, surroundings: &Surroundings, outbox: Outbox) -> Self {
        let setting = surroundings.variable("TF_LOG_PROVIDER").or_else(|| surroundings.variable("TF_LOG"));
        let setting = setting.unwrap_or_else(|| "OFF".to_owned()).to_uppercase();
        // The engine takes any word that it does not know for TRACE.
        let lowest_level = (setting != "OFF").then(|| level_named(&setting).unwrap_or(0));
        let file = lowest_level.and(surroundings.variable("TF_LOG_PATH")).and_then(|path| {
            File::options().append(true).create(true).open(surroundings.directory.join(path)).ok()
        });
        let lowest_aws_level = match surroundings.variable(AWS_LEVEL).unwrap_or_default().trim() {
            name if name.eq_ignore_ascii_case("off") => LEVELS.len(),
            name => level_named(name).unwrap_or(0),
        };
        let (as_json, file) = (setting == "JSON", file.map(Arc::new));
        Self { provider, lowest_level, as_json, file, outbox, tap: None, lowest_aws_level }
    }

    /// Reads a provider's stderr to its end.
    pub fn follow(&self, stderr: impl std::io::Read) {
        let (mut lines, mut trace) = (Lines::default(), Vec::new());
        let mut take = |line: &str| {
            let starts_a_trace = line.starts_with("panic: ") || line.starts_with("fatal error: ");
            // A record of the provider's log is no part of a trace, and may hold secrets.
            if (starts_a_trace || !trace.is_empty()) && !line.starts_with('{') && trace.len() < TRACE_LINES {
                trace.push(line.replace('\t', "    "));
            }
            if let Some(tap) = &self.tap
                && let Some(line) = LogLine::of_a_change(line)
            {
                let _ = tap.send(line);
            }
            self.write(line);
        };
        let is_awaited = self.tap.is_some() || self.lowest_level.is_some();
        let _ = crate::engine::stream::each_chunk(stderr, |bytes| {
            lines.feed(bytes, &mut take);
            if !is_awaited && bytes.len() < LONG_READ {
                thread::sleep(GATHER_FOR);
            }
        });
        lines.finish(&mut take);
        if !trace.is_empty() {
            self.outbox.send(FromRelay::Crashed { provider: self.provider.clone(), trace: trace.join("\n") });
        }
    }

    pub fn write(&self, line: &str) {
        let Some(lowest_level) = self.lowest_level else { return };
        let (level, fields) = parse(line);
        let module = fields.get("@module").and_then(Value::as_str).unwrap_or_default();
        let is_turned_down = module.starts_with("aws") && self.tap.is_some() && level < self.lowest_aws_level;
        if level < lowest_level || is_turned_down {
            return;
        }
        let text = if self.as_json { self.json(level, fields) } else { self.text(level, &fields) };
        match &self.file {
            Some(file) => drop((&**file).write_all(format!("{text}\n").as_bytes())),
            None => self.outbox.send(FromRelay::Log(text)),
        }
    }

    fn json(&self, level: usize, mut fields: Map<String, Value>) -> String {
        fields.insert("@level".into(), LEVELS[level].to_lowercase().into());
        fields.insert("@module".into(), format!("provider.{}", self.provider).into());
        fields.entry("@timestamp").or_insert_with(|| jiff::Timestamp::now().to_string().into());
        Value::from(fields).to_string()
    }

    fn text(&self, level: usize, fields: &Map<String, Value>) -> String {
        let message = fields.get("@message").and_then(Value::as_str).unwrap_or_default();
        let now = jiff::Timestamp::now();
        let mut text = format!("{now:.3} [{}] provider.{}: {message}", LEVELS[level], self.provider);
        for (name, value) in fields.iter().filter(|(name, _)| !name.starts_with('@')) {
            let _ = write!(text, " {name}={value}");
        }
        text
    }
}

fn level_named(name: &str) -> Option<usize> {
    LEVELS.iter().position(|level| level.eq_ignore_ascii_case(name))
}

/// A line is a JSON record, or text that may start with a level in brackets.
fn parse(line: &str) -> (usize, Map<String, Value>) {
    if let Ok(fields) = serde_json::from_str::<Map<String, Value>>(line) {
        let level = fields.get("@level").and_then(Value::as_str).and_then(level_named);
        return (level.unwrap_or(DEBUG), fields);
    }
    let in_brackets = line.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let level = in_brackets.and_then(|(name, _)| level_named(name));
    (level.unwrap_or(DEBUG), Map::from_iter([("@message".to_owned(), line.into())]))
}
