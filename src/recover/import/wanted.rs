//! The values of `--import`: the switch, and the ids that a person has found for objects.

use crate::{engine::address, process::dismissal::boolean};

#[derive(Clone, Debug, PartialEq)]
pub enum ImportArg {
    Switch(bool),
    Given(GivenId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct GivenId {
    pub address: String,
    pub id: String,
}

impl ImportArg {
    pub fn into_given(self) -> Option<GivenId> {
        match self {
            Self::Given(given) => Some(given),
            Self::Switch(_) => None,
        }
    }

    /// Both an address's key and an id can hold `=`, so the address is read first.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            // The last line of a YAML block.
            return Ok(Self::Switch(false));
        }
        if let Some(is_on) = boolean(text) {
            return Ok(Self::Switch(is_on));
        }
        let parsed = address::parse(text).filter(|parsed| parsed.managed);
        match parsed.and_then(|parsed| Some((parsed.address, parsed.rest.strip_prefix('=')?))) {
            Some((_, "" | "ID")) => Err("put the object's own id after the `=`".to_owned()),
            Some((address, id)) => Ok(Self::Given(GivenId { address, id: id.to_owned() })),
            None => {
                Err(r#"write it as ADDRESS=ID in single quotes, like 'aws_vpc.main["a"]=vpc-1'"#.to_owned())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_ends_at_its_own_equals_sign() {
        let given = GivenId { address: r#"module.m["a=b"].x.y"#.to_owned(), id: "k=v".to_owned() };
        assert_eq!(ImportArg::parse(r#"module.m["a=b"].x.y=k=v"#), Ok(ImportArg::Given(given)));
        assert_eq!(ImportArg::parse("true"), Ok(ImportArg::Switch(true)));
        for wrong in ["x.y", "x.y=", "x.y=ID", "x.y[a]=1", "data.x.y=1", "i-123"] {
            assert!(ImportArg::parse(wrong).is_err(), "{wrong}");
        }
    }
}
