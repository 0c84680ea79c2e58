//! Where a store is: the meaning of `--store URL` and of `--store auto`.

use super::{error::Error, settings::Settings};
use object_store::path::Path as ObjectPath;
use std::{collections::BTreeMap, fmt, path::PathBuf};
use url::Url;

const FORMS: &str =
    "Write s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX, file:///DIR or auto";

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Directory(PathBuf),
    Bucket(BucketAddress),
}

#[derive(Clone, Debug, PartialEq)]
pub struct BucketAddress {
    pub cloud: Cloud,
    pub bucket: String,
    pub prefix: ObjectPath,
    /// From the URL's query. These outrank the backend's settings and the environment.
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cloud {
    S3,
    Google,
    Azure,
}

impl Cloud {
    fn scheme(self) -> &'static str {
        match self {
            Self::S3 => "s3",
            Self::Google => "gs",
            Self::Azure => "az",
        }
    }

    fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::S3 => &["endpoint", "region"],
            Self::Google => &["endpoint"],
            Self::Azure => &["account", "endpoint"],
        }
    }
}

impl BucketAddress {
    /// The name by which the cloud's permissions know the bucket. On Azure that is its storage account's.
    pub fn resource_name(&self, settings: &Settings) -> Option<String> {
        if self.cloud != Cloud::Azure {
            return Some(self.bucket.clone());
        }
        let given = self.parameters.get("account").cloned();
        given.or(settings.for_backend("azurerm").text("storage_account_name", &["AZURE_STORAGE_ACCOUNT"]))
    }
}

/// Whether the value of `--store` has a form that tfbelay accepts. Any other may hold a password.
pub fn is_safe_to_print(text: &str) -> bool {
    is_auto(text) || Address::parse(text.trim()).is_ok()
}

/// Whether the value of `--store` leaves the place to tfbelay, which may then find none.
pub fn is_auto(text: &str) -> bool {
    text.trim() == "auto"
}

impl Address {
    pub fn resolve(text: &str, settings: &Settings, workspace: &str) -> Result<Self, Error> {
        if is_auto(text) { Self::beside_state(settings, workspace) } else { Self::parse(text.trim()) }
    }

    /// The one prefix that `auto` once had for all workspaces, if it is not this one. It may still have runs.
    pub fn former_auto(&self, settings: &Settings) -> Option<Self> {
        let Self::Bucket(bucket) = self else { return None };
        let prefix = match bucket.cloud {
            Cloud::S3 | Cloud::Azure => format!("{}.tfbelay", settings.text("key", &[])?),
            Cloud::Google => format!("{}/tfbelay", folder(settings.text("prefix", &[]))),
        };
        let prefix = ObjectPath::parse(prefix).ok().filter(|prefix| *prefix != bucket.prefix)?;
        Some(Self::Bucket(BucketAddress { prefix, ..bucket.clone() }))
    }

    /// No message repeats the URL, in case someone has put a password in it.
    fn parse(text: &str) -> Result<Self, Error> {
        let wrong = |fault: &str| Error::Settings(format!("the URL in --store {fault}. {FORMS}"));
        let url = Url::parse(text).map_err(|error| wrong(&format!("is not valid ({error})")))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(wrong("holds credentials, which must come from where the backend's do"));
        }
        if url.port().is_some() || url.fragment().is_some() {
            return Err(wrong("has a port or a #"));
        }
        let cloud = match url.scheme() {
            "s3" => Cloud::S3,
            "gs" => Cloud::Google,
            "az" => Cloud::Azure,
            // The parser would read file:store as /store.
            "file" if text.contains(":/") && url.query().is_none() => {
                return url.to_file_path().map(Self::Directory).map_err(|()| wrong("has no absolute path"));
            }
            "file" => return Err(wrong("is not a plain absolute path")),
            _ => return Err(wrong("has an unknown scheme")),
        };
        let Some(bucket) = url.host_str() else { return Err(wrong("names no bucket")) };
        let prefix = ObjectPath::from_url_path(url.path()).map_err(|_| wrong("has an unusable prefix"))?;
        let parameters: BTreeMap<String, String> = url.query_pairs().into_owned().collect();
        if parameters.keys().any(|name| !cloud.parameters().contains(&name.as_str())) {
            return Err(wrong(&format!("may have only these parameters: {}", cloud.parameters().join(", "))));
        }
        Ok(Self::Bucket(BucketAddress { cloud, bucket: bucket.to_owned(), prefix, parameters }))
    }

    /// The prefix starts with the name of the workspace's own state, so that a policy which keeps
    /// workspaces apart keeps their runs apart too. No backend takes the objects there for workspaces.
    fn beside_state(settings: &Settings, workspace: &str) -> Result<Self, Error> {
        let text = |name| settings.text(name, &[]).unwrap_or_default();
        let (cloud, bucket, state) = match (settings.kind.as_str(), workspace) {
            ("s3", "default") => (Cloud::S3, text("bucket"), text("key")),
            ("s3", _) => {
                let parent =
                    folder(settings.get::<Option<_>>("workspace_key_prefix").or(Some("env:".into())));
                (Cloud::S3, text("bucket"), format!("{parent}/{workspace}/{}", text("key")))
            }
            ("azurerm", "default") => (Cloud::Azure, text("container_name"), text("key")),
            ("azurerm", _) => {
                (Cloud::Azure, text("container_name"), format!("{}env:{workspace}", text("key")))
            }
            ("gcs", _) => (
                Cloud::Google,
                text("bucket"),
                format!("{}/{workspace}", folder(settings.text("prefix", &[]))),
            ),
            ("", _) => return Err(Error::BackendHasNoBucket("local".to_owned())),
            (kind, _) => return Err(Error::BackendHasNoBucket(kind.to_owned())),
        };
        let prefix = format!("{state}.tfbelay");
        let prefix = ObjectPath::parse(prefix).map_err(|_| {
            Error::Settings(
                "--store auto cannot make a prefix from the backend's key. Give the store's URL".into(),
            )
        })?;
        Ok(Self::Bucket(BucketAddress { cloud, bucket, prefix, parameters: BTreeMap::new() }))
    }
}

fn folder(prefix: Option<String>) -> String {
    prefix.unwrap_or_default().trim_matches('/').to_owned()
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Directory(path) => write!(formatter, "file://{}", path.display()),
            Self::Bucket(BucketAddress { cloud, bucket, prefix, .. }) => {
                let url = format!("{}://{bucket}/{prefix}", cloud.scheme());
                formatter.write_str(url.trim_end_matches('/'))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn resolved(text: &str, settings: &Settings) -> String {
        match Address::resolve(text, settings, "default") {
            Ok(address) => address.to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn urls_as_people_write_them_name_the_same_place() {
        for (text, place) in [
            ("s3://b", "s3://b"),
            ("s3://b/p/q/\n", "s3://b/p/q"),
            ("s3://b/p?region=eu-west-1", "s3://b/p"),
            ("gs://b/a%20b", "gs://b/a b"),
            ("az://c/p?account=a", "az://c/p"),
            ("file:///var/my store", "file:///var/my store"),
        ] {
            assert_eq!(resolved(text, &Settings::default()), place);
        }
    }

    #[test]
    fn a_wrong_url_is_named_and_not_repeated() {
        for (text, fault) in [
            ("/var/hunter2", "is not valid"),
            ("file://hunter2/store", "has no absolute path"),
            ("file:hunter2", "is not a plain absolute path"),
            ("https://b/hunter2", "has an unknown scheme"),
            ("s3:///hunter2", "names no bucket"),
            ("s3://me:hunter2@b/p", "holds credentials"),
            ("s3://b/hunter2//p", "has an unusable prefix"),
            ("az://c/p?sig=hunter2", "only these parameters: account, endpoint"),
        ] {
            let message = resolved(text, &Settings::default());
            assert!(message.contains(fault) && !message.contains("hunter2"), "{text}: {message}");
        }
    }

    #[test]
    fn auto_is_beside_the_workspaces_own_state_and_knows_its_former_place() {
        let s3 = json!({"bucket": "b", "key": "app/state"});
        let s3_with = |prefix| json!({"bucket": "b", "key": "k", "workspace_key_prefix": prefix});
        let azurerm = json!({"container_name": "c", "key": "k"});
        for (kind, config, workspace, place, former) in [
            ("s3", s3.clone(), "default", "s3://b/app/state.tfbelay", None),
            ("s3", s3, "prod", "s3://b/env:/prod/app/state.tfbelay", Some("s3://b/app/state.tfbelay")),
            ("s3", s3_with("teams/a"), "prod", "s3://b/teams/a/prod/k.tfbelay", Some("s3://b/k.tfbelay")),
            ("s3", s3_with(""), "prod", "s3://b/prod/k.tfbelay", Some("s3://b/k.tfbelay")),
            ("azurerm", azurerm.clone(), "default", "az://c/k.tfbelay", None),
            ("azurerm", azurerm, "prod", "az://c/kenv:prod.tfbelay", Some("az://c/k.tfbelay")),
            (
                "gcs",
                json!({"bucket": "b", "prefix": "a/"}),
                "prod",
                "gs://b/a/prod.tfbelay",
                Some("gs://b/a/tfbelay"),
            ),
            ("gcs", json!({"bucket": "b"}), "default", "gs://b/default.tfbelay", Some("gs://b/tfbelay")),
        ] {
            let settings = Settings::for_test(kind, config, &[]);
            let address = Address::resolve("auto", &settings, workspace).unwrap();
            assert_eq!(address.to_string(), place);
            assert_eq!(address.former_auto(&settings).map(|it| it.to_string()).as_deref(), former);
        }
        let on_http = Address::resolve("auto", &Settings::for_test("http", json!({}), &[]), "default");
        assert_eq!(on_http, Err(Error::BackendHasNoBucket("http".into())));
    }
}
