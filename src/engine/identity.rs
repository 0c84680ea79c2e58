//! Which engine a program is. Its name does not tell: `terraform` may be a link to OpenTofu, or a version manager.

use super::{
    client::{CallLimits, EngineClient},
    failure::Failure,
};
use crate::sys::flag::Flag;
use parking_lot::Mutex;
use std::{collections::BTreeMap, path::PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    pub is_opentofu: bool,
    /// Such as `1.5.7` or `1.16.0-beta1`.
    pub version: String,
}

/// The answers so far, by the program and its directory. A version manager chooses the engine by the directory.
static ANSWERS: Mutex<BTreeMap<(PathBuf, PathBuf), Engine>> = Mutex::new(BTreeMap::new());

impl Engine {
    /// Reads the output of `version`. A version manager may print lines before the engine's own.
    fn from_answer(answer: &str) -> Option<Self> {
        answer.lines().find_map(|line| {
            let (name, rest) = line.split_once(" v")?;
            let version = rest.split_whitespace().next()?.to_owned();
            matches!(name, "Terraform" | "OpenTofu")
                .then(|| Self { is_opentofu: name == "OpenTofu", version })
        })
    }

    /// The major and the minor number.
    pub fn release(&self) -> Option<(u32, u32)> {
        let mut numbers = self.version.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

impl EngineClient {
    /// Asks the engine, unless this process has its answer already. Raising `stop` ends the wait.
    pub fn identify(&self, stop: &Flag) -> Result<Engine, Failure> {
        let key = (self.program.clone(), self.cwd.clone());
        // The lock is held during the call, so that two threads do not both ask.
        let mut answers = ANSWERS.lock();
        if let Some(engine) = answers.get(&key) {
            return Ok(engine.clone());
        }
        // An old engine does not know `-chdir`, and the version needs neither that nor the variables.
        let client = Self { work_dir: self.cwd.clone(), variables: Vec::new(), ..self.clone() };
        let limits = CallLimits { kill_on: Some(stop.clone()), ..CallLimits::default() };
        let answer = client.call(&["version"], &[], &limits)?.into_result()?;
        let engine = Engine::from_answer(&String::from_utf8_lossy(&answer))
            .ok_or_else(|| Failure::other("the engine did not say which version it is"))?;
        answers.insert(key, engine.clone());
        Ok(engine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_own_line_says_what_it_is() {
        let read = |answer| Engine::from_answer(answer).map(|it| (it.is_opentofu, it.release()));
        assert_eq!(read("Terraform v0.11.14\n+ provider.null v2.1.2\n"), Some((false, Some((0, 11)))));
        assert_eq!(read("Installing Terraform v1.9.0\nOpenTofu v1.12.0-rc1\n"), Some((true, Some((1, 12)))));
        assert_eq!(read("usage: wrapper"), None);
    }
}
