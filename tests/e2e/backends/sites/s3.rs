//! `s3` on moto, locked by a lock file, a DynamoDB table or both.

use serde_json::json;

use super::{Kind, Site, named};
use crate::{
    servers::{Front, Request, moto},
    support::Project,
};

pub struct S3 {
    /// The table has the same name.
    pub bucket: String,
    lock_file: bool,
    dynamodb: bool,
    workspace: String,
    front: Front,
}

impl S3 {
    pub fn new(kind: Kind, workspace: &str) -> Self {
        let bucket = moto::new_bucket();
        let dynamodb = kind != Kind::S3LockFile;
        if dynamodb {
            let table = json!({
                "TableName": bucket,
                "BillingMode": "PAY_PER_REQUEST",
                "KeySchema": [{"AttributeName": "LockID", "KeyType": "HASH"}],
                "AttributeDefinitions": [{"AttributeName": "LockID", "AttributeType": "S"}],
            });
            moto::dynamodb("CreateTable", &table);
        }
        let front = Front::start(|request| request.send(moto::address()));
        Self { bucket, lock_file: kind != Kind::S3DynamoDb, dynamodb, workspace: workspace.into(), front }
    }

    /// Another S3 service, which has a bucket of the same name with nothing in it.
    pub fn namesake(&self) -> (Front, String) {
        let (name, real_name) = (self.bucket.clone(), moto::new_bucket());
        let bucket = real_name.clone();
        let front = Front::start(move |request| {
            Request { target: request.target.replacen(&name, &bucket, 1), ..request.clone() }
                .send(moto::address())
        });
        (front, real_name)
    }

    /// `BUCKET/KEY`.
    pub fn path(&self) -> String {
        match named(&self.workspace) {
            Some(workspace) => format!("{}/env:/{workspace}/app", self.bucket),
            None => format!("{}/app", self.bucket),
        }
    }
}

impl Site for S3 {
    fn set_up(&self, project: &mut Project) -> String {
        project.set_env("AWS_EC2_METADATA_DISABLED", "true");
        project.set_env("AWS_ACCESS_KEY_ID", "test");
        project.set_env("AWS_SECRET_ACCESS_KEY", "test");
        let (bucket, lock_file, url) =
            (&self.bucket, self.lock_file, format!("http://{}", self.front.address()));
        let table = if self.dynamodb { format!(r#"dynamodb_table = "{bucket}""#) } else { String::new() };
        format!(
            r#"backend "s3" {{
                 bucket                      = "{bucket}"
                 key                         = "app"
                 region                      = "us-east-1"
                 endpoints                   = {{ s3 = "{url}", dynamodb = "{url}" }}
                 use_path_style              = true
                 use_lockfile                = {lock_file}
                 skip_credentials_validation = true
                 skip_metadata_api_check     = true
                 skip_requesting_account_id  = true
                 skip_s3_checksum            = true
                 {table}
               }}"#
        )
    }

    fn stored(&self) -> Option<Vec<u8>> {
        Some(moto::s3(Request::new("GET", &format!("/{}", self.path()))).found()?.body)
    }

    fn lock(&self) -> Option<String> {
        let id = |info: &str| {
            serde_json::from_str::<serde_json::Value>(info).unwrap()["ID"].as_str().map(Into::into)
        };
        if let Some(file) = moto::s3(Request::new("GET", &format!("/{}.tflock", self.path()))).found() {
            return id(&file.text());
        }
        if !self.dynamodb {
            return None;
        }
        let key = json!({"TableName": self.bucket, "Key": {"LockID": {"S": self.path()}}});
        id(moto::dynamodb("GetItem", &key)["Item"]["Info"]["S"].as_str()?)
    }

    fn front(&self) -> &Front {
        &self.front
    }

    fn workspace_to_make(&self) -> Option<&str> {
        named(&self.workspace)
    }
}
