//! Values of cty, the engine's type system: from the msgpack of a provider's call to the JSON of a state.

use super::schema::Type;
use crate::journal::facts::has_unknown;
use ring::digest;
use rmpv::Value as Packed;
use serde_json::{Value, value::RawValue};
use std::fmt::Write;

/// An object's attributes, as a state holds them.
#[derive(Clone)]
pub struct Attributes {
    /// Text, since a number can have more digits than any machine type.
    pub json: Box<RawValue>,
    pub fingerprint: Fingerprint,
}

/// Equal for equal values of one resource type, whichever way they were written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fingerprint([u8; 16]);

/// The value does not fit its type.
#[derive(Debug, PartialEq)]
pub struct Malformed;

impl Attributes {
    /// `kind` is `None` if the journal has no schema for the type.
    pub fn new(type_name: &str, json: Box<RawValue>, kind: Option<&Type>) -> Self {
        let content = match serde_json::from_str(json.get()) {
            Ok(value) => fingerprint(&value, kind),
            // Too deep, or with a number past the range of a float.
            Err(_) => Some(hash(&[json.get().as_bytes()])),
        };
        let fingerprint = hash(&[type_name.as_bytes(), &content.unwrap_or_default().0]);
        Self { json, fingerprint }
    }
}

/// What the engine prints as the id of an object with these attributes, unless that is sensitive.
pub fn id_in(attributes: &RawValue) -> Option<String> {
    Some(serde_json::from_str::<Value>(attributes.get()).ok()?.get("id")?.as_str()?.to_owned())
}

/// The JSON of a value in msgpack. `None` if the value is null or absent. Unknown parts become null.
pub fn to_json(msgpack: &[u8], kind: &Type) -> Result<Option<Box<RawValue>>, Malformed> {
    match unpack(msgpack)? {
        Packed::Nil => Ok(None),
        packed => packed_to_json(&packed, kind).map(Some),
    }
}

pub fn packed_to_json(packed: &Packed, kind: &Type) -> Result<Box<RawValue>, Malformed> {
    let mut json = String::new();
    write(&mut json, packed, kind)?;
    RawValue::from_string(json).map_err(|_| Malformed)
}

/// The value without the attributes that its type has dropped, as the engine hands it to an upgrade.
/// `None` if it has none of those.
pub fn without_dropped_attributes(json: &RawValue, kind: &Type) -> Option<Box<RawValue>> {
    let mut value: Value = serde_json::from_str(json.get()).ok()?;
    if remove_dropped(&mut value, kind) { serde_json::value::to_raw_value(&value).ok() } else { None }
}

/// Returns whether it removed anything.
fn remove_dropped(value: &mut Value, kind: &Type) -> bool {
    let mut has_removed = false;
    match (value, kind) {
        (Value::Array(items), Type::List(element) | Type::Set(element)) => {
            for item in items {
                has_removed |= remove_dropped(item, element);
            }
        }
        (Value::Object(entries), Type::Map(_) | Type::Object(_)) => entries.retain(|name, item| {
            let inner = kind.of_name(name);
            has_removed |= inner.is_none_or(|inner| remove_dropped(item, inner));
            inner.is_some()
        }),
        _ => {}
    }
    has_removed
}

pub fn unpack(mut msgpack: &[u8]) -> Result<Packed, Malformed> {
    const DEPTH_LIMIT: usize = 256;
    if msgpack.is_empty() {
        return Ok(Packed::Nil);
    }
    rmpv::decode::read_value_with_max_depth(&mut msgpack, DEPTH_LIMIT).map_err(|_| Malformed)
}

fn write(json: &mut String, packed: &Packed, kind: &Type) -> Result<(), Malformed> {
    match (packed, kind) {
        (Packed::Nil | Packed::Ext(..), _) => json.push_str("null"),
        (Packed::Boolean(flag), Type::Bool) => json.push_str(if *flag { "true" } else { "false" }),
        (Packed::String(text), Type::String) => write_string(json, text.as_str().ok_or(Malformed)?),
        (_, Type::Number) => json.push_str(&number(packed).ok_or(Malformed)?),
        (Packed::Array(pair), Type::Dynamic) => {
            let [kind, value] = &pair[..] else { return Err(Malformed) };
            let kind: Value =
                serde_json::from_slice(kind.as_slice().ok_or(Malformed)?).map_err(|_| Malformed)?;
            json.push_str("{\"value\":");
            write(json, value, &Type::from_json(&kind).ok_or(Malformed)?)?;
            let _ = write!(json, ",\"type\":{kind}}}");
        }
        (Packed::Array(items), Type::List(_) | Type::Set(_) | Type::Tuple(_)) => {
            json.push('[');
            for (index, item) in items.iter().enumerate() {
                json.push_str(if index == 0 { "" } else { "," });
                write(json, item, kind.of_index(index).ok_or(Malformed)?)?;
            }
            json.push(']');
        }
        (Packed::Map(entries), Type::Map(_) | Type::Object(_)) => {
            json.push('{');
            for (index, (name, item)) in entries.iter().enumerate() {
                let name = name.as_str().ok_or(Malformed)?;
                json.push_str(if index == 0 { "" } else { "," });
                write_string(json, name);
                json.push(':');
                let is_write_only = kind.attribute(name).is_some_and(|attribute| attribute.write_only);
                let item = if is_write_only { &Packed::Nil } else { item };
                write(json, item, kind.of_name(name).ok_or(Malformed)?)?;
            }
            json.push('}');
        }
        _ => return Err(Malformed),
    }
    Ok(())
}

fn write_string(json: &mut String, text: &str) {
    let _ = write!(json, "{}", Value::from(text));
}

/// A number that fits no machine type is sent as a string of digits.
fn number(packed: &Packed) -> Option<String> {
    match packed {
        Packed::Integer(integer) => Some(integer.to_string()),
        Packed::F32(_) | Packed::F64(_) => {
            Some(packed.as_f64().filter(|float| float.is_finite())?.to_string())
        }
        Packed::String(text) => {
            let raw: &RawValue = serde_json::from_str(text.as_str()?).ok()?;
            let is_number = raw.get().starts_with(|first: char| first == '-' || first.is_ascii_digit());
            is_number.then(|| raw.get().to_owned())
        }
        _ => None,
    }
}

/// `None` for null and for an empty collection: the engine turns one into the other for older providers.
fn fingerprint(value: &Value, kind: Option<&Type>) -> Option<Fingerprint> {
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some(hash(&[b"bool", &[u8::from(*flag)]])),
        Value::String(text) => Some(hash(&[b"string", text.as_bytes()])),
        Value::Number(number) => {
            let text = if number.is_f64() { number.as_f64()?.to_string() } else { number.to_string() };
            Some(hash(&[b"number", text.as_bytes()]))
        }
        Value::Array(items) => {
            let mut parts: Vec<[u8; 16]> = Vec::with_capacity(items.len());
            for (index, item) in items.iter().enumerate() {
                parts.push(
                    fingerprint(item, kind.and_then(|kind| kind.of_index(index))).unwrap_or_default().0,
                );
            }
            if matches!(kind, Some(Type::Set(_))) {
                parts.sort_unstable();
                parts.dedup();
            }
            (!parts.is_empty()).then(|| hash(&[b"array", parts.as_flattened()]))
        }
        Value::Object(_) if kind == Some(&Type::Dynamic) => {
            fingerprint(&value["value"], Type::from_json(&value["type"]).as_ref())
        }
        Value::Object(entries) => {
            let mut parts: Vec<[u8; 16]> = Vec::with_capacity(entries.len());
            for (name, item) in entries {
                if let Some(item) = fingerprint(item, kind.and_then(|kind| kind.of_name(name))) {
                    parts.push(hash(&[name.as_bytes(), &item.0]).0);
                }
            }
            parts.sort_unstable();
            (!parts.is_empty()).then(|| hash(&[b"object", parts.as_flattened()]))
        }
    }
}

fn hash(parts: &[&[u8]]) -> Fingerprint {
    let mut hasher = digest::Context::new(&digest::SHA256);
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part);
    }
    let mut fingerprint = [0; 16];
    fingerprint.copy_from_slice(&hasher.finish().as_ref()[..16]);
    Fingerprint(fingerprint)
}

/// Whether the engine is certain to reject this result: it has an unknown part, or it breaks its plan.
///
/// A wrong yes would taint a good object, so sets and other doubtful differences give no.
pub fn is_rejected(planned: &[u8], actual: &[u8], kind: &Type, legacy_type_system: bool) -> bool {
    let (Ok(planned), Ok(actual)) = (unpack(planned), unpack(actual)) else { return false };
    has_unknown(&actual) || (!legacy_type_system && contradicts(&planned, &actual, kind))
}

fn contradicts(planned: &Packed, actual: &Packed, kind: &Type) -> bool {
    match (planned, actual, kind) {
        (Packed::Ext(..), ..) | (_, _, Type::Set(_) | Type::Dynamic) => false,
        (Packed::Nil, _, Type::String | Type::Number | Type::Bool)
        | (_, Packed::Nil, Type::String | Type::Number | Type::Bool) => planned != actual,
        (Packed::Boolean(planned), Packed::Boolean(actual), _) => planned != actual,
        (Packed::Integer(planned), Packed::Integer(actual), _) => planned != actual,
        // The engine normalises Unicode before it compares.
        (Packed::String(planned), Packed::String(actual), Type::String) => {
            planned != actual && planned.as_bytes().is_ascii() && actual.as_bytes().is_ascii()
        }
        (Packed::Array(planned), Packed::Array(actual), _) if planned.len() == actual.len() => {
            planned.iter().zip(actual).enumerate().any(|(index, (planned, actual))| {
                kind.of_index(index).is_some_and(|kind| contradicts(planned, actual, kind))
            })
        }
        (Packed::Array(planned), Packed::Array(_), _) => !planned.iter().any(has_unknown),
        (Packed::Map(planned), Packed::Map(actual), _) => planned.iter().any(|(name, planned)| {
            let kind = name.as_str().and_then(|name| kind.of_name(name));
            match (actual.iter().find(|(other, _)| other == name), kind) {
                (Some((_, actual)), Some(kind)) => contradicts(planned, actual, kind),
                _ => false,
            }
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    fn kind(json: &str) -> Type {
        Type::parse(json.as_bytes()).unwrap()
    }

    fn pack(value: Packed) -> Vec<u8> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &value).unwrap();
        bytes
    }

    fn json(value: Packed, of: &str) -> Result<String, Malformed> {
        to_json(&pack(value), &kind(of)).map(|json| json.unwrap().get().to_owned())
    }

    #[test]
    fn numbers_keep_every_digit_and_nothing_else_passes_as_one() {
        let large = "123456789012345678901234567890.5";
        let numbers = Packed::Array(vec![u64::MAX.into(), (-0.25).into(), large.into()]);
        assert_eq!(
            json(numbers, r#"["list","number"]"#).unwrap(),
            format!("[18446744073709551615,-0.25,{large}]")
        );
        assert_eq!(json("1,\"a\":2".into(), r#""number""#), Err(Malformed));
        assert_eq!(json(f64::INFINITY.into(), r#""number""#), Err(Malformed));
    }

    #[test]
    fn a_dynamic_value_carries_its_type() {
        let value =
            Packed::Array(vec![Packed::Binary(br#"["set","bool"]"#.into()), vec![Packed::from(true)].into()]);
        assert_eq!(json(value, r#""dynamic""#).unwrap(), r#"{"value":[true],"type":["set","bool"]}"#);
    }

    #[test]
    fn a_write_only_attribute_is_null_whatever_the_provider_sent() {
        let Type::Object(mut attributes) = kind(r#"["object",{"a":"string"}]"#) else { panic!() };
        attributes.get_mut("a").unwrap().write_only = true;
        let sent = pack(Packed::Map(vec![("a".into(), "secret".into())]));
        assert_eq!(to_json(&sent, &Type::Object(attributes)).unwrap().unwrap().get(), r#"{"a":null}"#);
    }

    #[test]
    fn order_counts_in_a_list_and_not_in_a_set() {
        let of = |json: &str, kind: &Type| {
            Attributes::new("t", RawValue::from_string(json.into()).unwrap(), Some(kind)).fingerprint
        };
        let (list, set) = (kind(r#"["list","number"]"#), kind(r#"["set","number"]"#));
        assert_ne!(of("[1,2]", &list), of("[2,1]", &list));
        assert_eq!(of("[1,2]", &set), of("[2.0, 1, 1]", &set));
    }

    #[test]
    fn a_result_is_rejected_only_if_it_breaks_a_known_part_of_its_plan() {
        let object = |a: Packed| pack(Packed::Map(vec![("a".into(), a)]));
        let (unknown, kind) = (Packed::Ext(0, vec![0]), kind(r#"["object",{"a":"string"}]"#));
        let rejected = |planned: Packed, actual: Packed, legacy| {
            is_rejected(&object(planned), &object(actual), &kind, legacy)
        };
        assert!(rejected("x".into(), "y".into(), false));
        assert!(rejected(Packed::Nil, "y".into(), false));
        assert!(rejected(unknown.clone(), unknown.clone(), true));
        assert!(!rejected("x".into(), "y".into(), true));
        assert!(!rejected(unknown, "y".into(), false));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_bytes_are_json_or_malformed(bytes in vec(any::<u8>(), 0..24), choice in 0..4usize) {
            let kinds = [r#""dynamic""#, r#""number""#, r#"["map",["list","string"]]"#, r#"["tuple",["bool"]]"#];
            if let Ok(Some(json)) = to_json(&bytes, &kind(kinds[choice])) {
                prop_assert!(serde_json::from_str::<&RawValue>(json.get()).is_ok());
            }
        }
    }
}
