//! Two Terragrunt units, each with a remote backend of its own, some quick objects and a stuck create.

use std::os::unix::fs::symlink;

use super::{Backend, Job, Project, Report, Stuck, cached};

const NAMES: [&str; 2] = ["network", "storage"];

pub struct Units([(Backend, Stuck); 2]);

impl Units {
    /// Writes the units, and puts the real Terragrunt on the PATH.
    pub fn new(project: &Project) -> Self {
        symlink(cached("tools/terragrunt/bin/terragrunt"), project.outside("bin/terragrunt")).unwrap();
        Self(NAMES.map(|name| {
            let (backend, stuck) = (Backend::start(), project.stuck(&format!("stuck_{name}")));
            let last = stuck.config_after(&format!("local_file.{name}"));
            let blocks = [backend.config(), project.files(name, 10), last];
            project.write(&format!("{name}/main.tf"), blocks.join("\n"));
            project.write(&format!("{name}/terragrunt.hcl"), "");
            (backend, stuck)
        }))
    }

    #[track_caller]
    pub fn wait_until_blocking(&self, job: &mut Job) {
        self.0.iter().for_each(|(_, stuck)| stuck.wait_until_blocking(job));
    }

    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.0.iter().map(|(backend, _)| backend)
    }

    pub fn release(&self) {
        self.0.iter().for_each(|(_, stuck)| stuck.release());
    }

    /// Each unit's objects are in its state, no lock is left, and one report names both stuck creates.
    #[track_caller]
    pub fn assert_came_down_whole(&self, project: &Project, report: &Report) {
        let [lost_to_first, lost_to_second] = self.0.each_ref().map(|(it, _)| project.lost(&it.state()));
        assert_eq!(project.objects().len(), 20);
        assert_eq!(&lost_to_first & &lost_to_second, [].into(), "these exist and are in neither state");
        assert_eq!(self.0.each_ref().map(|(backend, _)| backend.lock()), [None, None]);
        assert_eq!(report.uncertain(), self.0.each_ref().map(|(_, stuck)| stuck.address()).into());
        assert_eq!(report.untracked(), [].into());
    }
}
