//! What the compiler said is about this source, and agrees with what a controller writes.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use chelate_core::Time;
use chelate_protocols::ledger::Link;
use chelate_protocols::switchbft;
use chelate_switch_p4::{
    Entry, GROUPS, Match, Mode, REPLICAS, ROWS, SCHEMA, STEPS, Source, Write, set_clock,
};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::rig::{self, Rig};

const RECORD: &str = include_str!("../../compiled/record.json");

#[test]
fn the_record_is_of_this_source() {
    let record: Value = serde_json::from_str(RECORD).unwrap();
    let text: String = Source::shipped().files.into_iter().map(|(_, text)| text).collect();
    let hash = format!("{:x}", Sha256::digest(text));
    assert_eq!(record["source_sha256"], hash, "the program has changed; run scripts/compile-p4");
    for chip in ["tofino", "tofino2"] {
        assert_eq!(record[chip][REPLICAS.to_string()]["assembles"], true, "{chip}");
    }
}

#[test]
fn every_write_suits_the_compilers_schema() {
    let schema: Value = serde_json::from_str(SCHEMA).unwrap();
    let table = |name| named(&schema["tables"], name);
    let group = rig::group(switchbft::PROTOCOL, GROUPS as u16 - 1, REPLICAS, ROWS);
    let Rig { tenant, .. } =
        Rig::new(&mut rig::shipped(), Mode::SwitchBft, &group, Link::default());
    let mut writes = tenant.set_up(Link::default());
    writes.extend(set_clock(Time::NEVER, 0));
    writes.push(tenant.set_loss(1.0));

    let mut written = BTreeSet::new();
    for write in &writes {
        match write {
            Write::Entry(entry) => {
                check_entry(entry, table(entry.table));
                written.insert(entry.table);
            }
            Write::Register { name, .. } => assert_eq!(table(name)["size"], GROUPS),
            Write::Multicast { .. } => {}
        }
    }
    let is_constant =
        |it: &Value| it["attributes"].as_array().unwrap().contains(&"ConstTable".into());
    let tables = schema["tables"].as_array().unwrap().iter();
    let open = tables.filter(|it| it["table_type"] == "MatchAction_Direct" && !is_constant(it));
    assert_eq!(written, open.map(|table| table["name"].as_str().unwrap()).collect());
    assert_eq!(table("pipe.Ingress.digest_0.cells")["size"], GROUPS as u64 * ROWS);
    assert_eq!(table("pipe.Ingress.steps")["size"], GROUPS * STEPS.len());
}

fn check_entry(entry: &Entry, table: &Value) {
    let fits = |value: u64, field: &Value| {
        assert_eq!(value >> field["type"]["width"].as_u64().unwrap(), 0, "{field}");
    };
    let keys = table["key"].as_array().unwrap().iter();
    assert_eq!(keys.filter(|key| key["name"] != "$MATCH_PRIORITY").count(), entry.key.len());
    for (name, wanted) in &entry.key {
        let (kind, value) = match *wanted {
            Match::Exact(value) => ("Exact", value),
            Match::Ternary { value, mask } => ("Ternary", value | mask),
        };
        assert_eq!(named(&table["key"], name)["match_type"], kind);
        fits(value, named(&table["key"], name));
    }
    let data = &named(&table["action_specs"], entry.action)["data"];
    assert_eq!(data.as_array().unwrap().len(), entry.data.len());
    entry.data.iter().for_each(|(name, value)| fits(*value, named(data, name)));
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item["name"] == name);
    found.unwrap_or_else(|| panic!("the schema has no {name}"))
}

#[test]
fn the_script_says_when_there_is_no_compiler() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/compile-p4");
    let output = Command::new(script).arg("no-such-p4c").output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("there is no compiler 'no-such-p4c'"));
}
