//! `--store auto` on each cloud's emulator, with no setting but the backend's own.

use serde_json::json;

use super::*;
use crate::{backends::sites::Kind, servers::Response, support::Engine::*};

/// The emulators honour conditional writes, or the first apply would be refused.
fn auto_repairs_beside_the_state(kind: Kind, engine: Engine, beside_the_state: &str) {
    let (site, world) = (kind.site("prod"), World::new(engine, 3));
    let lost = site.project(engine);
    let stuck = lost.stuck("last");
    lost.write("main.tf", world.objects_config() + "\n" + &stuck.config_after("local_file.f"));
    let mut job = lost.belay("--store auto --lease 16s", APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    job.kill_everything();
    drop(lost);
    assert!(site.lock().is_some());

    let mut next = Project::new(engine);
    site.configure(&mut next);
    next.bare("workspace select prod").run().expect_code(0);
    next.write("main.tf", world.objects_config());
    let refused = next.belay("--store auto", APPLY).run().expect_code(125).expect_said(LAST).report();
    assert_eq!((site.lock(), &refused["blocked_by"][0]["taken_over"]), (None, &true.into()));

    // Each job of a pipeline has a machine of its own.
    fs::remove_dir_all(next.run_dir()).unwrap();
    let run = refused["blocked_by"][0]["run"].as_str().unwrap();
    next.belay("--store auto", APPLY).env("TFBELAY_DISMISS", run).run().expect_code(0);
    world.assert_each_made_once(&site.state(), &BTreeSet::new());
    assert_eq!(site.lock(), None);
    assert_eq!(
        next.bare("workspace list").run().stdout.split_whitespace().collect::<Vec<_>>(),
        ["default", "*", "prod"]
    );
    for request in
        site.front().take_requests().iter().filter(|it| it.method != "GET" && it.path().contains("tfbelay"))
    {
        assert!(request.path().replace("%3A", ":").contains(beside_the_state), "{request:?}");
    }

    fs::remove_dir_all(next.run_dir()).unwrap();
    next.recover("--store auto").run().expect_code(0).expect_told("nothing-to-recover");
}
crate::cases!(auto_repairs_beside_the_state:
    s3(Kind::S3LockFile, Terraform, "/env:/prod/app.tfbelay/"), azurerm(Kind::Azurerm, OpenTofu, "/appenv:prod.tfbelay/"));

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
    assert!(requests.iter().any(|it| it.parameter("prefix").unwrap().starts_with("app/default.tfbelay/")));
}

#[test]
fn on_gcs_every_object_is_written_and_read_under_the_states_own_key() {
    const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
    let site = Kind::Gcs.site("default");
    let mut project = Project::new(Terraform);
    project.set_env("GOOGLE_ENCRYPTION_KEY", KEY);
    site.configure(&mut project);
    project.write("main.tf", project.files("f", 1));
    let store = Bucket::default().front();
    let url = format!("gs://{}/runs?endpoint=http://{}", bucket::NAME, store.address());
    project.belay(&format!("--store {url}"), APPLY).run().expect_code(0);

    let headers = |request: &Request| {
        ["algorithm", "key", "key-sha256"]
            .map(|it| request.header(&format!("x-goog-encryption-{it}")).map(String::from))
    };
    let of_the_engine = site.front().take_requests().iter().map(headers).find(|it| it[1].is_some()).unwrap();
    let mut requests = store.take_requests();
    requests.retain(|request| matches!(&*request.method, "PUT" | "HEAD"));
    assert!(requests.len() > 3 && requests.iter().all(|it| headers(it) == of_the_engine), "{requests:#?}");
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
