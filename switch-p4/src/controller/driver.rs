//! A switch's tables, ports and counters, over BF Runtime.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use chelate::config::{Fec, FrontPort, SwitchPort};
use rbfrt::SwitchConnection;
use rbfrt::error::RBFRTError;
use rbfrt::table::{MatchValue, Request, TableEntry, TableOperation};
use tokio::runtime::{self, Runtime};

use super::ControlError;
use crate::write::number;
use crate::{Entry, Match, Member, Port, Source, Write};

/// The tables that a controller fills. The first lets frames in, so it is emptied first.
const TABLES: [&str; 10] = [
    "pipe.Ingress.groups",
    "pipe.Ingress.arp",
    "pipe.Ingress.senders",
    "pipe.Ingress.receivers",
    "pipe.Ingress.quorums",
    "pipe.Ingress.checkpoint",
    "pipe.Ingress.window",
    "pipe.Ingress.clock",
    "pipe.Egress.addresses",
    "pipe.Egress.loss",
];
const PRIORITY: &str = "$MATCH_PRIORITY";
const PACKETS: &str = "$COUNTER_SPEC_PKTS";
/// How long the server may take over a request.
const PATIENCE: Duration = Duration::from_secs(10);
const PROGRAM_CURE: &str =
    "check that bf_switchd runs, with the program of this version of chelate";

/// What tells an entry from all others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub table: &'static str,
    pub fields: BTreeMap<String, Match>,
}

/// An entry's action data.
pub type Data = BTreeMap<String, u64>;

/// An entry in a form that does not depend on the order of its fields.
pub fn keyed(entry: &Entry) -> (Key, Data) {
    let key = Key { table: entry.table, fields: entry.key.iter().cloned().collect() };
    (key, entry.data.iter().cloned().collect())
}

/// A connection. Each call blocks until the switch has done it.
pub struct Driver {
    switch: SwitchConnection,
    runtime: Runtime,
    address: SocketAddrV4,
    /// What the tables hold. BF Runtime lets one client bind to a program, so only this changes it.
    entries: BTreeMap<Key, Data>,
}

impl Driver {
    /// Connects, and reads the tables.
    pub fn connect(address: SocketAddrV4) -> Result<Self, ControlError> {
        let unreachable = |cause: String| ControlError::Unreachable(address, cause);
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| unreachable(error.to_string()))?;
        let builder = SwitchConnection::builder(&address.ip().to_string(), address.port());
        let connected = patiently(&runtime, builder.p4_name(Source::NAME).connect());
        let switch = connected.map_err(unreachable)?.map_err(|error| match error {
            RBFRTError::ConnectionError { .. } => unreachable(cause(&error)),
            _ => ControlError::NoProgram(cause(&error)),
        })?;
        let mut driver = Self { switch, runtime, address, entries: BTreeMap::new() };
        for table in TABLES {
            let held = driver.read(table, PROGRAM_CURE)?;
            driver.entries.extend(held.iter().map(|entry| decode(table, entry)));
        }
        Ok(driver)
    }

    /// The entries of all the program's tables.
    pub fn entries(&self) -> &BTreeMap<Key, Data> {
        &self.entries
    }

    /// Empties the program's tables, so that the chip drops everything.
    pub fn clear(&mut self) -> Result<(), ControlError> {
        for table in TABLES {
            self.call(format!("empty {table}"), PROGRAM_CURE, self.switch.clear_table(table))?;
        }
        self.entries.clear();
        Ok(())
    }

    /// Does writes one by one. In a batch, the server would go on after one that failed.
    pub fn write(&mut self, writes: &[Write]) -> Result<(), ControlError> {
        writes.iter().try_for_each(|write| match write {
            Write::Entry(entry) => self.set_entry(entry),
            Write::Register { name, index, value } => {
                let field = format!("{}.f1", name.trim_start_matches("pipe."));
                let cell = indexed(name, "$REGISTER_INDEX", *index).action_data(&field, *value);
                self.insert(cell)
            }
            Write::Multicast { id, members } => self.set_multicast(*id, members),
        })
    }

    /// The device port behind a name on the front panel.
    pub fn device_port(&self, name: FrontPort) -> Result<Port, ControlError> {
        let key = MatchValue::exact(name.to_string());
        let request = Request::new("$PORT_STR_INFO").match_key("$PORT_NAME", key);
        let found = async {
            let entries = self.switch.get_table_entries(request).await?;
            let entry =
                entries.first().ok_or(RBFRTError::PortNotFound { name: name.to_string() })?;
            Ok(Port(number(entry.get_action_data("$DEV_PORT")?.get_data()) as u16))
        };
        let cure = "use a name that `pm show -a` lists in the switch's ucli";
        self.call(format!("find port {name}"), cure, found)
    }

    /// Enables a port. One that is already so is left alone, and keeps its link.
    pub fn enable(&self, port: Port, wanted: &SwitchPort) -> Result<(), ControlError> {
        let cure = "choose a speed and a FEC that the port supports, and delete other channels of \
                    its cage with `pm port-del` in the switch's ucli";
        let fec = match wanted.fec {
            Fec::None => "BF_FEC_TYP_NONE",
            Fec::Fc => "BF_FEC_TYP_FC",
            Fec::Rs => "BF_FEC_TYP_REED_SOLOMON",
        };
        let negotiation = match wanted.autonegotiation {
            None => "PM_AN_DEFAULT",
            Some(true) => "PM_AN_FORCE_ENABLE",
            Some(false) => "PM_AN_FORCE_DISABLE",
        };
        let key = indexed("$PORT", "$DEV_PORT", port.0.into());
        let request = (key.clone())
            .action_data("$SPEED", format!("BF_SPEED_{}G", wanted.speed as u16))
            .action_data("$FEC", fec)
            .action_data("$AUTO_NEGOTIATION", negotiation)
            .action_data("$LOOPBACK_MODE", "BF_LPBK_NONE")
            .action_data("$PORT_ENABLE", true);

        let ports = self.read("$PORT", cure)?;
        let held = ports.iter().find(|entry| has_index(entry, port.0.into()));
        let is_as_wanted = |held: &TableEntry| {
            // Some servers put a control character before a string.
            request.get_action_data().iter().all(|field| {
                let held = held.get_action_data(field.get_key());
                held.is_ok_and(|held| held.get_data().ends_with(field.get_data()))
            })
        };
        if held.is_some_and(is_as_wanted) {
            return Ok(());
        }
        let replace = async {
            if held.is_some() {
                self.switch.delete_table_entry(key).await?;
            }
            self.switch.write_table_entry(request).await
        };
        self.call(format!("set up port {}", wanted.name), cure, replace)
    }

    /// Zeroes cells of a counter.
    pub fn zero(&self, name: &str, cells: impl Iterator<Item = usize>) -> Result<(), ControlError> {
        let zero = |cell| indexed(name, "$COUNTER_INDEX", cell).action_data(PACKETS, 0u64);
        let write = self.switch.update_table_entries(cells.map(zero).collect());
        self.call(format!("zero {name}"), PROGRAM_CURE, write)
    }

    /// Reads cells of a counter from the chip. Without a sync, the server would give old values.
    pub fn count(&self, name: &str, cells: &[usize]) -> Result<Vec<u64>, ControlError> {
        let read = async {
            let sync = Request::new(name).operation(TableOperation::SyncCounters);
            self.switch.execute_operation(sync).await?;
            let requests = cells.iter().map(|&cell| indexed(name, "$COUNTER_INDEX", cell));
            let entries = self.switch.get_tables_entries(requests.collect()).await?;
            let packets =
                |entry: &TableEntry| Ok(number(entry.get_action_data(PACKETS)?.get_data()));
            entries.iter().map(packets).collect()
        };
        self.call(format!("read {name}"), PROGRAM_CURE, read)
    }

    /// An entry that is there is modified, and never missing for a moment.
    fn set_entry(&mut self, entry: &Entry) -> Result<(), ControlError> {
        let mut request = Request::new(entry.table).action(entry.action);
        for (name, wanted) in &entry.key {
            request = match *wanted {
                Match::Exact(value) => request.match_key(name, MatchValue::exact(value)),
                Match::Ternary { value, mask } => request
                    .match_key(name, MatchValue::ternary(value, mask))
                    .match_key(PRIORITY, MatchValue::exact(0u32)),
            };
        }
        for (name, value) in &entry.data {
            request = request.action_data(name, *value);
        }
        let (key, data) = keyed(entry);
        match self.entries.get(&key) {
            None => self.insert(request)?,
            Some(held) if *held == data => {}
            Some(_) => {
                let modify = self.switch.update_table_entry(request);
                self.call(format!("change {}", entry.table), PROGRAM_CURE, modify)?;
            }
        }
        self.entries.insert(key, data);
        Ok(())
    }

    fn set_multicast(&self, id: u16, members: &[Member]) -> Result<(), ControlError> {
        let group = indexed("$pre.mgid", "$MGID", id.into());
        // `rbfrt` cannot read these tables. If what is there cannot be deleted, adding says so.
        let delete = |key: &Request| {
            patiently(&self.runtime, self.switch.delete_table_entry(key.clone())).ok();
        };
        delete(&group);
        let mut nodes = Vec::new();
        for member in members {
            let node_id = u32::from(id) << 8 | u32::from(member.replication_id);
            let node = indexed("$pre.node", "$MULTICAST_NODE_ID", node_id as usize);
            delete(&node);
            self.insert(
                node.action_data("$MULTICAST_RID", member.replication_id)
                    .action_data_repeated("$MULTICAST_LAG_ID", Vec::<u32>::new())
                    .action_data_repeated("$DEV_PORT", vec![member.port.0]),
            )?;
            nodes.push(node_id);
        }
        self.insert(
            group
                .action_data_repeated("$MULTICAST_NODE_L1_XID_VALID", vec![false; nodes.len()])
                .action_data_repeated("$MULTICAST_NODE_L1_XID", vec![0u16; nodes.len()])
                .action_data_repeated("$MULTICAST_NODE_ID", nodes),
        )
    }

    fn insert(&self, request: Request) -> Result<(), ControlError> {
        let doing = format!("write to {}", request.get_table_name());
        self.call(doing, PROGRAM_CURE, self.switch.write_table_entry(request))
    }

    fn read(&self, table: &str, cure: &'static str) -> Result<Vec<TableEntry>, ControlError> {
        let read = self.switch.get_table_entries(Request::new(table));
        let mut entries = self.call(format!("read {table}"), cure, read)?;
        entries.retain(|entry| !entry.default_entry);
        Ok(entries)
    }

    fn call<T>(
        &self,
        doing: String,
        cure: &'static str,
        request: impl Future<Output = Result<T, RBFRTError>>,
    ) -> Result<T, ControlError> {
        patiently(&self.runtime, request)
            .map_err(|cause| ControlError::Unreachable(self.address, cause))?
            .map_err(|error| ControlError::Request { doing, cause: cause(&error), cure })
    }
}

fn patiently<T>(runtime: &Runtime, work: impl Future<Output = T>) -> Result<T, String> {
    let outcome = runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    outcome.map_err(|_| format!("no answer in {PATIENCE:?}"))
}

/// An error without the dump of gRPC's status.
fn cause(error: &RBFRTError) -> String {
    match error {
        RBFRTError::GRPCError { message, .. } => message.clone(),
        RBFRTError::ConnectionError { orig_e, .. } => {
            let chain = std::iter::successors(orig_e.source(), |error| error.source());
            chain.last().map_or_else(|| orig_e.to_string(), ToString::to_string)
        }
        other => other.to_string(),
    }
}

fn indexed(table: &str, key: &str, index: usize) -> Request {
    Request::new(table).match_key(key, MatchValue::exact(index as u64))
}

fn has_index(entry: &TableEntry, index: u64) -> bool {
    entry.match_keys.values().any(|key| matching(key) == Some(Match::Exact(index)))
}

fn decode(table: &'static str, entry: &TableEntry) -> (Key, Data) {
    let fields = entry.match_keys.iter().filter(|(name, _)| *name != PRIORITY);
    let fields = fields.filter_map(|(name, key)| Some((name.clone(), matching(key)?))).collect();
    let data = entry.action_data.iter().map(|it| (it.get_key().into(), number(it.get_data())));
    (Key { table, fields }, data.collect())
}

fn matching(key: &MatchValue) -> Option<Match> {
    match key {
        MatchValue::ExactValue { bytes } => Some(Match::Exact(number(bytes))),
        MatchValue::Ternary { value, mask } => {
            Some(Match::Ternary { value: number(value), mask: number(mask) })
        }
        MatchValue::RangeValue { .. } | MatchValue::LPM { .. } => None,
    }
}
