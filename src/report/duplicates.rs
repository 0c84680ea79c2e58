//! Which losses another apply could make a second time. Those refuse that apply, and keep a dead run's lock.

use crate::{
    engine::address::type_of,
    rundir::format::losses::{Change, Losses},
};
use std::collections::BTreeSet;

/// Types that stand for nothing at all. A second one is no duplicate, even of one that is known to be lost.
/// Concourse's Terraform resource keeps a saved plan in a `stateful_string`.
const PLACEHOLDER_TYPES: &[&str] = &["terraform_data", "null_resource", "time_sleep", "stateful_string"];
/// Providers whose objects are only values in the state. A finished one may be in use elsewhere, as a name
/// or a password, but nothing can have used an unfinished one.
const VALUE_PROVIDERS: &[&str] = &["random_", "time_", "tls_"];

/// Whether a create of this type that was cut short may have left something outside the state.
pub fn makes_a_real_object(type_name: &str) -> bool {
    !PLACEHOLDER_TYPES.contains(&type_name) && !VALUE_PROVIDERS.iter().any(|it| type_name.starts_with(it))
}

/// Whether a person has to look for this uncertain change's object at its provider.
pub fn may_exist(change: &Change) -> bool {
    change.needs_person() && makes_a_real_object(&type_of(&change.address))
}

/// The addresses whose objects exist, or may exist, outside the state.
pub fn addresses(losses: &Losses) -> BTreeSet<&str> {
    let untracked = losses.untracked.iter().map(|object| &*object.address);
    let uncertain = losses.uncertain.iter().filter(|change| may_exist(change));
    untracked
        .filter(|address| !PLACEHOLDER_TYPES.contains(&&*type_of(address)))
        .chain(uncertain.map(|change| &*change.address))
        .collect()
}

pub fn are_possible(losses: &Losses) -> bool {
    losses.may_have_unnamed || !addresses(losses).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{engine::output::Action, rundir::format::losses::Object};

    #[test]
    fn only_what_may_exist_outside_the_state_counts() {
        let object = |address: &str| Object { address: address.to_owned(), id: None, unit: None };
        let create = |address| Change::new(address, Action::Create, None);
        let losses = Losses {
            untracked: ["aws_vpc.lost", "random_id.lost", "terraform_data.lost"].map(object).into(),
            uncertain: vec![
                create("module.random_m.aws_vpc.open"),
                create("random_id.open"),
                create("tls_private_key.open"),
                create("time_sleep.open"),
                create("null_resource.open"),
                Change { superseded: true, ..create("aws_vpc.imported") },
                Change::new("aws_vpc.destroyed", Action::Delete, None),
            ],
            tainted: vec![object("aws_vpc.tainted")],
            ..Losses::default()
        };
        assert_eq!(
            addresses(&losses),
            ["aws_vpc.lost", "module.random_m.aws_vpc.open", "random_id.lost"].into()
        );
        assert!(!are_possible(&Losses::default()));
        assert!(are_possible(&Losses { may_have_unnamed: true, ..Losses::default() }));
    }
}
