//! Matches the lines of one provider process with the calls that it was sent, and makes receipts of them.
//!
//! The provider makes up its own id for each call, and tells nobody. So the relay sends one call of a type with
//! a row at a time, and the next id that shows in the log is that call's.

use super::{
    log_line::LogLine,
    reply::Reply,
    types::{IdPart, Row},
};
use crate::{
    engine::output::Action,
    journal::format::records::{Receipt, Request},
};
use rmpv::Value as Packed;
use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
pub struct Matcher {
    /// The call that was sent last, until its first line shows.
    unseen: Option<Sent>,
    /// By the provider's id. A call is `None` if it is no create, or has had its receipt.
    seen: HashMap<String, Option<Sent>>,
}

struct Sent {
    number: u64,
    request: Request,
}

#[derive(Default)]
pub struct Heard {
    /// The line was the first of the last call, so another call may be sent.
    pub is_first_line: bool,
    pub receipt: Option<Receipt>,
    /// The line belongs to no call that was sent, so no later call can be matched.
    pub is_unexpected: bool,
}

impl Matcher {
    pub fn call_sent(&mut self, number: u64, request: Request) {
        self.unseen = Some(Sent { number, request });
    }

    /// Returns whether no line of that call has shown. If so, a later line will not be taken for its first.
    pub fn give_up_on(&mut self, number: u64) -> bool {
        self.unseen.take_if(|sent| sent.number == number).is_some()
    }

    pub fn hear(&mut self, line: LogLine) -> Heard {
        let mut heard = Heard::default();
        if !self.seen.contains_key(&line.request_id) {
            let Some(sent) = self.unseen.take_if(|sent| sent.request.type_name == line.row.type_name) else {
                self.unseen = None;
                return Heard { is_unexpected: true, ..heard };
            };
            let is_create = sent.request.change() == Some(Action::Create);
            self.seen.insert(line.request_id.clone(), is_create.then_some(sent));
            heard.is_first_line = true;
        }
        if let Some(reply) = &line.reply
            && (reply.operation == line.row.create || line.row.restores.contains(&&*reply.operation))
            && let Some(create) = self.seen.get_mut(&line.request_id).and_then(Option::take)
        {
            heard.receipt = receipt(line.row, &create, reply);
        }
        heard
    }
}

/// `None` if any part of the id or of the name is missing, or if the name is not the planned one.
fn receipt(row: &Row, create: &Sent, reply: &Reply) -> Option<Receipt> {
    let planned = rmpv::decode::read_value(&mut &*create.request.planned).ok()?;
    let mut id = Vec::new();
    for part in row.id {
        id.push(match part {
            IdPart::Field(path) => reply.field(path)?,
            IdPart::PlannedAttribute(name) => planned[*name].as_str()?,
        });
    }
    let mut attributes = BTreeMap::from([("id".to_owned(), id.join(":"))]);
    if let Some((attribute, path)) = row.searched_name {
        let name = reply.field(path)?;
        if planned[attribute].as_str().is_some_and(|planned| !planned.eq_ignore_ascii_case(name)) {
            return None;
        }
        attributes.insert(attribute.to_owned(), name.to_owned());
    }
    let may_keep = row.keeping.as_ref().is_some_and(|keeping| {
        reply.operation == row.create && !keeping.unless_set.iter().any(|path| is_set(&planned, path))
    });
    Some(Receipt { number: create.number, schema_version: row.schema_version, attributes, may_keep })
}

/// By the time of a create, only an attribute that the configuration leaves out is still unknown.
fn is_set(object: &Packed, path: &str) -> bool {
    if let Some((block, rest)) = path.split_once('.') {
        return object[block].as_array().is_some_and(|blocks| blocks.iter().any(|it| is_set(it, rest)));
    }
    let value = &object[path];
    let is_empty = value.as_str() == Some("") || value.as_map().is_some_and(Vec::is_empty);
    !matches!(value, Packed::Nil | Packed::Ext(..) | Packed::Boolean(false)) && !is_empty
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::format::records::Method;
    use serde_json::json;

    const DATABASE: &str = "aws_db_instance";

    #[test]
    fn an_argument_of_a_nested_block_is_set_if_any_such_block_has_it() {
        let map = |name: &str, value| Packed::Map(vec![(name.into(), value)]);
        let has_tags = |blocks| is_set(&map("disk", Packed::Array(blocks)), "disk.tags");
        let untagged = vec![map("tags", Packed::Nil), map("tags", Packed::Map(Vec::new()))];
        assert!(!has_tags(Vec::new()) && !has_tags(untagged.clone()));
        assert!(has_tags([untagged, vec![map("tags", map("backup", "daily".into()))]].concat()));
    }

    /// The provider tags the replicas last, and no refresh looks at their tags.
    #[test]
    fn a_table_whose_replicas_get_its_tags_is_not_kept() {
        let paths = crate::journal::receipts::row_of("aws_dynamodb_table")
            .unwrap()
            .keeping
            .as_ref()
            .unwrap()
            .unless_set;
        let is_ruled_out = |propagates: bool| {
            let replica = Packed::Map(vec![("propagate_tags".into(), propagates.into())]);
            let table = Packed::Map(vec![("replica".into(), Packed::Array(vec![replica]))]);
            paths.iter().any(|path| is_set(&table, path))
        };
        assert!(is_ruled_out(true) && !is_ruled_out(false));
    }

    fn create(planned: &[(&str, &str)]) -> Request {
        let planned = planned.iter().map(|(name, value)| (Packed::from(*name), Packed::from(*value)));
        let mut packed = Vec::new();
        rmpv::encode::write_value(&mut packed, &Packed::Map(planned.collect())).unwrap();
        let (method, type_name) = (Method::Apply.into(), DATABASE.to_owned());
        Request { method, type_name, planned: packed.into(), ..Request::default() }
    }

    fn line(request_id: &str, operation: &str, status: u16, name: &str) -> LogLine {
        let body = format!(
            "<R><DBInstance><DBInstanceIdentifier>{name}</DBInstanceIdentifier>\
             <DbiResourceId>db-{name}</DbiResourceId></DBInstance></R>"
        );
        let fields = json!({
            "tf_rpc": "ApplyResourceChange", "tf_req_id": request_id, "tf_resource_type": DATABASE,
            "rpc.method": format!("RDS/{operation}"), "http.status_code": status, "http.response.body": body,
        });
        LogLine::of_a_change(&fields.to_string()).unwrap()
    }

    fn receipt_for(request: Request, operation: &str, status: u16) -> Option<Receipt> {
        let mut matcher = Matcher::default();
        matcher.call_sent(7, request);
        matcher.hear(line("r", operation, status, "a")).receipt
    }

    #[test]
    fn replies_in_any_order_go_to_their_own_calls_once() {
        let mut matcher = Matcher::default();
        for (number, request_id) in [(1, "first"), (2, "second")] {
            matcher.call_sent(number, create(&[]));
            assert!(matcher.hear(line(request_id, "", 0, "")).is_first_line);
        }
        for (number, request_id, name) in [(2, "second", "b"), (1, "first", "a")] {
            let receipt = matcher.hear(line(request_id, "CreateDBInstance", 200, name)).receipt.unwrap();
            assert_eq!((receipt.number, &receipt.attributes["id"]), (number, &format!("db-{name}")));
            assert_eq!(receipt.attributes["identifier"], name);
        }
        assert!(matcher.hear(line("first", "CreateDBInstance", 200, "c")).receipt.is_none());
        assert!(matcher.hear(line("third", "CreateDBInstance", 200, "c")).is_unexpected);
    }

    #[test]
    fn only_a_successful_create_of_the_planned_name_gives_a_receipt() {
        assert!(receipt_for(create(&[("identifier", "A")]), "CreateDBInstance", 200).is_some());
        assert!(receipt_for(create(&[("identifier", "b")]), "CreateDBInstance", 200).is_none());
        assert!(receipt_for(create(&[]), "CreateDBInstance", 400).is_none());
        assert!(receipt_for(create(&[]), "DescribeDBInstances", 200).is_none());
        // A blue-green update creates a second database.
        let update = Request { prior: create(&[]).planned, ..create(&[]) };
        assert!(receipt_for(update, "CreateDBInstance", 200).is_none());
    }

    #[test]
    fn a_create_with_later_steps_that_no_plan_makes_up_for_is_not_kept() {
        let may_keep = |planned, operation| receipt_for(create(planned), operation, 200).unwrap().may_keep;
        assert!(may_keep(&[("ca_cert_identifier", "")], "CreateDBInstance"));
        assert!(!may_keep(&[("ca_cert_identifier", "rds-ca-ecc384-g1")], "CreateDBInstance"));
        assert!(!may_keep(&[], "RestoreDBInstanceFromDBSnapshot"));
    }
}
