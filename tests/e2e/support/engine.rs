//! The programs under test, and where `scripts/setup` puts them.

use std::path::{Path, PathBuf};

pub const TFBELAY: &str = env!("CARGO_BIN_EXE_tfbelay");

/// A path under `.cache`, which must exist.
#[track_caller]
pub fn cached(relative: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(".cache").join(relative);
    assert!(
        path.exists(),
        "{} is missing: run the tests with scripts/test, which installs it",
        path.display()
    );
    path
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Terraform0_11,
    Terraform0_12,
    Terraform1_5,
    Terraform,
    OpenTofu,
}

impl Engine {
    /// The command that a user types.
    pub fn name(self) -> &'static str {
        if self == Self::OpenTofu { "tofu" } else { "terraform" }
    }

    pub fn bin_dir(self) -> PathBuf {
        cached(match self {
            Self::Terraform0_11 => "tools/terraform-0.11.14/bin",
            Self::Terraform0_12 => "tools/terraform-0.12.31/bin",
            Self::Terraform1_5 => "tools/terraform-1.5.7/bin",
            Self::Terraform => "tools/terraform-1.15.5/bin",
            Self::OpenTofu => "tools/opentofu-1.11.5/bin",
        })
    }

    pub fn path(self) -> PathBuf {
        self.bin_dir().join(self.name())
    }

    /// What `init -plugin-dir` takes.
    pub fn plugin_dir(self) -> PathBuf {
        match self {
            Self::Terraform0_11 | Self::Terraform0_12 => self.bin_dir(),
            _ => cached("tools/providers/plugins"),
        }
    }
}

/// Makes a module of tests, one for each listed call of the function that has the same name.
///
/// `cases!(survives: terraform(Terraform), opentofu(OpenTofu));` gives `survives::terraform` and
/// `survives::opentofu`.
#[macro_export]
macro_rules! cases {
    ($test:ident: $($case:ident($($argument:expr),*)),+ $(,)?) => {
        mod $test {
            #[allow(unused_imports, reason = "only some arguments need them")]
            use super::*;
            $(#[test]
            fn $case() {
                super::$test($($argument),*);
            })+
        }
    };
}
