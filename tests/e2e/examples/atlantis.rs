//! Atlantis: a server that finds `terraformVERSION` on its PATH, calls it with no shell, and never signals it.

use std::{fs, os::unix::fs::symlink};

use super::{
    path,
    site::{LEASE, Site},
    text,
};
use crate::support::*;

/// The name under which Atlantis looks for the version that a project pins.
const ENGINE: &str = "terraform1.15.5";

/// Follows the example's Dockerfile, with directories of the sandbox in the place of the image's.
fn server() -> Site {
    let mut site = Site::remote();
    let store = site.store_url();
    let project = &mut site.project;
    let (engines, links) = (project.outside("engines"), project.outside("links"));
    fs::create_dir(&engines).unwrap();
    symlink(project.engine.path(), engines.join(ENGINE)).unwrap();
    project.prepend_path(&engines);

    let dockerfile = text("atlantis/Dockerfile")
        .replace("link-engines.sh /usr", &format!("'{}' /usr", path("atlantis/link-engines.sh").display()))
        .replace("/usr/local/bin", engines.to_str().unwrap())
        .replace("/opt/tfbelay/links", links.to_str().unwrap())
        .replace("$PATH", project.env("PATH").to_str().unwrap())
        .replace("STORE=auto", &format!("STORE={store}"));
    for line in dockerfile.lines() {
        if let Some(script) = line.strip_prefix("RUN ") {
            project.shell(script).run().expect_code(0);
        } else if let Some(variable) = line.strip_prefix("ENV ") {
            let (name, value) = variable.split_once('=').unwrap();
            project.set_env(name, value);
        }
    }
    project.set_env("TF_IN_AUTOMATION", "true");
    project.set_env("TFBELAY_LEASE", LEASE);
    site
}

fn engine(site: &Site, arguments: &str) -> Launch {
    site.project.command(&format!("{ENGINE} {arguments}")).merged()
}

/// The calls of Atlantis's own `init` and `plan` steps. It reads the first and the third with stderr mixed in.
fn plan(site: &Site) -> Finished {
    let version = engine(site, "version").run().expect_code(0);
    assert!(version.stdout.starts_with("Terraform v1.15.5\n"), "{version}");
    engine(site, "init -input=false").run().expect_code(0);
    assert_eq!(engine(site, "workspace show").run().expect_code(0).stdout, "default\n");
    engine(site, "plan -input=false -refresh -out default.tfplan").run().expect_code(0)
}

#[test]
fn the_next_plan_repairs_an_apply_whose_container_was_killed() {
    let site = server();
    let apply = || engine(&site, "apply -input=false default.tfplan");
    plan(&site);
    let mut job = site.run_until_hanging([apply()]).unwrap();
    site.backend.wait_for_known_lock(&site.project, &mut job);

    job.kill_everything();
    assert!(site.backend.lock().is_some() && site.project.lost(&site.backend.state()).len() == 20);
    let run = site.id_of_apply();
    // The new container has the checkout, which is on a volume, and no run directory.
    fs::remove_dir_all(site.project.run_dir()).unwrap();
    site.stuck.release();

    plan(&site).expect_text("1 to add");
    apply().run().expect_code(125);
    apply().env("TFBELAY_DISMISS", run).run().expect_code(0);
    site.assert_deployed();
}
