//! Which backend a run used: what counts as another one, what does not, and one that tfbelay does not know.

use super::{
    APPLY, Scene,
    sites::{Kind, S3, Site},
};
use crate::{
    servers::{Request, moto},
    support::{Engine::*, *},
};

impl<S: Site + ?Sized> Scene<S> {
    /// Makes two objects, and leaves their state with tfbelay.
    #[track_caller]
    fn apply_into_an_outage(&self) {
        let stuck = self.objects_then_stuck(2, "last");
        let mut job = self.start(self.belay("", APPLY), &stuck);
        self.site.set_outage(true);
        stuck.release();
        job.wait_for_all().expect_code(1);
        self.site.set_outage(false);
    }
}

#[test]
fn rescued_state_is_not_pushed_to_a_bucket_of_the_same_name_at_another_endpoint() {
    let site = Box::new(S3::new(Kind::S3LockFile, "default"));
    let scene = Scene { kind: Kind::S3LockFile, project: site.project(Terraform), site };
    scene.apply_into_an_outage();
    let (other_service, its_bucket) = scene.site.namesake();
    let ours = scene.read("backend.tf");
    let reconfigure = format!("{} -reconfigure", scene.init_args());

    let (here, there) = (scene.site.front().address().to_string(), other_service.address().to_string());
    scene.write(
        "backend.tf",
        ours.replace(&format!(r#"s3 = "http://{here}""#), &format!(r#"s3 = "http://{there}""#)),
    );
    scene.bare(&reconfigure).run().expect_code(0);
    scene.recover("").run().expect_code(123).expect_said("another backend");
    assert_eq!(moto::s3(Request::new("GET", &format!("/{its_bucket}/app"))).status, 404);

    scene.write("backend.tf", ours);
    scene.bare(&reconfigure).run().expect_code(0);
    scene.recover("").run().expect_code(0).report().expect("/state/action", "pushed");
    scene.assert_nothing_lost(&scene.site.state());
}

#[test]
fn a_saved_plan_for_another_endpoint_is_not_checked_against_this_one() {
    let site = Box::new(S3::new(Kind::S3LockFile, "default"));
    let scene = Scene { kind: Kind::S3LockFile, project: site.project(Terraform), site };
    scene.write("main.tf", scene.files("f", 2));
    scene.bare("plan -input=false -out=saved").run().expect_code(0);
    let (other_service, _) = scene.site.namesake();
    let (here, there) = (scene.site.front().address().to_string(), other_service.address().to_string());
    scene.write("backend.tf", scene.read("backend.tf").replace(&here, &there));
    scene.init("-reconfigure");
    other_service.take_requests();

    scene.belay("", "apply -input=false saved").run().expect_code(0);
    scene.assert_nothing_lost(&scene.site.state());
    assert_eq!(other_service.take_requests().len(), 0);
}

#[test]
fn a_password_that_was_rotated_in_the_address_does_not_strand_the_rescue() {
    let mut scene = Scene::new(Kind::GitLab, OpenTofu, "default");
    let address = scene.env("TF_HTTP_ADDRESS").to_str().unwrap().to_owned();
    scene.project.set_env("TF_HTTP_ADDRESS", address.replace("://", "://job:first-token@"));
    scene.apply_into_an_outage();
    scene.assert_no_run_file_has(".json", "first-token");

    scene.project.set_env("TF_HTTP_ADDRESS", address.replace("://", "://job:second-token@"));
    scene.recover("").run().expect_code(0).report().expect("/state/action", "pushed");
    scene.assert_nothing_lost(&scene.site.state());
}

#[test]
fn a_kubeconfig_at_another_path_is_the_same_cluster() {
    let mut scene = Scene::new(Kind::Kubernetes, Terraform, "default");
    let stuck = scene.objects_then_stuck(1, "last");
    scene.start(scene.belay("", APPLY), &stuck).kill_everything();

    std::fs::rename(scene.outside("kubeconfig"), scene.path("moved")).unwrap();
    scene.project.set_env("KUBE_CONFIG_PATH", "moved");
    scene.recover("").dir("..").run().expect_code(123).report().expect("/lock/status", "released");
    assert_eq!(scene.site.lock(), None);
}

#[test]
fn a_key_that_depends_on_the_workspace_opens_the_rescued_state() {
    let site = Kind::Gcs.site("blue");
    let mut project = Project::new(OpenTofu);
    project.set_env("TF_VAR_passphrase", "correct-horse-battery-staple");
    let by_workspace = r#"passphrase = "${var.passphrase}-${terraform.workspace}""#;
    project.write("encryption.tf", blocks::ENCRYPTION.replace("passphrase = var.passphrase", by_workspace));
    project.set_env("TF_WORKSPACE", "blue");
    site.configure(&mut project);
    let scene = Scene { kind: Kind::Gcs, project, site };
    scene.apply_into_an_outage();

    scene.recover("").run().expect_code(0).report().expect("/state/action", "pushed");
    assert_eq!(scene.site.lock(), None);
    assert!(String::from_utf8(scene.site.stored().unwrap()).unwrap().contains("encrypted_data"));
    scene.assert_nothing_lost(&State::parse(&scene.bare("state pull").run().expect_code(0).stdout));
}

/// `inmem` is a real backend that keeps nothing, and is in no table.
#[test]
fn the_report_says_when_the_backend_is_not_a_tested_one() {
    let project = Project::new(Terraform);
    let stuck = project.stuck("last");
    let backend = "terraform {\n backend \"inmem\" {}\n}";
    project.configure(&[backend, &project.files("f", 1), &stuck.config_after("local_file.f")]);
    project.belay("", "plan").run().expect_code(0).expect_silence();

    let mut job = project.belay("--no-journal", APPLY).spawn();
    stuck.wait_until_blocking(&mut job);
    job.kill_everything();
    project.recover("").run().expect_code(123).expect_told("untested-backend");
}
