//! A printed plan: its headings, such as `# x.y will be created`, and the names of its new objects.

use super::Event;
use crate::engine::address;
use std::collections::HashSet;

/// The attributes by which a person finds an object at its provider.
pub const NAME_ATTRIBUTES: &[&str] =
    &["bucket", "cluster_identifier", "display_name", "filename", "function_name", "identifier", "name"];
/// The same, inside a map or a block.
pub const NESTED_NAME_ATTRIBUTES: &[(&str, &str)] = &[("metadata", "name"), ("tags", "Name")];

#[derive(Default)]
pub struct PlanHeadings {
    addresses: HashSet<String>,
    /// The address of the last heading, to which a line in brackets belongs.
    last: Option<String>,
    /// The lines under a heading are being printed. Their values can hold any text.
    in_body: bool,
    /// That heading is of a new object, whose name has not come yet.
    awaits_name: bool,
    /// The last attribute or block at the top level of the body.
    parent: String,
}

impl PlanHeadings {
    pub fn read(&mut self, line: &str) -> Option<Event> {
        let Some(text) = line.strip_prefix("  # ") else {
            self.in_body &= line.is_empty() || line.starts_with([' ', '+', '-', '~']);
            return if self.in_body && self.awaits_name { self.name_in(line) } else { None };
        };
        self.in_body = true;
        if !text.starts_with('(') {
            self.awaits_name = text.contains(" will be created") || text.contains(" be replaced");
            self.last = None;
        }
        if let Some(old) = text.strip_prefix("(moved from ") {
            let from = address::parse(old)?.address;
            return Some(Event::Moved { from, to: self.last.clone()? });
        }
        let heading = address::parse(text)?;
        if let Some(new) = heading.rest.strip_prefix(" has moved to ") {
            return Some(Event::Moved { from: heading.address, to: address::parse(new)?.address });
        }
        self.addresses.insert(heading.address.clone());
        self.last = Some(heading.address.clone());
        if heading.rest.starts_with(" will be created") {
            return Some(Event::CreationPlanned(heading.address));
        }
        heading.rest.contains(" be replaced").then_some(Event::ReplacementPlanned(heading.address))
    }

    /// Reads a line such as `+ name = "new"`, or `~ name = "old" -> "new" # forces replacement`. The engine
    /// prints a sensitive or unknown value as words in brackets, so neither is taken for a name.
    fn name_in(&mut self, line: &str) -> Option<Event> {
        const TOP_LEVEL: usize = 8;
        const NESTED: usize = 12;
        let text = line.trim_start_matches([' ', '+', '~']);
        let (key, rest) = text.split_once(' ')?;
        let is_name = match line.len() - text.len() {
            TOP_LEVEL => {
                key.clone_into(&mut self.parent);
                NAME_ATTRIBUTES.contains(&key)
            }
            NESTED => NESTED_NAME_ATTRIBUTES.contains(&(&self.parent, key.trim_matches('"'))),
            _ => false,
        };
        if !is_name {
            return None;
        }
        let value = rest.trim_start().strip_prefix("= ")?.trim_end_matches(" # forces replacement");
        let name = serde_json::from_str(value.rsplit(" -> ").next()?).ok()?;
        self.awaits_name = false;
        Some(Event::NamePlanned { address: self.last.clone()?, name })
    }

    pub fn is_in_body(&self) -> bool {
        self.in_body
    }

    /// Whether the plan changes this object. `None` if no plan was printed, as when a saved one is applied.
    pub fn includes(&self, address: &str) -> Option<bool> {
        if self.addresses.is_empty() { None } else { Some(self.addresses.contains(address)) }
    }
}
