//! The tables that the stand-in offers, and the check of a request's names and widths.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};

use super::proto::{DataField, KeyField, TableData, TableKey};
use crate::write::number;
use crate::{Match, SCHEMA};

/// The driver's own tables, which no program's schema has, with the fields that a controller uses.
pub static FIXED: LazyLock<String> = LazyLock::new(|| {
    let table =
        |id: u32, name: &str, (key, key_type): (&str, &str), data: &[(&str, &str, bool)]| {
            let field = |(id, &(name, kind, repeated)): (u32, &(&str, &str, bool))| {
                let field =
                    json!({"id": id, "name": name, "repeated": repeated, "type": {"type": kind}});
                json!({"mandatory": false, "read_only": false, "singleton": field})
            };
            let key = json!({
                "id": 1, "name": key, "mandatory": true, "match_type": "Exact",
                "type": {"type": key_type}
            });
            let data: Vec<Value> = (1..).zip(data).map(field).collect();
            json!({
                "id": id, "name": name, "table_type": "Fixed", "size": 0, "key": [key], "data": data
            })
        };
    let port = [
        ("$SPEED", "string", false),
        ("$FEC", "string", false),
        ("$AUTO_NEGOTIATION", "string", false),
        ("$LOOPBACK_MODE", "string", false),
        ("$PORT_ENABLE", "bool", false),
    ];
    let node = [
        ("$MULTICAST_RID", "uint16", false),
        ("$MULTICAST_LAG_ID", "uint8", true),
        ("$DEV_PORT", "uint32", true),
    ];
    let group = [
        ("$MULTICAST_NODE_ID", "uint32", true),
        ("$MULTICAST_NODE_L1_XID_VALID", "bool", true),
        ("$MULTICAST_NODE_L1_XID", "uint16", true),
    ];
    let tables = [
        table(1, "$PORT", ("$DEV_PORT", "uint32"), &port),
        table(2, "$PORT_STR_INFO", ("$PORT_NAME", "string"), &[("$DEV_PORT", "uint32", false)]),
        table(3, "$pre.node", ("$MULTICAST_NODE_ID", "uint32"), &node),
        table(4, "$pre.mgid", ("$MGID", "uint16"), &group),
    ];
    json!({ "tables": tables }).to_string()
});

static TABLES: LazyLock<Vec<Table>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct Schema {
        tables: Vec<Table>,
    }
    let tables = |text| serde_json::from_str::<Schema>(text).expect("a schema").tables;
    [SCHEMA, &FIXED].into_iter().flat_map(tables).collect()
});

#[derive(Deserialize)]
pub struct Table {
    pub id: u32,
    pub name: String,
    pub table_type: String,
    key: Vec<Field>,
    #[serde(default)]
    data: Vec<Datum>,
    #[serde(default)]
    action_specs: Vec<Action>,
}

#[derive(Deserialize)]
struct Datum {
    singleton: Option<Field>,
}

#[derive(Deserialize)]
struct Action {
    id: u32,
    name: String,
    #[serde(default)]
    data: Vec<Field>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Field {
    id: u32,
    name: String,
    repeated: bool,
    match_type: String,
    r#type: Type,
}

#[derive(Default, Deserialize)]
struct Type {
    r#type: String,
    width: Option<usize>,
}

/// A key's fields, by name.
pub type Key = BTreeMap<&'static str, Match>;
/// An entry's data, by name. A text has no numbers, and any other single value has one.
pub type Data = BTreeMap<&'static str, Vec<u64>>;

impl Table {
    pub fn find(id: u32) -> Result<&'static Self, String> {
        TABLES.iter().find(|table| table.id == id).ok_or(format!("there is no table {id}"))
    }

    /// Checks that a key has each of the table's fields, with its kind of match and its width.
    pub fn key(&'static self, key: &TableKey) -> Result<Key, String> {
        if key.fields.len() != self.key.len() {
            return Err(format!("{} has {} key fields", self.name, self.key.len()));
        }
        let decode = |field: &'static Field| {
            let wanted = match (key.fields.iter().find(|it| it.id == field.id), &*field.match_type)
            {
                (Some(KeyField { exact: Some(it), .. }), "Exact") => {
                    Match::Exact(field.number(&it.value)?)
                }
                (Some(KeyField { ternary: Some(it), .. }), "Ternary") => Match::Ternary {
                    value: field.number(&it.value)?,
                    mask: field.number(&it.mask)?,
                },
                (_, kind) => {
                    return Err(format!("{} needs a match of the kind {kind}", field.name));
                }
            };
            Ok((&*field.name, wanted))
        };
        self.key.iter().map(decode).collect()
    }

    /// Checks that data have each field of their action, or of the table if that has no actions.
    pub fn data(&'static self, data: &TableData) -> Result<(&'static str, Data), String> {
        let (action, fields): (_, Vec<_>) =
            match self.action_specs.iter().find(|action| action.id == data.action) {
                Some(action) => (&*action.name, action.data.iter().collect()),
                None if self.action_specs.is_empty() => ("", self.singletons().collect()),
                None => return Err(format!("{} has no action {}", self.name, data.action)),
            };
        if data.fields.len() != fields.len() {
            return Err(format!("{} takes {} data fields", self.name, fields.len()));
        }
        let decode = |field: &'static Field| {
            let given = data.fields.iter().find(|it| it.id == field.id);
            Ok((&*field.name, field.values(given.ok_or(format!("{} is missing", field.name))?)?))
        };
        Ok((action, fields.into_iter().map(decode).collect::<Result<_, String>>()?))
    }

    /// The data of a table that has one number in an entry.
    pub fn single(&self, bytes: &[u8]) -> TableData {
        let number = Some(bytes.to_vec());
        let field =
            |it: &Field| DataField { id: it.id, number: number.clone(), ..Default::default() };
        TableData { action: 0, fields: self.singletons().map(field).collect() }
    }

    fn singletons(&self) -> impl Iterator<Item = &Field> {
        self.data.iter().filter_map(|datum| datum.singleton.as_ref())
    }
}

impl Field {
    fn values(&self, given: &DataField) -> Result<Vec<u64>, String> {
        match (given, &*self.r#type.r#type, self.repeated) {
            (DataField { text: Some(_), .. }, "string", false) => Ok(Vec::new()),
            (DataField { flag: Some(flag), .. }, "bool", false) => Ok(vec![u64::from(*flag)]),
            (DataField { number: Some(bytes), .. }, _, false) => Ok(vec![self.number(bytes)?]),
            (DataField { flags: Some(list), .. }, "bool", true)
            | (DataField { numbers: Some(list), .. }, "uint8" | "uint16" | "uint32", true) => {
                Ok(list.values.iter().map(|&value| value.into()).collect())
            }
            _ => Err(format!("{} has another type", self.name)),
        }
    }

    fn number(&self, bytes: &[u8]) -> Result<u64, String> {
        let Type { r#type, width } = &self.r#type;
        let width = width.or_else(|| r#type.strip_prefix("uint")?.parse().ok());
        let fits = |width: &usize| {
            bytes.len() == width.div_ceil(8) && u128::from(number(bytes)) >> width == 0
        };
        let unfit = || format!("{bytes:?} does not fit {}", self.name);
        width.filter(fits).map(|_| number(bytes)).ok_or_else(unfit)
    }
}
