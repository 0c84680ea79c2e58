//! Version constraints as the engine reads them for providers. Its `~>` and `!=` are in no semver crate.

type Numbers = [u64; 3];

/// `constraints` is like `>= 1.2, != 1.4.0`. Anything that cannot be read allows nothing.
pub fn allows(constraints: &str, version: &str) -> bool {
    constraints.split(',').all(|constraint| allows_one(constraint.trim(), version) == Some(true))
}

fn allows_one(constraint: &str, version: &str) -> Option<bool> {
    let (operator, bound) = constraint.split_at(constraint.find(|c: char| c.is_ascii_digit())?);
    let operator = operator.trim();
    if matches!(operator, "" | "=") && bound == version {
        // Only this can select a pre-release, whose numbers cannot be read below.
        return Some(true);
    }
    let (version, limit) = (numbers(version)?, numbers(bound)?);
    match operator {
        "" | "=" => Some(version == limit),
        "!=" => Some(version != limit),
        ">" => Some(version > limit),
        ">=" => Some(version >= limit),
        "<" => Some(version < limit),
        "<=" => Some(version <= limit),
        "~>" => {
            // `~> 1.2.3` fixes two numbers, while `~> 1.2` and `~> 1` fix one.
            let fixed = if bound.split('.').count() == 3 { 2 } else { 1 };
            Some(version >= limit && version[..fixed] == limit[..fixed])
        }
        _ => None,
    }
}

/// Numbers that are left out are zero.
fn numbers(version: &str) -> Option<Numbers> {
    let mut numbers = Numbers::default();
    for (index, part) in version.split('.').enumerate() {
        *numbers.get_mut(index)? = part.parse().ok()?;
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::allows;

    #[test]
    fn each_operator_allows_what_the_engine_does() {
        for constraints in
            ["3.10.1", "= 3.10.1", ">3.9", ">= 3, < 4", "~> 3", "~> 3.2", "~>3.10.0", "!= 3.10", "<= 3.10.1"]
        {
            assert!(allows(constraints, "3.10.1"), "{constraints}");
        }
        for constraints in
            ["3.10", "> 3.10.1", ">= 3, < 3.10.1", "~> 2", "~> 3.11", "~> 3.9.0", "!= 3.10.1", "<= 3.10"]
        {
            assert!(!allows(constraints, "3.10.1"), "{constraints}");
        }
    }

    #[test]
    fn what_is_unclear_allows_nothing() {
        for constraints in ["", "^3", "v3.10.1", ">= 3,", "3.10.1.0", ">= 3.x"] {
            assert!(!allows(constraints, "3.10.1"), "{constraints}");
        }
        assert!(allows("4.0.0-beta1", "4.0.0-beta1"));
        assert!(!allows(">= 3", "4.0.0-beta1"));
    }
}
