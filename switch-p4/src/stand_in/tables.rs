//! BF Runtime's reads and writes, done on the interpreter.

use std::collections::{BTreeMap, BTreeSet};

use chelate::config::FrontPort;

use super::proto::{DELETE, Entity, INSERT, MODIFY, Operation, TableEntry, Update};
use super::schema::{Data, Key, Table};
use crate::interpreter::Chip;
use crate::{Entry, Match, Member, Port, Write};

/// The priority of a ternary entry, which the interpreter has no use for.
const PRIORITY: &str = "$MATCH_PRIORITY";

/// A chip and its driver.
pub struct Tables {
    pub chip: Chip,
    /// The entries of each table, as they were written and as they were decoded.
    entries: BTreeMap<&'static str, BTreeMap<Key, (TableEntry, Data)>>,
    /// The counters' cells as of their last sync, which is what a read gives.
    synced: BTreeMap<(&'static str, usize), u64>,
    /// How often a port has been added, which takes its link down.
    pub ports_added: usize,
}

impl Tables {
    pub fn new(chip: Chip) -> Self {
        Self { chip, entries: BTreeMap::new(), synced: BTreeMap::new(), ports_added: 0 }
    }

    /// The ports that carry frames.
    pub fn enabled(&self) -> BTreeSet<Port> {
        let ports = self.entries.get("$PORT").into_iter().flatten();
        let enabled = ports.filter(|(_, (_, data))| data["$PORT_ENABLE"] == [1]);
        enabled.map(|(key, _)| Port(index(key) as u16)).collect()
    }

    pub fn update(&mut self, update: Update) -> Result<(), String> {
        let entry = match update.entity {
            Entity { entry: Some(entry), .. } => entry,
            Entity { operation: Some(operation), .. } => return self.sync(&operation),
            _ => return Err("an update of nothing".into()),
        };
        let table = Table::find(entry.table)?;
        let name = &*table.name;
        let key = entry.key.as_ref().map(|key| table.key(key)).transpose()?;
        let is_array = matches!(&*table.table_type, "Register" | "Counter");
        let entries = self.entries.entry(name).or_default();
        match (update.kind, key) {
            (DELETE, None) => {
                entries.clear();
                self.chip.clear_table(name).map_err(|refusal| refusal.to_string())
            }
            (DELETE, Some(key)) if table.table_type == "Fixed" => self.delete(name, &key),
            (kind @ (INSERT | MODIFY), Some(key)) => {
                if !is_array && entries.contains_key(&key) != (kind == MODIFY) {
                    let state = if kind == MODIFY { "does not exist" } else { "exists already" };
                    return Err(format!("the entry of {name} {state}"));
                }
                let (action, data) = table.data(&entry.data)?;
                self.apply(table, &key, action, &data)?;
                self.entries.entry(name).or_default().insert(key, (entry, data));
                Ok(())
            }
            (kind, _) => Err(format!("no update of the kind {kind} is known for {name}")),
        }
    }

    pub fn read(&self, entity: Entity) -> Result<Vec<Entity>, String> {
        let wanted = entity.entry.ok_or("a read of no entry")?;
        let table = Table::find(wanted.table)?;
        let name = &*table.name;
        let found = |entry| Entity { entry: Some(entry), operation: None };
        let data = match (&wanted.key, &*table.table_type) {
            (None, _) => {
                let entries = self.entries.get(name).into_iter().flatten();
                return Ok(entries.map(|(_, (entry, _))| found(entry.clone())).collect());
            }
            (Some(key), "Counter") => {
                let packets = self.synced.get(&(name, index(&table.key(key)?)));
                table.single(&packets.unwrap_or(&0).to_be_bytes())
            }
            (Some(key), _) if name == "$PORT_STR_INFO" => {
                let text = key.fields.first().and_then(|field| field.exact.as_ref());
                let front = text.and_then(|text| str::from_utf8(&text.value).ok()?.parse().ok());
                let port = front.and_then(device_port).ok_or("Object not found")?;
                table.single(&u32::from(port.0).to_be_bytes())
            }
            _ => return Err(format!("no read by key is known for {name}")),
        };
        Ok(vec![found(TableEntry { data, ..wanted })])
    }

    fn apply(
        &mut self,
        table: &'static Table,
        key: &Key,
        action: &'static str,
        data: &Data,
    ) -> Result<(), String> {
        let name = &*table.name;
        let value = || data.values().flatten().sum();
        let done = match (name, &*table.table_type) {
            ("$PORT", _) => {
                self.ports_added += 1;
                Ok(())
            }
            ("$pre.node", _) => Ok(()),
            ("$pre.mgid", _) => {
                let members = self.members(data)?;
                self.chip.write(&Write::Multicast { id: index(key) as u16, members })
            }
            (_, "Register") => {
                let (name, index, value) = (name.into(), index(key), value());
                self.chip.write(&Write::Register { name, index, value })
            }
            (_, "Counter") => self.chip.set_counter(name, index(key), value()),
            _ => {
                let key = key.iter().filter(|(name, _)| **name != PRIORITY);
                let key = key.map(|(&name, &wanted)| (name.into(), wanted)).collect();
                let data = data.iter().map(|(&name, value)| (name.into(), value[0])).collect();
                self.chip.write(&Write::Entry(Entry { table: name, key, action, data }))
            }
        };
        done.map_err(|refusal| refusal.to_string())
    }

    fn members(&self, group: &Data) -> Result<Vec<Member>, String> {
        if group.values().any(|list| list.len() != group["$MULTICAST_NODE_ID"].len()) {
            return Err("the lists of a multicast group differ in length".into());
        }
        let mut members = Vec::new();
        for &id in &group["$MULTICAST_NODE_ID"] {
            let key = Key::from([("$MULTICAST_NODE_ID", Match::Exact(id))]);
            let node = self.entries.get("$pre.node").and_then(|nodes| nodes.get(&key));
            let (_, node) = node.ok_or(format!("there is no multicast node {id}"))?;
            let replication_id = node["$MULTICAST_RID"][0] as u16;
            let member = |&port| Member { port: Port(port as u16), replication_id };
            members.extend(node["$DEV_PORT"].iter().map(member));
        }
        Ok(members)
    }

    fn delete(&mut self, name: &'static str, key: &Key) -> Result<(), String> {
        self.entries.entry(name).or_default().remove(key).ok_or("Object not found")?;
        if name == "$pre.mgid" {
            let empty = Write::Multicast { id: index(key) as u16, members: Vec::new() };
            self.chip.write(&empty).map_err(|refusal| refusal.to_string())?;
        }
        Ok(())
    }

    fn sync(&mut self, operation: &Operation) -> Result<(), String> {
        let table = Table::find(operation.table)?;
        if table.table_type != "Counter" || !["Sync", "SyncCounters"].contains(&&*operation.name) {
            return Err(format!("{} has no operation {}", table.name, operation.name));
        }
        let cells =
            (0..).map_while(|cell| Some((cell, self.chip.counter(&table.name, cell).ok()?)));
        self.synced.extend(cells.map(|(cell, packets)| ((&*table.name, cell), packets)));
        Ok(())
    }
}

/// The board: cages 1 to 16 are on pipe 1, and 17 to 33 on pipe 0.
pub fn device_port(FrontPort { cage, channel }: FrontPort) -> Option<Port> {
    let first = match cage {
        1..=16 => 128 + 4 * (cage - 1),
        17..=33 => 4 * (cage - 17),
        _ => return None,
    };
    (channel < 4).then_some(Port(first + u16::from(channel)))
}

/// The value of a key that has one exact field.
fn index(key: &Key) -> usize {
    match key.values().next() {
        Some(&Match::Exact(index)) => index as usize,
        _ => unreachable!("the schema gives this table an exact key"),
    }
}
