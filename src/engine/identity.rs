//! Which engine a program is. Its name does not tell: `terraform` may be a link to OpenTofu, or a version manager.

#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    pub is_opentofu: bool,
    /// Such as `1.5.7` or `1.16.0-beta1`.
    pub version: String,
}

impl Engine {
    /// Reads the output of `version`. A version manager may print lines before the engine's own.
    pub(super) fn from_answer(answer: &str) -> Option<Self> {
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
