//! The post step renews the job's identity tokens, which a repair trades for cloud credentials again.

use std::{sync::Arc, thread};

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::json;
use tiny_http::{Response, Server};

use super::runner::Runner;
use crate::support::*;

const RUN: &str = "77";

fn token(run: &str, audience: &str) -> String {
    let claims = json!({"run_id": run, "aud": audience}).to_string();
    format!("header.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims))
}

/// Stands for GitHub's token service. Its token for an audience is `fresh-AUDIENCE`.
struct TokenService(Arc<Server>);

impl TokenService {
    fn start(project: &mut Project) -> Self {
        let server = Arc::new(Server::http("127.0.0.1:0").unwrap());
        project.set_env("GITHUB_RUN_ID", RUN);
        project.set_env("ACTIONS_ID_TOKEN_REQUEST_URL", format!("http://{}/?v=2", server.server_addr()));
        project.set_env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "pass");
        let service = Self(server.clone());
        thread::spawn(move || {
            for request in server.incoming_requests() {
                let is_known = request.headers().iter().any(|header| header.value == "Bearer pass");
                let audience = request.url().strip_prefix("/?v=2&audience=").filter(|_| is_known);
                let answer = audience.map(|audience| json!({"value": format!("fresh-{audience}")}));
                let _ = match answer {
                    Some(answer) => request.respond(Response::from_string(answer.to_string())),
                    None => request.respond(Response::empty(403)),
                };
            }
        });
        service
    }
}

impl Drop for TokenService {
    fn drop(&mut self) {
        self.0.unblock();
    }
}

/// The action's `binary` notes the tokens that it is given, and then becomes tfbelay.
fn job_with_tokens() -> (Project, TokenService) {
    let mut project = Project::new(Engine::Terraform);
    project.start_job();
    let service = TokenService::start(&mut project);
    project.write("aws", token(RUN, "aws"));
    project.write("pod", token("of-another-issuer", "azure"));
    project.set_env("AWS_WEB_IDENTITY_TOKEN_FILE", project.path("aws"));
    project.set_env("AZURE_FEDERATED_TOKEN_FILE", project.path("pod"));
    project.set_env("ARM_OIDC_TOKEN", token(RUN, "azure"));
    let note = r#"printf '%s\n' "$(cat aws)" "$ARM_OIDC_TOKEN" "$(cat pod)" >given"#;
    project.write_executable("noting", &format!("#!/bin/sh\n{note}\nexec '{TFBELAY}' \"$@\"\n"));
    project.uses(&[("binary", "noting")]).expect_code(0);
    (project, service)
}

#[test]
fn recover_gets_new_tokens_in_the_place_of_this_runs_and_keeps_any_other() {
    let (project, _service) = job_with_tokens();

    let post = project.post().run().expect_code(0);

    let pod = token("of-another-issuer", "azure");
    assert_eq!(project.read("given"), format!("fresh-aws\nfresh-azure\n{pod}\n"));
    let output = post.output();
    let shown: Vec<_> = output.lines().filter(|line| line.contains("fresh-")).collect();
    assert_eq!(shown, ["::add-mask::fresh-azure", "::add-mask::fresh-aws"]);
}

#[test]
fn if_no_new_token_can_be_had_recover_runs_with_the_old_one() {
    let (project, _service) = job_with_tokens();
    project.write("given", "");

    let post = project.post().env("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "wrong").run().expect_code(0);

    post.expect_text("::warning ").expect_text("HTTP 403");
    assert!(project.read("given").starts_with(&token(RUN, "aws")));
}
