//! A DNS server that is slow to show a new record, with the real `dns` provider.

use super::{attempts, said};
use crate::support::{Engine::*, *};

const ADDRESS: &str = "dns_a_record_set.www";

fn project(engine: Engine, server: &LateDns) -> Project {
    let project = Project::new(engine);
    let record = r#"resource "dns_a_record_set" "www" {
                      zone      = "example.test."
                      name      = "www"
                      addresses = ["192.0.2.1"]
                    }"#;
    project.configure(&[&server.config(), record]);
    project
}

fn it_fails_unless_asked_for(options: &str) {
    let server = LateDns::start(1);
    let project = project(Terraform, &server);

    let finished = project.belay(options, "apply -auto-approve").run().expect_code(1);

    assert_eq!((server.updates(), server.records()), (1, 1));
    assert_eq!(project.state("terraform.tfstate").addresses(), [].into());
    let report = finished.expect_text("inconsistent result").report();
    assert!(
        (&report.uncertain() | &report.untracked()).contains(ADDRESS),
        "the record is not named: {report}"
    );
}
crate::cases!(it_fails_unless_asked_for: by_default(""), with_retries_alone("--retries 2 --retry-delay 50ms"));

fn it_passes_with_retry_on_consistency(engine: Engine) {
    let server = LateDns::start(2);
    let project = project(engine, &server);

    let options = "--retries 2 --retry-on consistency --retry-delay 50ms";
    let finished = project.belay(options, "apply -auto-approve").run().expect_code(0);

    assert_eq!((attempts(&finished), server.records()), (3, 1));
    assert_eq!(project.state("terraform.tfstate").addresses(), [ADDRESS.into()].into());
    assert!(said(&finished).contains("exist"), "no warning that the record may exist already\n{finished}");
    project.bare("plan -detailed-exitcode").run().expect_code(0);
}
crate::cases!(it_passes_with_retry_on_consistency: terraform(Terraform), opentofu(OpenTofu));
