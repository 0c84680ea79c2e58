//! The store signs in and connects as the engine does. For each set-up, a mock must see the same identity
//! in the real engine's requests and in tfbelay's.

use serde_json::json;

use super::*;
use crate::{
    servers::{Response, azurite, moto, tls},
    support::Engine::*,
};

const ROLE: &str = "arn:aws:iam::123456789012:role";

fn signer(request: &Request) -> String {
    let credential = request.header("authorization").and_then(|value| value.split_once("Credential="));
    credential.map_or("nobody", |(_, rest)| rest.split('/').next().unwrap()).to_owned()
}

/// Is STS, a container's credential service, and an empty bucket. The ID of each key that STS gives spells
/// out who asked and for what.
fn mock_aws(request: &Request) -> Response {
    if request.method == "POST" {
        let mut form: BTreeMap<_, _> = url::form_urlencoded::parse(&request.body).into_owned().collect();
        // These are what the engine and tfbelay send when the user has not chosen.
        form.retain(|_, value| !["tfbelay", "900"].contains(&&**value) && !value.starts_with("aws-go-sdk"));
        form.retain(|name, value| name != "RoleSessionName" || value.parse::<u128>().is_err());
        let action = &form["Action"];
        let id =
            format!("{form:?}-by-{}", signer(request)).replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let keys = format!(
            "<AccessKeyId>{id}</AccessKeyId><SecretAccessKey>x</SecretAccessKey><SessionToken>x</SessionToken>\
             <Expiration>2999-01-01T00:00:00Z</Expiration>"
        );
        let result = format!("<{action}Result><Credentials>{keys}</Credentials></{action}Result>");
        Response::new(200, format!("<{action}Response>{result}</{action}Response>"))
    } else if request.path() == "/container" {
        let until = "2999-01-01T00:00:00Z";
        Response::of_json(
            200,
            &json!({"AccessKeyId": "TASK", "SecretAccessKey": "x", "Token": "x", "Expiration": until}),
        )
    } else if request.parameter("list-type").is_some() {
        Response::new(200, "<ListBucketResult></ListBucketResult>")
    } else {
        Response::new(
            404,
            if request.method == "HEAD" { "" } else { "<Error><Code>NoSuchKey</Code></Error>" },
        )
    }
}

/// Every request stays on `front`: it is each endpoint, and the proxy for any other host.
fn project_on(front: &Front, engine: Engine) -> Project {
    let mut project = Project::new(engine);
    for variable in ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "HTTPS_PROXY"] {
        project.set_env(variable, format!("http://{}", front.address()));
    }
    project.set_env("AWS_EC2_METADATA_DISABLED", "true");
    project
}

fn s3_backend(bucket: &str, settings: &str) -> String {
    format!(
        r#"terraform {{
             backend "s3" {{
               bucket                      = "{bucket}"
               key                         = "app"
               region                      = "us-east-1"
               skip_credentials_validation = true
               skip_requesting_account_id  = true
               {settings}
             }}
           }}"#
    )
}

fn on_aws_the_state_and_the_store_have_one_signer(engine: Engine) {
    let front = Front::start(|request| Ok(mock_aws(request)));
    let project = project_on(&front, engine);
    project.write("token", "a-job-token");
    project.write(
        "../home/keys.json",
        json!({"Version": 1, "AccessKeyId": "PROCESS", "SecretAccessKey": "x"}).to_string(),
    );
    let keys = |id: &str| format!("aws_access_key_id={id}\naws_secret_access_key=x");
    let process = "credential_process=cat ~/keys.json | cat";
    let config = format!(
        "[profile process]\n{process}\n\
         [profile on-keys]\nrole_arn={ROLE}/a\nsource_profile=keys\nexternal_id=outer\nduration_seconds=7200\n\
         [profile on-process]\nrole_arn={ROLE}/b\nsource_profile=process\nrole_session_name=chosen\n\
         [profile on-role]\nrole_arn={ROLE}/c\nsource_profile=on-process\n\
         [profile on-variables]\nrole_arn={ROLE}/d\ncredential_source=Environment\n\
         [profile on-token]\nrole_arn={ROLE}/e\nweb_identity_token_file=token\n\
         [profile on-itself]\nrole_arn={ROLE}/f\nsource_profile=on-itself\n{}\n\
         [profile on-keys-with-a-role]\nrole_arn={ROLE}/g\nsource_profile=on-itself\n\
         [profile empty]\nregion=eu-west-1\n",
        keys("ITSELF")
    );
    project.write("../home/.aws/config", config);
    let credentials =
        format!("[default]\n{}\n[keys]\n{}\n[program]\n{process}\n", keys("DEFAULT"), keys("KEYS"));
    project.write("../home/.aws/credentials", credentials);
    project.write("later", format!("[keys]\n{}\n", keys("LATER")));

    let (role, container) = (format!("{ROLE}/web"), format!("http://{}/container", front.address()));
    let in_variables = [("AWS_ACCESS_KEY_ID", "VARIABLES"), ("AWS_SECRET_ACCESS_KEY", "x")];
    let web = [("AWS_ROLE_ARN", &*role), ("AWS_WEB_IDENTITY_TOKEN_FILE", "token")];
    let profile = |name: &str| format!("profile = \"{name}\"");
    let limits = r#"duration = "1h30m", session_name = "chosen", policy_arns = ["arn:aws:iam::aws:policy/a"],
                    policy = "{\"Version\":\"2012-10-17\"}""#;
    let assume_role = format!(
        r#"assume_role = {{ role_arn = "{ROLE}/h", {limits}, external_id = "outer", tags = {{ team = "a" }},
                            transitive_tag_keys = ["team"] {} }}"#,
        if engine == Terraform { r#", source_identity = "someone""# } else { "" }
    );
    let with_token = format!(
        r#"assume_role_with_web_identity = {{ role_arn = "{role}", web_identity_token = "given", {limits} }}"#
    );
    let set_ups: Vec<(String, Vec<(&str, &str)>)> = vec![
        (String::new(), vec![]),
        (String::new(), web.into()),
        (String::new(), [web, in_variables].concat()),
        (String::new(), vec![("AWS_PROFILE", "keys"), in_variables[0], in_variables[1]]),
        (String::new(), vec![("AWS_PROFILE", "on-role")]),
        (profile("process"), [web, in_variables].concat()),
        (profile("program"), vec![]),
        (profile("on-keys"), vec![]),
        (profile("on-variables"), in_variables.into()),
        (profile("on-token"), vec![]),
        (profile("on-itself"), vec![]),
        (profile("on-keys-with-a-role"), vec![]),
        (profile("empty"), vec![("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container)]),
        (profile("keys") + "\nshared_credentials_files = [\"~/.aws/credentials\", \"later\"]", vec![]),
        (format!("access_key = \"BACKEND\"\nsecret_key = \"x\"\n{assume_role}"), in_variables.into()),
        (with_token, in_variables.into()),
    ];

    let mut identities = BTreeSet::new();
    for (settings, variables) in &set_ups {
        project.write("main.tf", s3_backend("bucket", settings));
        let [engines, ours] =
            [project.bare("init -reconfigure"), project.recover("--store auto")].map(|launch| {
                variables
                    .iter()
                    .fold(launch, |launch, (name, value)| launch.env(name, value))
                    .run()
                    .expect_code(0);
                let requests = front.take_requests();
                requests
                    .iter()
                    .filter(|it| it.path().starts_with("/bucket"))
                    .map(signer)
                    .collect::<BTreeSet<_>>()
            });
        assert_eq!((&ours, ours.len()), (&engines, 1), "{settings} {variables:?}");
        identities.extend(ours);
    }
    assert!(identities.len() > 12, "{identities:#?}");
}
crate::cases!(on_aws_the_state_and_the_store_have_one_signer: terraform(Terraform), opentofu(OpenTofu));

/// The host exists nowhere, so only the backend's own proxy leads to it, and only its own bundle vouches for it.
#[test]
fn on_aws_the_store_has_the_backends_proxy_certificates_acl_and_checksum() {
    let (bucket, front) = (
        moto::new_bucket(),
        Front::start(|request| {
            let mut request = request.clone();
            request.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("host"));
            request.send(moto::address())
        }),
    );
    let mut project = Project::new(Terraform);
    project.set_env("AWS_EC2_METADATA_DISABLED", "true");
    project.write("bundle.pem", tls::certificate_pem());
    let settings = format!(
        r#"access_key       = "test"
           secret_key       = "test"
           endpoints        = {{ s3 = "https://s3.blob.azure.test" }}
           use_path_style   = true
           https_proxy      = "http://{}"
           custom_ca_bundle = "bundle.pem"
           acl              = "bucket-owner-full-control""#,
        front.address()
    );
    project.configure(&[&s3_backend(&bucket, &settings), &project.files("f", 1)]);
    project.belay("--store auto", APPLY).run().expect_code(0).expect_not_told("going-on-without-store");

    let mut writes = front.take_requests();
    writes.retain(|request| request.method == "PUT" && request.path().contains("tfbelay"));
    assert!(!writes.is_empty());
    for write in writes {
        assert_eq!(write.header("x-amz-acl"), Some("bucket-owner-full-control"));
        assert!(write.header("x-amz-checksum-sha256").is_some());
    }
}

/// Is a private Azure cloud in front of Azurite, where the identity may list the account's keys and has no
/// role on the blobs.
fn mock_azure(request: &Request) -> std::io::Result<Response> {
    let own_url = format!("https://{}/", request.header("host").unwrap());
    let (path, bearer) = (request.path(), request.header("authorization").unwrap_or_default());
    let answer = if path == "/metadata/endpoints" {
        json!({
            "name": "tests",
            "resourceManager": own_url,
            "microsoftGraphResourceId": own_url,
            "authentication": {"loginEndpoint": own_url, "audiences": [own_url], "tenant": "common", "identityProvider": "AAD"},
            "suffixes": {"storage": "azure.test"},
        })
    } else if path.ends_with("/tenant/oauth2/v2.0/token")
        && request.text().contains("client_secret=open-sesame")
    {
        let token = if request.text().contains("127.0.0.1") { "for-the-manager" } else { "for-blobs" };
        json!({"access_token": token, "expires_in": 3600, "token_type": "Bearer"})
    } else if path.ends_with(&format!(
        "/resourceGroups/group/providers/Microsoft.Storage/storageAccounts/{}/listKeys",
        azurite::ACCOUNT
    )) && bearer == "Bearer for-the-manager"
    {
        json!({"keys": [{"keyName": "key1", "permissions": "Full", "value": azurite::KEY}]})
    } else if path.ends_with(&format!("/storageAccounts/{}", azurite::ACCOUNT)) {
        let blob = format!("https://{}.blob.azure.test/", azurite::ACCOUNT);
        json!({"kind": "StorageV2", "location": "here", "properties": {"primaryEndpoints": {"blob": blob}}})
    } else if bearer.starts_with("SharedKey") && request.parameter("comp").as_deref() != Some("batch") {
        return request.send(azurite::address());
    } else {
        return Ok(Response::new(403, ""));
    };
    Ok(Response::of_json(200, &answer))
}

#[test]
fn on_azure_the_store_looks_the_accounts_key_up_as_the_backend_does() {
    let (container, front) = (azurite::new_container(), Front::start(mock_azure));
    let mut project = Project::new(Terraform);
    project.write("../certificate.pem", tls::certificate_pem());
    project.set_env("SSL_CERT_FILE", project.outside("certificate.pem"));
    project.set_env("HTTPS_PROXY", format!("http://{}", front.address()));
    project.set_env("ARM_CLIENT_SECRET", "open-sesame");
    // The backend does not read this.
    project.set_env("AZURE_STORAGE_KEY", "b3RoZXI=");
    let backend = format!(
        r#"terraform {{
             backend "azurerm" {{
               storage_account_name = "{}"
               container_name       = "{container}"
               key                  = "app"
               metadata_host        = "{}"
               resource_group_name  = "group"
               subscription_id      = "subscription"
               tenant_id            = "tenant"
               client_id            = "client"
               use_cli              = false
             }}
           }}"#,
        azurite::ACCOUNT,
        front.address()
    );
    project.configure(&[&backend, &project.files("f", 1)]);
    let applied = project.belay("--store auto", APPLY).run().expect_code(0);
    applied.expect_not_told("going-on-without-store").expect_not_told("end-not-stored");
    assert!(front.take_requests().iter().any(|it| it.method == "PUT" && it.path().contains("tfbelay")));
    let listing = azurite::call(Request::new("GET", &format!("/{container}?restype=container&comp=list")));
    assert!(!listing.expect_success().text().contains("tfbelay"));
}
