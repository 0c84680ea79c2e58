//! `--store auto` on each cloud's emulator, with no setting but the backend's own.

use serde_json::json;

use super::*;
use crate::{
    backends::sites::Kind,
    servers::{Request, Response, moto},
    support::Engine::*,
};

/// The emulators honour conditional writes, or the first apply would be refused.
fn auto_repairs_beside_the_state(kind: Kind, engine: Engine) {
    let (site, world) = (kind.site("default"), World::new(engine, 3));
    let lost = site.project(engine);
    let stuck = lost.stuck("last");
    lost.write("main.tf", world.objects_config() + "\n" + &stuck.config_after("local_file.f"));
    let mut job = lost.belay("--store auto --lease 8s", APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    job.kill_everything();
    drop(lost);
    assert!(site.lock().is_some());

    let next = site.project(engine);
    next.write("main.tf", world.objects_config());
    next.belay("--store auto", APPLY).run().expect_code(0).expect_said(LAST);
    world.assert_each_made_once(&site.state(), &BTreeSet::new());
    assert_eq!(site.lock(), None);
    assert_eq!(next.bare("workspace list").run().stdout.trim(), "* default");

    next.recover("--store auto --dismiss").run().expect_code(0);
    fs::remove_dir_all(next.run_dir()).unwrap();
    next.recover("--store auto").run().expect_code(0).expect_said("nothing to recover");
}
crate::cases!(auto_repairs_beside_the_state: s3(Kind::S3LockFile, Terraform), azurerm(Kind::Azurerm, OpenTofu));

/// A project that holds only what `init` records of a backend.
fn initialised_with(kind: &str, config: serde_json::Value) -> Project {
    let mut project = Project::new(Terraform);
    project.set_env("AWS_EC2_METADATA_DISABLED", "true");
    project.write(
        ".terraform/terraform.tfstate",
        json!({"backend": {"type": kind, "config": config}}).to_string(),
    );
    project
}

#[track_caller]
fn requests_of_a_look(project: &Project, front: &Front) -> Vec<Request> {
    project.recover("--store auto").run().expect_code(0);
    front.take_requests()
}

fn is_signed_by(request: &Request, key_id: &str) -> bool {
    request.header("authorization").is_some_and(|value| value.contains(&format!("Credential={key_id}")))
}

#[test]
fn s3_credentials_come_from_the_backend_s_profile_and_roles() {
    let (bucket, front) = (moto::new_bucket(), Front::start(|request| request.send(moto::address())));
    let endpoint = format!("http://{}", front.address());
    let project_with = |extra: serde_json::Value| {
        let endpoints = json!({"s3": endpoint, "sts": endpoint});
        let mut config =
            json!({"bucket": bucket, "key": "app", "region": "us-east-1", "endpoints": endpoints});
        config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let mut project = initialised_with("s3", config);
        project.set_env("AWS_ACCESS_KEY_ID", "FROMENVIRONMENT");
        project.set_env("AWS_SECRET_ACCESS_KEY", "test");
        let profile = "[ci]\naws_access_key_id = FROMPROFILE\naws_secret_access_key = test\n";
        project.write("../home/.aws/credentials", profile);
        project
    };
    let role = "arn:aws:iam::123456789012:role/deploy";
    // moto gives temporary keys the prefix that AWS does.
    let temporary = "ASIA";

    let requests = requests_of_a_look(&project_with(json!({})), &front);
    assert!(is_signed_by(&requests[0], "FROMENVIRONMENT"), "{requests:#?}");

    let assuming =
        project_with(json!({"profile": "ci", "assume_role": {"role_arn": role, "external_id": "outer"}}));
    let requests = requests_of_a_look(&assuming, &front);
    assert!(
        is_signed_by(&requests[0], "FROMPROFILE") && is_signed_by(&requests[1], temporary),
        "{requests:#?}"
    );
    assert!((requests[0].text() + &requests[0].target).contains("ExternalId=outer"));

    let web =
        json!({"assume_role_with_web_identity": {"role_arn": role, "web_identity_token": "a-job-token"}});
    let requests = requests_of_a_look(&project_with(web), &front);
    assert!((requests[0].text() + &requests[0].target).contains("WebIdentityToken=a-job-token"));
    assert!(is_signed_by(&requests[1], temporary), "{requests:#?}");
}

#[test]
fn google_credentials_come_from_an_external_account() {
    let bucket = Bucket::default().front();
    let exchange = Front::start(|request| {
        assert!(request.text().contains("a-job-token"));
        Ok(Response::of_json(200, &json!({"access_token": "exchanged", "expires_in": 3600})))
    });
    let endpoint = format!("http://{}/storage/v1/", bucket.address());
    let config = json!({"bucket": bucket::NAME, "prefix": "app", "storage_custom_endpoint": endpoint});
    let mut project = initialised_with("gcs", config);
    project.write("token", "a-job-token");
    let account = json!({
        "type": "external_account",
        "audience": "pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("http://{}/token", exchange.address()),
        "credential_source": {"file": project.path("token"), "format": {"type": "text"}},
    });
    project.set_env("GOOGLE_CREDENTIALS", account.to_string());

    let requests = requests_of_a_look(&project, &bucket);
    assert_eq!(requests[0].header("authorization"), Some("Bearer exchanged"));
    assert!(requests[0].parameter("prefix").unwrap().starts_with("app/tfbelay/"));
}

#[test]
fn azure_credentials_come_from_github_s_identity_token() {
    let front = Front::start(|request| {
        Ok(match request.path() {
            "/identity" => Response::of_json(200, &json!({"value": "a-job-token"})),
            "/tenant/oauth2/v2.0/token" if request.text().contains("a-job-token") => Response::of_json(
                200,
                &json!({"access_token": "exchanged", "expires_in": 3600, "token_type": "Bearer"}),
            ),
            _ => Response::new(200, "<EnumerationResults><Blobs></Blobs></EnumerationResults>"),
        })
    });
    let url = format!("http://{}", front.address());
    let config =
        json!({"storage_account_name": "a", "use_oidc": true, "tenant_id": "tenant", "client_id": "client"});
    let mut project = initialised_with("azurerm", config);
    project.set_env("AZURE_AUTHORITY_HOST", &url);
    project.set_env("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{url}/identity"));
    project.set_env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "test");

    project.recover(&format!("--store az://container?endpoint={url}")).run().expect_code(0);
    assert_eq!(front.take_requests().last().unwrap().header("authorization"), Some("Bearer exchanged"));
}
