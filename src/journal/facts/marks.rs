//! The sensitive marks of one value, and how they change when it is put inside another or taken apart.

use super::{Mark, Origin, PathStep};
use std::collections::BTreeSet;

pub type Marks = BTreeSet<Mark>;

pub fn whole(origin: Origin) -> Marks {
    Marks::from([Mark::new(Vec::new(), origin)])
}

pub fn sensitive() -> Marks {
    whole(Origin::Sensitive)
}

pub fn and_sensitive(mut marks: Marks) -> Marks {
    marks.extend(sensitive());
    marks
}

/// For a value that is past a limit, and so may have a secret anywhere.
pub fn untraced() -> Marks {
    Marks::from([Mark { path: Vec::new(), origin: Origin::Sensitive, may_lie_deeper: true }])
}

/// The mark on the part that holds the marked one, and that has a path of at most this length.
pub fn moved_up(mut mark: Mark, length: usize) -> Mark {
    mark.may_lie_deeper |= mark.path.len() > length;
    mark.path.truncate(length);
    mark
}

/// The same marks, each taken to lie just where its path ends.
pub fn no_deeper(marks: impl IntoIterator<Item = Mark>) -> Marks {
    marks.into_iter().map(|mark| Mark::new(mark.path, mark.origin)).collect()
}

/// The engine sorts a list that it converts to a set, so a marked element may come to any place.
pub fn in_any_order(marks: Marks) -> Marks {
    let anywhere = |step| if matches!(step, PathStep::Index(_)) { PathStep::Any } else { step };
    marks
        .into_iter()
        .map(|mark| Mark { path: mark.path.into_iter().map(anywhere).collect(), ..mark })
        .collect()
}

/// The marks on a value itself, and then those on its parts. A resource has marks only on its attributes.
pub fn split_off_top(marks: Marks) -> (Marks, Marks) {
    marks
        .into_iter()
        .partition(|mark| mark.path.is_empty() && !matches!(mark.origin, Origin::Resource { .. }))
}

pub fn on_top(marks: &Marks) -> Marks {
    split_off_top(marks.clone()).0
}

/// The marks of a value that has this one as its part `step`.
pub fn under(step: PathStep, marks: Marks) -> Marks {
    let deeper = |mut mark: Mark| {
        mark.path.insert(0, step.clone());
        mark
    };
    marks.into_iter().map(deeper).collect()
}
