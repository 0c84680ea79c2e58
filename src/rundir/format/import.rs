//! Which untracked objects an import would not bring back as they were.
//!
//! Such an import succeeds and leaves a wrong state. A `random_password` is imported by its value, and the
//! engine prints its id as `none`. An access key comes back without its secret.

use super::losses;
use crate::engine::{
    address::{MASK, type_of},
    ledger::Ledger,
    plan::Entry,
};
use serde::{Deserialize, Serialize};

/// Why an untracked object is not imported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
pub enum Hindrance {
    /// Its secret was only in the lost state.
    SecretLost,
    /// It has a generated secret, and nothing shows that an import brings that back.
    SecretUnchecked,
    /// It is a random value, which was only in the lost state.
    ValueLost,
    /// It is a random value that an import would bring back without these settings.
    SettingsLost { attributes: Vec<String> },
    /// It is a random value, and only a plan could show whether an import loses its settings.
    SettingsUnchecked,
    /// The id leads to an object that differs from the configuration in these settings, which no update can change.
    MayBeAnother { attributes: Vec<String> },
    /// Its id or its address was hidden, masked or cut.
    NotPrintedInFull,
    /// The state has another object at its address.
    AddressTaken,
    /// The state still has, at its address, the object that the run destroyed to make room for it.
    AddressHoldsDestroyed,
    /// A later untracked object has the same address.
    AddressShared,
    /// The import was tried, and the engine gave this error.
    Failed { cause: String },
}

/// An object that `recover --import` has left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NotImported {
    pub address: String,
    pub id: Option<String>,
    #[serde(flatten)]
    pub hindrance: Hindrance,
}

/// Types whose secret is given out once, when the object is made.
const SECRET_SHOWN_ONCE: &[&str] = &[
    "aws_grafana_workspace_api_key",
    "aws_grafana_workspace_service_account_token",
    "aws_iam_access_key",
    "aws_iam_service_specific_credential",
    "aws_iam_user_login_profile",
    "aws_iot_certificate",
    "aws_lightsail_key_pair",
    "azuread_application_password",
    "azuread_service_principal_password",
    "cloudflare_api_token",
    "databricks_token",
    "gitlab_deploy_token",
    "gitlab_group_access_token",
    "gitlab_personal_access_token",
    "gitlab_project_access_token",
    "google_service_account_key",
    "google_storage_hmac_key",
    "grafana_service_account_token",
    "random_bytes",
    "random_password",
    "tfe_agent_token",
    "tfe_organization_token",
    "tfe_team_token",
    "tls_private_key",
    "vault_approle_auth_backend_role_secret_id",
    "vault_token",
];

/// Random values that cannot be imported at all.
const VALUE_NOT_IMPORTED: &[&str] = &["random_pet", "random_shuffle"];

/// Random values that mostly have `keepers`, a prefix or a set of characters, which their ids do not hold.
const SETTINGS_NOT_IMPORTED: &[&str] = &["random_id", "random_string"];

/// What can be told with no engine to ask.
pub fn known_hindrance(address: &str, id: Option<&str>) -> Option<Hindrance> {
    let kind = type_of(address);
    if SECRET_SHOWN_ONCE.contains(&&*kind) || id == Some("none") {
        Some(Hindrance::SecretLost)
    } else if VALUE_NOT_IMPORTED.contains(&&*kind) {
        Some(Hindrance::ValueLost)
    } else if !id.is_some_and(losses::is_whole) || address.contains(MASK) {
        Some(Hindrance::NotPrintedInFull)
    } else if SETTINGS_NOT_IMPORTED.contains(&&*kind) {
        Some(Hindrance::SettingsUnchecked)
    } else {
        None
    }
}

/// For an object whose address holds another in the state, which has the id `holder`.
pub fn taken_address(ledger: &Ledger, address: &str, holder: Option<&str>) -> Hindrance {
    let destroyed = ledger.deleted.get(address).and_then(Option::as_deref);
    if destroyed.is_some() && destroyed == holder {
        Hindrance::AddressHoldsDestroyed
    } else {
        Hindrance::AddressTaken
    }
}

/// What a plan that imports the object shows. `secrets` are the sensitive attributes that only the provider
/// sets, and `has_prefix` says whether the configuration sets `prefix`.
pub fn planned_hindrance(entry: &Entry, secrets: &[String], has_prefix: bool) -> Option<Hindrance> {
    // Many providers can read a secret again, such as a storage account's keys. One that came back shows that.
    if !secrets.is_empty() && secrets.iter().all(|name| entry.change.before[name].is_null()) {
        // It may also be null by right, as the secret of a client that has none is.
        return Some(Hindrance::SecretUnchecked);
    }
    if !type_of(&entry.address).starts_with("random_") {
        // Many ids are names, which another region or project can have too. The next apply would destroy that object.
        let attributes = entry.conflicting_attributes();
        return (!attributes.is_empty()).then_some(Hindrance::MayBeAnother { attributes });
    }
    if entry.action() == "replace" {
        return Some(Hindrance::SettingsLost { attributes: entry.attributes() });
    }
    // With `ignore_changes` there is no replacement, and the value would stay wrong.
    has_prefix.then(|| Hindrance::SettingsLost { attributes: vec!["prefix".to_owned()] })
}

#[cfg(test)]
mod tests {
    use super::{Hindrance::*, *};
    use crate::engine::plan::Plan;
    use serde_json::{Value, json};

    #[test]
    fn well_known_types_are_held_back_with_no_engine() {
        let cases = [
            ("module.m[\"a.b\"].random_password.p[0]", Some("none"), Some(SecretLost)),
            ("other_password.p", Some("none"), Some(SecretLost)),
            ("aws_iam_access_key.k", Some("AKIA1"), Some(SecretLost)),
            ("random_bytes.b", None, Some(SecretLost)),
            ("random_pet.p", Some("calm-owl"), Some(ValueLost)),
            ("random_id.i", Some("p-9hUg"), Some(SettingsUnchecked)),
            ("aws_vpc.v", None, Some(NotPrintedInFull)),
            ("aws_vpc.v[\"***\"]", Some("vpc-1"), Some(NotPrintedInFull)),
            ("aws_vpc.random_password", Some("vpc-1"), None),
        ];
        for (address, id, expected) in cases {
            assert_eq!(known_hindrance(address, id), expected, "{address}");
        }
    }

    fn planned(address: &str, actions: &[&str], before: Value, has_prefix: bool) -> Option<Hindrance> {
        let secrets: Vec<String> = before.as_object().unwrap().keys().cloned().collect();
        let change =
            json!({"actions": actions, "before": before, "importing": {}, "replace_paths": [["keepers"]]});
        let plan = json!({"resource_changes": [{"address": address, "mode": "managed", "change": change}]});
        let plan = Plan::parse(plan.to_string().as_bytes()).unwrap();
        planned_hindrance(&plan.entries()[0], &secrets, has_prefix)
    }

    #[test]
    fn a_secret_is_in_doubt_only_if_none_came_back() {
        assert_eq!(planned("x.y", &["no-op"], json!({"a": null, "b": null}), false), Some(SecretUnchecked));
        assert_eq!(planned("x.y", &["no-op"], json!({"a": "key", "b": null}), false), None);
    }

    #[test]
    fn an_object_that_would_be_replaced_for_another_known_value_may_be_someone_elses() {
        let another = Some(MayBeAnother { attributes: vec!["place".to_owned()] });
        for (before, after, expected) in [
            (json!("west"), json!("east"), another.clone()),
            (json!(1), json!(2), another),
            (json!(null), json!("east"), None),
            (json!(""), json!("east"), None),
            (json!("west"), json!(null), None),
        ] {
            let change = json!({
                "actions": ["delete", "create"], "importing": {}, "replace_paths": [["place", 0, "zone"]],
                "before": {"place": [{"zone": before}]}, "after": {"place": [{"zone": after}]},
            });
            let plan = json!({"resource_changes": [{"address": "x.y", "mode": "managed", "change": change}]});
            let plan = Plan::parse(plan.to_string().as_bytes()).unwrap();
            assert_eq!(planned_hindrance(&plan.entries()[0], &[], false), expected, "{before} to {after}");
        }
    }

    #[test]
    fn a_random_value_must_come_back_with_its_settings() {
        let lost = |name: &str| Some(SettingsLost { attributes: vec![name.to_owned()] });
        let replace = &["delete", "create"];
        assert_eq!(planned("random_id.y", replace, json!({}), false), lost("keepers"));
        assert_eq!(planned("random_id.y", &["no-op"], json!({}), true), lost("prefix"));
        assert_eq!(planned("random_id.y", &["no-op"], json!({}), false), None);
        assert_eq!(planned("aws_vpc.y", replace, json!({}), true), None);
    }
}
