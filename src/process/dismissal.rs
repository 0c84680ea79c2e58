//! The value of `--dismiss` and `TFBELAY_DISMISS`: which runs a person has said need nothing more.

use crate::rundir::root;
use clap::builder::{BoolishValueParser, TypedValueParser};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Dismissal {
    #[default]
    None,
    /// Only `recover` heeds this. Left in a pipeline, it would dismiss each later run unseen.
    All,
    Runs(Vec<String>),
}

impl Dismissal {
    pub fn parse(text: &str) -> Result<Self, String> {
        if let Some(is_on) = boolean(text) {
            return Ok(if is_on { Self::All } else { Self::None });
        }
        let ids: Vec<String> =
            text.split([',', ' ', '\n']).filter(|id| !id.is_empty()).map(str::to_owned).collect();
        if !ids.iter().all(|id| root::is_id(id)) {
            return Err(
                "give a run's ID as its report prints it, like 20300131T180000.000Z-4f2a9c".to_owned()
            );
        }
        Ok(Self::Runs(ids))
    }

    /// Whether the run is dismissed by its own ID.
    pub fn names(&self, run: &str) -> bool {
        matches!(self, Self::Runs(ids) if ids.iter().any(|id| id == run))
    }

    pub fn covers(&self, run: &str) -> bool {
        *self == Self::All || self.names(run)
    }

    /// The text that [`Self::parse`] reads back.
    pub fn to_variable(&self) -> Option<String> {
        match self {
            Self::None => None,
            Self::All => Some("true".to_owned()),
            Self::Runs(ids) => Some(ids.join(",")),
        }
    }
}

/// Reads `true`, `no`, `1` and the like, as the options that are only switches do.
pub fn boolean(text: &str) -> Option<bool> {
    BoolishValueParser::new().parse_ref(&clap::Command::new(""), None, text.as_ref()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "20300131T180000.000Z-4f2a9c";
    const OTHER: &str = "20300131T180000.000Z-000000";

    #[test]
    fn a_switch_covers_every_run_and_names_none() {
        let all = Dismissal::parse("yes").unwrap();
        assert!(all.covers(ID) && !all.names(ID));
        assert_eq!(Dismissal::parse("0"), Ok(Dismissal::None));
    }

    #[test]
    fn an_id_covers_only_its_own_run() {
        let one = Dismissal::parse(&format!(" {ID}\n")).unwrap();
        assert!(one.names(ID) && !one.covers(OTHER));
        let both = Dismissal::parse(&format!("{ID}, {OTHER}")).unwrap();
        assert_eq!(Dismissal::parse(&both.to_variable().unwrap()), Ok(both));
        assert!(Dismissal::parse("4f2a9c").is_err());
    }
}
