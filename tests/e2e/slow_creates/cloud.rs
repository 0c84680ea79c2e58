//! An AWS account in moto, behind a front that makes creates slow. moto itself finishes each at once.

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc, Condvar, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
};

use regex_lite::Regex;
use serde_json::json;

use crate::servers::{Front, Request, Response, moto};

/// moto gives every database this id, and AWS gives each its own.
const MOTO_DATABASE_ID: &str = "db-M5ENSHXFPU6XHZ4G4ZEI5QIO2U";

/// What a reply says of a finished object, and what it says while the object is being made.
const STATUSES: [(&str, &str); 4] = [
    ("<DBInstanceStatus>available", "<DBInstanceStatus>creating"),
    (r#""TableStatus": "ACTIVE""#, r#""TableStatus": "CREATING""#),
    ("<state>available", "<state>pending"),
    ("<name>running", "<name>pending"),
];

pub struct Cloud {
    pub front: Front,
    account: Arc<Account>,
}

struct Account {
    id: String,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The operation of each request through the front that changed something.
    changes: Vec<String>,
    /// The replies to changes wait until there have been this many.
    cut_after: Option<usize>,
    /// No request is answered.
    is_silent: bool,
    is_still_creating: bool,
    /// By the database's name.
    database_ids: BTreeMap<String, String>,
    databases_made: usize,
}

impl Cloud {
    pub fn new() -> Self {
        static ACCOUNTS: AtomicU64 = AtomicU64::new(200_000_000_000);
        let id = ACCOUNTS.fetch_add(1, Ordering::Relaxed).to_string();
        let account = Arc::new(Account { id, state: Mutex::default(), changed: Condvar::new() });
        let served = account.clone();
        Self { front: Front::start(move |request| served.answer_the_provider(request)), account }
    }

    /// Makes a VPC with two subnets and a security group, and returns the variables of `base.tf`.
    pub fn network(&self) -> String {
        let made =
            |parameters: &str, field: &str| between_tags(&self.call("ec2", parameters), field).unwrap();
        let vpc = made("Action=CreateVpc&CidrBlock=10.0.0.0/16", "vpcId");
        let subnets = [(0, 'a'), (1, 'b')].map(|(number, zone)| {
            let place = format!("VpcId={vpc}&CidrBlock=10.0.{number}.0/24&AvailabilityZone=us-east-1{zone}");
            made(&format!("Action=CreateSubnet&{place}"), "subnetId")
        });
        let group = made(
            &format!("Action=CreateSecurityGroup&GroupName=base&GroupDescription=base&VpcId={vpc}"),
            "groupId",
        );
        json!({"vpc": vpc, "group": group, "subnets": subnets}).to_string()
    }

    /// Makes what the examples of cluster members need.
    pub fn add_clusters(&self) {
        let login = "MasterUsername=user&MasterUserPassword=password1234";
        self.call(
            "rds",
            &format!("Action=CreateDBCluster&DBClusterIdentifier=base&Engine=aurora-postgresql&{login}"),
        );
        let cluster = json!({"name": "base", "roleArn": "arn:aws:iam::123456789012:role/base", "resourcesVpcConfig": {}});
        let request = Request::new("POST", "/clusters").with_header("Content-Type", "application/json");
        self.account
            .forward(&moto::signed(request.with_body(cluster.to_string()), "eks"))
            .unwrap()
            .expect_success();
        // AWS makes a replication group's first member with it, and moto does not.
        let member = "CacheClusterId=replicas-001&Engine=redis&CacheNodeType=cache.t3.micro&NumCacheNodes=1&EngineVersion=7.1.0";
        self.call("elasticache", &format!("Action=CreateCacheCluster&{member}"));
    }

    /// A request of someone else's, which never waits and does not count as a change.
    #[track_caller]
    pub fn call(&self, service: &str, parameters: &str) -> String {
        let request =
            Request::new("POST", "/").with_header("Content-Type", "application/x-www-form-urlencoded");
        let request = moto::signed(request.with_body(parameters), service);
        self.account.forward(&request).unwrap().expect_success().text()
    }

    /// The cloud makes this many objects, answers those requests together, and then answers nothing. So every
    /// create is in the middle of its wait, whatever its type.
    pub fn fall_silent_after(&self, creates: usize) {
        let mut state = self.account.state();
        state.cut_after = Some(state.changes.len() + creates);
    }

    /// Time passes, and the cloud answers again.
    pub fn answer_again(&self, is_still_creating: bool) {
        let mut state = self.account.state();
        (state.cut_after, state.is_silent, state.is_still_creating) = (None, false, is_still_creating);
        self.account.changed.notify_all();
    }

    /// Sorted.
    pub fn changes(&self) -> Vec<String> {
        let mut changes = self.account.state().changes.clone();
        changes.sort();
        changes
    }

    pub fn database_id(&self, name: &str) -> String {
        self.account.state().database_ids[name].clone()
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        self.answer_again(false);
    }
}

impl Account {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn answer_the_provider(&self, request: &Request) -> io::Result<Response> {
        if self.state().is_silent {
            drop(self.changed.wait_while(self.state(), |state| state.is_silent).unwrap());
            // The provider that asked has been stopped meanwhile.
            return Err(io::ErrorKind::TimedOut.into());
        }
        // moto lacks this operation of MSK.
        if request.path().ends_with("/bootstrap-brokers") {
            return Ok(Response::of_json(200, &json!({})));
        }
        let response = self.forward(request)?;
        let operation = operation_of(request);
        let only_reads = ["Describe", "Get", "List", "GET"].iter().any(|verb| operation.starts_with(verb));
        if !only_reads && response.status < 300 {
            let mut state = self.state();
            state.changes.push(operation);
            state.is_silent |= state.cut_after == Some(state.changes.len());
            self.changed.notify_all();
            drop(
                self.changed
                    .wait_while(state, |state| state.cut_after.is_some() && !state.is_silent)
                    .unwrap(),
            );
        }
        Ok(response)
    }

    fn forward(&self, request: &Request) -> io::Result<Response> {
        let mut request = request.clone().with_header("x-moto-account-id", &self.id);
        if request.text().contains("dbi-resource-id") {
            let mut body = request.text().replace("dbi-resource-id", "db-instance-id");
            for (name, id) in &self.state().database_ids {
                body = body.replace(id, name);
            }
            request = request.with_body(body);
        }
        let mut response = request.send(moto::address())?;
        // MSK's clusters never become active in moto.
        let mut text = response.text().replace(r#""state": "CREATING""#, r#""state": "ACTIVE""#);
        let mut state = self.state();
        if let Some(name) = between_tags(&text, "DBInstanceIdentifier") {
            if operation_of(&request) == "CreateDBInstance" {
                state.databases_made += 1;
                let id = format!("db-{:026}", state.databases_made);
                state.database_ids.insert(name.clone(), id);
            }
            if let Some(id) = state.database_ids.get(&name) {
                text = text.replace(MOTO_DATABASE_ID, id);
            }
        }
        if state.is_still_creating {
            for (finished, being_made) in STATUSES {
                text = text.replace(finished, being_made);
            }
            text = Regex::new("<Endpoint>.*?</Endpoint>").unwrap().replace(&text, "").into_owned();
        }
        response
            .headers
            .retain(|(name, _)| !["content-length", "x-amz-crc32"].contains(&&*name.to_lowercase()));
        response.body = text.into();
        Ok(response)
    }
}

/// Such as `CreateTable`, or `POST /clusters` for a service that names no operation.
pub fn operation_of(request: &Request) -> String {
    if let Some(target) = request.header("x-amz-target") {
        return target.rsplit('.').next().unwrap().to_owned();
    }
    let action = url::form_urlencoded::parse(&request.body).find(|(name, _)| name == "Action");
    match action {
        Some((_, action)) => action.into_owned(),
        None => format!("{} {}", request.method, request.path()),
    }
}

fn between_tags(xml: &str, tag: &str) -> Option<String> {
    Some(xml.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0.to_owned())
}
