//! Reads state files and tfbelay's JSON reports, without the product's own code.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Deref,
    path::Path,
    sync::LazyLock,
};

use serde_json::Value;

use super::Project;

static PRODUCT_SOURCE: LazyLock<String> = LazyLock::new(|| {
    let files = Project::files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    files.values().map(|bytes| String::from_utf8_lossy(bytes)).collect()
});

/// The items of a list. A missing list has none.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        _ => panic!("not a list: {value}"),
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).into()
}

/// A state of format version 4. The default is "no state yet".
#[derive(Debug, Default, PartialEq)]
pub struct State(pub Value);

impl State {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        let state: Value = serde_json::from_str(json).expect("the state is not JSON");
        assert_eq!(state["version"], 4, "not a state: {json}");
        Self(state)
    }

    pub fn serial(&self) -> u64 {
        self.0["serial"].as_u64().unwrap()
    }

    /// Each managed instance, by its address. A deposed one is under `ADDRESS (deposed KEY)`.
    pub fn instances(&self) -> BTreeMap<String, &Value> {
        let mut instances = BTreeMap::new();
        for resource in items(&self.0["resources"]).iter().filter(|resource| resource["mode"] == "managed") {
            let module = resource["module"].as_str().map(|module| format!("{module}.")).unwrap_or_default();
            let block = format!("{module}{}.{}", text(&resource["type"]), text(&resource["name"]));
            for instance in items(&resource["instances"]) {
                let key = instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
                let deposed = instance.get("deposed").map(|key| format!(" (deposed {})", text(key)));
                let address = format!("{block}{key}{}", deposed.unwrap_or_default());
                assert!(!instances.contains_key(&address), "{address} is in the state twice");
                instances.insert(address, instance);
            }
        }
        instances
    }

    /// The id of each of [`Self::instances`], which must all have one.
    pub fn ids(&self) -> BTreeMap<String, String> {
        let instances = self.instances().into_iter();
        instances.map(|(address, instance)| (address, text(&instance["attributes"]["id"]))).collect()
    }

    pub fn addresses(&self) -> BTreeSet<String> {
        self.instances().into_keys().collect()
    }
}

/// Indexes like JSON: `report["lock"]["status"]`.
pub struct Report(Value);

impl Report {
    #[track_caller]
    pub fn parse(json: &str) -> Self {
        let report: Value = serde_json::from_str(json).expect("the report is not JSON");
        assert_eq!(report["version"], 1, "{json}");
        assert!(report["untracked"].is_array() && report["uncertain"].is_array(), "{json}");
        Self(report)
    }

    /// The field at a JSON pointer, such as `/state/action`, has this value.
    #[track_caller]
    pub fn expect(self, pointer: &str, value: impl Into<Value>) -> Self {
        assert_eq!(self.pointer(pointer), Some(&value.into()), "{pointer} of {self}");
        self
    }

    /// Whether `codes` or `notices` has it. A code that the product does not have fails the test, since a
    /// check for its absence could never fail.
    #[track_caller]
    pub fn has_code(&self, code: &str) -> bool {
        assert!(PRODUCT_SOURCE.contains(&format!("\"{code}\"")), "tfbelay has no code {code:?}");
        items(&self["codes"]).iter().chain(items(&self["notices"])).any(|listed| listed == code)
    }

    /// The id of each untracked object, by its address; empty where the engine printed none.
    pub fn untracked_ids(&self) -> BTreeMap<String, String> {
        let id = |object: &Value| if object["id"].is_null() { String::new() } else { text(&object["id"]) };
        items(&self["untracked"]).iter().map(|object| (text(&object["address"]), id(object))).collect()
    }

    pub fn step_codes(&self) -> Vec<String> {
        items(&self["steps"]).iter().map(|step| text(&step["code"])).collect()
    }

    pub fn untracked(&self) -> BTreeSet<String> {
        self.untracked_ids().into_keys().collect()
    }

    pub fn uncertain(&self) -> BTreeSet<String> {
        items(&self["uncertain"]).iter().map(|object| text(&object["address"])).collect()
    }
}

impl Deref for Report {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}
