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

/// Whether the value of `--store` has a form that tfbelay accepts. Any other may hold a password.
pub fn is_safe_to_print(text: &str) -> bool {
    text.trim() == "auto" || Address::parse(text.trim()).is_ok()
}

impl Address {
    pub fn resolve(text: &str, settings: &Settings) -> Result<Self, Error> {
        match text.trim() {
            "auto" => Self::beside_state(settings),
            url => Self::parse(url),
        }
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

    /// No backend takes the objects under these prefixes for workspaces.
    fn beside_state(settings: &Settings) -> Result<Self, Error> {
        let text = |name| settings.text(name, &[]).unwrap_or_default();
        let (cloud, bucket, prefix) = match settings.kind.as_str() {
            "s3" => (Cloud::S3, text("bucket"), format!("{}.tfbelay", text("key"))),
            "azurerm" => (Cloud::Azure, text("container_name"), format!("{}.tfbelay", text("key"))),
            "gcs" => (Cloud::Google, text("bucket"), format!("{}/tfbelay", text("prefix").trim_matches('/'))),
            "" => {
                let advice = "Run init first, or give the store's URL";
                return Err(Error::Settings(format!("--store auto has found no backend here. {advice}")));
            }
            kind => {
                return Err(Error::Settings(format!(
                    "--store auto needs an s3, gcs or azurerm backend, and this one is {kind}. Give the store's URL"
                )));
            }
        };
        let prefix = ObjectPath::parse(prefix).map_err(|_| {
            Error::Settings(
                "--store auto cannot make a prefix from the backend's key. Give the store's URL".into(),
            )
        })?;
        Ok(Self::Bucket(BucketAddress { cloud, bucket, prefix, parameters: BTreeMap::new() }))
    }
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
        match Address::resolve(text, settings) {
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
    fn auto_is_beside_the_state() {
        let auto = |kind, config| resolved("auto", &Settings::new(kind, config, []));
        assert_eq!(auto("s3", json!({"bucket": "b", "key": "app/state"})), "s3://b/app/state.tfbelay");
        assert_eq!(auto("gcs", json!({"bucket": "b", "prefix": "app/"})), "gs://b/app/tfbelay");
        assert_eq!(auto("gcs", json!({"bucket": "b", "prefix": null})), "gs://b/tfbelay");
        assert_eq!(auto("azurerm", json!({"container_name": "c", "key": "k"})), "az://c/k.tfbelay");
        assert!(auto("http", json!({})).contains("this one is http"));
        assert!(auto("", json!(null)).contains("Run init first"));
    }
}
