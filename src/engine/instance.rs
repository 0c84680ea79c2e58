//! An address taken apart, for code that moves objects or writes them into a state. `address.rs` reads it.

use super::address::{self, Cursor, RawKey};
use std::fmt;

/// The module calls that lead to a resource, and then the resource. The address of a module has no resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Part {
    /// `module.NAME`, `TYPE.NAME` or `data.TYPE.NAME`.
    pub name: String,
    pub key: Option<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Index(u64),
    Name(String),
}

impl Address {
    pub fn parse(text: &str) -> Option<Self> {
        let (mut parts, mut cursor) = (Vec::new(), Cursor::at(text));
        while !cursor.rest.is_empty() {
            if !parts.is_empty() {
                cursor.dot()?;
            }
            let name = cursor.part()?.to_owned();
            let key = match cursor.key()? {
                Some(RawKey::Name(name)) => Some(Key::Name(name)),
                Some(RawKey::Index(digits)) => Some(Key::Index(digits.parse().ok()?)),
                None => None,
            };
            parts.push(Part { name, key });
        }
        Some(Self(parts))
    }

    /// The address of the block in the configuration: this one without its keys.
    pub fn block(&self) -> String {
        let names: Vec<&str> = self.0.iter().map(|part| part.name.as_str()).collect();
        names.join(".")
    }

    /// The resource's type. For a data source it is `data`, and for a module `module`.
    pub fn type_name(&self) -> &str {
        self.0.last().and_then(|part| part.name.split('.').next()).unwrap_or("")
    }

    pub fn key(&self) -> Option<&Key> {
        self.0.last()?.key.as_ref()
    }

    pub fn with_key(mut self, key: Option<Key>) -> Self {
        if let Some(last) = self.0.last_mut() {
            last.key = key;
        }
        self
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Index(index) => write!(formatter, "[{index}]"),
            Self::Name(name) => write!(formatter, "[{}]", address::quote(name)),
        }
    }
}

/// The same spelling as `address::canonical` gives.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        for (index, part) in self.0.iter().enumerate() {
            write!(formatter, "{}{}", if index == 0 { "" } else { "." }, part.name)?;
            if let Some(key) = &part.key {
                write!(formatter, "{key}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_apart_and_put_together_again() {
        let text = r#"module.a["x.y[\"]"].module.b.local_file.f[12]"#;
        let address = Address::parse(text).unwrap();
        assert_eq!(address.to_string(), text);
        assert_eq!(address.block(), "module.a.module.b.local_file.f");
        assert_eq!((address.type_name(), address.key()), ("local_file", Some(&Key::Index(12))));
        assert_eq!(Address::parse("module.a.data.b.c").unwrap().0[1].name, "data.b.c");
        for malformed in ["a", "a.b.c", "a.b[", "a.b[x]", "a.b[0]c", "data.a"] {
            assert_eq!(Address::parse(malformed), None, "{malformed}");
        }
    }
}
