//! The real AWS provider, on moto. These are the kinds of object that an import by id gets wrong.

use std::fs;

use super::planned_in;
use crate::{
    servers::{moto, unique_name},
    support::{Engine, Project, cached},
};

const CONFIGURATION: &str = r#"
    provider "aws" { region = "us-east-1" }
    provider "aws" {
      alias  = "second"
      region = "eu-west-1"
    }
    resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
    resource "aws_subnet" "main" {
      vpc_id     = aws_vpc.main.id
      cidr_block = "10.0.1.0/24"
    }
    resource "aws_internet_gateway" "main" { vpc_id = aws_vpc.main.id }
    resource "aws_route_table" "main" { vpc_id = aws_vpc.main.id }
    resource "aws_route" "out" {
      route_table_id         = aws_route_table.main.id
      destination_cidr_block = "0.0.0.0/0"
      gateway_id             = aws_internet_gateway.main.id
    }
    resource "aws_route_table_association" "main" {
      subnet_id      = aws_subnet.main.id
      route_table_id = aws_route_table.main.id
    }
    resource "aws_security_group" "main" { vpc_id = aws_vpc.main.id }
    resource "aws_security_group_rule" "https" {
      security_group_id = aws_security_group.main.id
      type              = "ingress"
      protocol          = "tcp"
      from_port         = 443
      to_port           = 443
      cidr_blocks       = ["10.0.0.0/8"]
    }
    resource "aws_iam_user" "deploy" { name = "NAME" }
    resource "aws_iam_access_key" "deploy" { user = aws_iam_user.deploy.name }
    resource "aws_vpc" "second" {
      provider   = aws.second
      cidr_block = "10.1.0.0/16"
    }
    variable "secret" { ephemeral = true }
    resource "aws_ssm_parameter" "write_only" {
      name             = "NAME"
      description      = "this much is public"
      type             = "String"
      value_wo         = var.secret
      value_wo_version = 1
    }
    resource "tls_private_key" "key" { algorithm = "ED25519" }
    resource "local_file" "secrets" {
      filename   = "../secrets"
      content    = "${aws_iam_access_key.deploy.secret} ${tls_private_key.key.private_key_pem}"
      depends_on = [aws_route.out, aws_route_table_association.main, aws_security_group_rule.https, aws_vpc.second,
                    aws_ssm_parameter.write_only]
    }"#;

const WRITE_ONLY: &str = "only-the-provider-may-see-this";

fn use_moto(project: &mut Project) {
    project.set_env("AWS_ENDPOINT_URL", format!("http://{}", moto::address()));
    project.set_env("AWS_EC2_METADATA_DISABLED", "true");
    project.set_env("AWS_ACCESS_KEY_ID", "test");
    project.set_env("AWS_SECRET_ACCESS_KEY", "test");
}

fn init_with_aws(project: &Project) {
    let large = cached("tools/large-providers/plugins");
    let large = shell_words::quote(large.to_str().unwrap());
    project.bare(&format!("{} -plugin-dir={large}", project.init_args())).run().expect_code(0);
}

/// Each start of this provider takes seconds, so one test has both stories.
#[test]
fn a_stack_in_two_regions_comes_back_whole_after_a_total_kill_and_a_write_only_value_is_in_no_file() {
    let mut project = Project::new(Engine::Terraform).without_blocking_on_loss();
    project.use_providers_logs();
    project.set_env("TF_VAR_secret", WRITE_ONLY);
    use_moto(&mut project);
    let (backend, stuck) = (crate::support::Backend::start(), project.stuck("stuck"));
    let configuration = CONFIGURATION.replace("NAME", &unique_name());
    project.write(
        "main.tf",
        [configuration, stuck.config_after("local_file.secrets"), backend.config()].join("\n"),
    );
    init_with_aws(&project);

    let mut job = project.belay("--journal", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    assert_eq!(project.run_files_with("journal", "this much is public"), 1);
    project.assert_no_run_file_has("", WRITE_ONLY);
    job.kill_everything().expect_no_text(WRITE_ONLY);
    project.remove_provider_checksums();
    assert_eq!(backend.raw_state(), None);

    let report = project.recover("").run().expect_no_text(WRITE_ONLY).report();
    assert_eq!((report.untracked(), report.uncertain()), ([].into(), [stuck.address()].into()));
    let rebuilt = backend.state();
    let instances = rebuilt.instances();
    let secret = |address: &str, name: &str| instances[address]["attributes"][name].as_str().unwrap();
    let secrets =
        [secret("aws_iam_access_key.deploy", "secret"), secret("tls_private_key.key", "private_key_pem")];
    assert_eq!(fs::read_to_string(project.outside("secrets")).unwrap(), secrets.join(" "));

    stuck.release();
    let planned = planned_in(&project.bare("apply -auto-approve -json").run().expect_code(0).stdout);
    assert_eq!(Vec::from_iter(planned.into_keys()), [stuck.address()]);
    // The engine has now refreshed each object and written it in its own way.
    let saved = backend.state();
    let sorted = |list: &serde_json::Value| {
        list.as_array()
            .into_iter()
            .flatten()
            .map(ToString::to_string)
            .collect::<std::collections::BTreeSet<_>>()
    };
    for (address, theirs) in saved.instances().into_iter().filter(|(address, _)| *address != stuck.address())
    {
        for field in ["schema_version", "identity", "private"] {
            assert_eq!(instances[&address][field], theirs[field], "{field} of {address}");
        }
        for field in ["dependencies", "sensitive_attributes"] {
            assert_eq!(sorted(&instances[&address][field]), sorted(&theirs[field]), "{field} of {address}");
        }
    }
    let resources = rebuilt.0["resources"].as_array().unwrap();
    let second = resources.iter().find(|resource| resource["name"] == "second").unwrap();
    assert_eq!(second["provider"], r#"provider["registry.terraform.io/hashicorp/aws"].second"#);
}

/// With no journal, the log group's name is all that is known of it. Someone else has that name in the default region.
#[test]
fn an_import_by_name_takes_the_object_in_the_resources_own_region() {
    let mut project = Project::new(Engine::OpenTofu);
    use_moto(&mut project);
    let (name, stuck) = (unique_name(), project.stuck("stuck"));
    let groups = format!(
        r#"provider "aws" {{ region = "us-east-1" }}
           resource "aws_cloudwatch_log_group" "by_region" {{
             for_each = toset(["us-east-1", "eu-west-1"])
             name     = "{name}"
             region   = each.key
           }}"#
    );
    project.write("main.tf", [groups, stuck.config_after("aws_cloudwatch_log_group.by_region")].join("\n"));
    init_with_aws(&project);
    let mut job = project.belay("--no-journal", "apply -auto-approve").spawn();
    stuck.wait_until_blocking(&mut job);
    job.kill_everything();
    project.remove_provider_checksums();

    let report = project.recover("--import").run().report();

    assert!(report.untracked().is_empty(), "{report}");
    let state = project.state("terraform.tfstate");
    for region in ["us-east-1", "eu-west-1"] {
        let group = state.instances()[&format!("aws_cloudwatch_log_group.by_region[\"{region}\"]")];
        assert!(group["attributes"]["arn"].as_str().unwrap().contains(region), "{group}");
    }
}
