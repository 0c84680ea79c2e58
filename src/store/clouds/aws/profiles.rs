//! Reads AWS's shared config and credentials files.

use crate::store::settings::Settings;
use std::{collections::BTreeMap, fs, path::PathBuf};

/// A section of the shared files. A value that is indented under `s3 =` has a name such as `s3.endpoint_url`.
#[derive(Default)]
pub struct Profile {
    values: BTreeMap<String, String>,
    /// The last config file that has the section.
    pub config_file: Option<PathBuf>,
}

static EMPTY: Profile = Profile { values: BTreeMap::new(), config_file: None };

impl Profile {
    pub fn get(&self, name: &str) -> Option<String> {
        self.values.get(name).filter(|value| !value.is_empty()).cloned()
    }
}

pub struct Profiles {
    /// By their headings in a config file, such as `profile ci` or `services local`.
    sections: BTreeMap<String, Profile>,
    /// The profile that the backend or a variable names.
    pub named: Option<String>,
}

impl Profiles {
    /// A later file outranks an earlier one, and credentials files outrank config files.
    pub fn read(settings: &Settings) -> Self {
        let named = settings.text("profile", &["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let mut profiles = Self { sections: BTreeMap::new(), named };
        let files = |list: &str, one: &str, variable: &str, usual: &str| {
            let mut files = settings.list(list);
            if files.is_empty() {
                files.push(settings.text(one, &[variable]).unwrap_or(format!("~/.aws/{usual}")));
            }
            files.into_iter().map(|file| settings.path(&file))
        };
        for file in files("shared_config_files", "", "AWS_CONFIG_FILE", "config") {
            profiles.add(&fs::read_to_string(&file).unwrap_or_default(), Some(file));
        }
        let variable = "AWS_SHARED_CREDENTIALS_FILE";
        for file in files("shared_credentials_files", "shared_credentials_file", variable, "credentials") {
            profiles.add(&fs::read_to_string(&file).unwrap_or_default(), None);
        }
        profiles
    }

    pub fn selected_name(&self) -> &str {
        self.named.as_deref().unwrap_or("default")
    }

    pub fn selected(&self) -> &Profile {
        self.get(self.selected_name()).unwrap_or(&EMPTY)
    }

    pub fn get(&self, name: &str) -> Option<&Profile> {
        self.sections.get(&format!("profile {name}"))
    }

    /// The endpoint that the selected profile gives for a service such as `sts`.
    pub fn endpoint(&self, service: &str) -> Option<String> {
        let profile = self.selected();
        let services =
            profile.get("services").and_then(|name| self.sections.get(&format!("services {name}")));
        services.and_then(|it| it.get(&format!("{service}.endpoint_url"))).or(profile.get("endpoint_url"))
    }

    /// `config_file` is `None` for a credentials file, whose headings are bare names.
    fn add(&mut self, text: &str, config_file: Option<PathBuf>) {
        let (mut section, mut parent) = (None, None);
        for line in text.lines() {
            let content = without_comment(line);
            if let Some((heading, _)) = content.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                let mut heading = heading.split_whitespace().collect::<Vec<_>>().join(" ");
                if config_file.is_none() || heading == "default" {
                    heading = format!("profile {heading}");
                }
                let profile = self.sections.entry(heading).or_default();
                profile.config_file = config_file.clone().or(profile.config_file.take());
                (section, parent) = (Some(profile), None);
            } else if let (Some(profile), Some((name, value))) =
                (&mut section, content.split_once(['=', ':']))
            {
                let (mut name, value) = (name.trim().to_lowercase(), unquoted(value.trim()));
                match &parent {
                    Some(parent) if line.starts_with([' ', '\t']) => name = format!("{parent}.{name}"),
                    _ => parent = value.is_empty().then(|| name.clone()),
                }
                profile.values.insert(name, value.to_owned());
            }
        }
    }
}

/// `#` and `;` start a comment at the start of a line, or after white space.
fn without_comment(line: &str) -> &str {
    let starts_comment = |place: &usize| *place == 0 || line[..*place].ends_with([' ', '\t']);
    let end = line.match_indices(['#', ';']).map(|(place, _)| place).find(starts_comment);
    line[..end.unwrap_or(line.len())].trim()
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value)
}

#[cfg(test)]
impl Profiles {
    pub fn for_test(settings: &Settings, config: &str, credentials: &str) -> Self {
        let mut profiles = Self { sections: BTreeMap::new(), ..Self::read(settings) };
        profiles.add(config, Some("config".into()));
        profiles.add(credentials, None);
        profiles
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn files_are_merged_and_nested_values_stay_apart() {
        let config = "[profile  ci] # the job's\nRegion = one ; old\ns3 =\n  region = nested\nservices = local\n\
                      key: a;b\n[services local]\nsts =\n\tendpoint_url = http://sts\n[ci]\nignored = yes";
        let settings = Settings::for_test("s3", json!({"profile": "ci"}), &[]);
        let profiles = Profiles::for_test(&settings, config, "[ci]\r\nother = \"two\"\r\n");
        let values = ["region", "key", "other", "ignored"].map(|name| profiles.selected().get(name));
        assert_eq!(values.each_ref().map(Option::as_deref), [Some("one"), Some("a;b"), Some("two"), None]);
        assert_eq!(
            (profiles.endpoint("sts").as_deref(), profiles.endpoint("s3")),
            (Some("http://sts"), None)
        );
    }
}
