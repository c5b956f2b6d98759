//! An interpreter, for tests, of the subset of P4-16 and TNA that the program uses.
//!
//! It models one pipe, with the multicast engine, and takes one packet at a time. It is stricter
//! than a chip: it refuses a construct that it does not know, and it stops at a second access to a
//! register in one pass and at any use of a value that P4 leaves undefined. It knows nothing of
//! stages or memory, which are the compiler's business, nor of queues.

macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::interpreter::Refusal(format!($($message)+)))
    };
}

mod code;
mod load;
mod pass;
mod preprocess;
mod scope;
mod syntax;

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use self::code::{Array, Choice, Code, Table, mask};
use self::pass::{Memory, Pass};
use crate::{Entry, Match, Member, Port, Source, Write};

/// The length of the port's metadata, which precedes each packet on Tofino 1.
const PORT_METADATA_BYTES: usize = 8;

/// A program that the interpreter does not understand, or a write that does not suit the program.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// Something that a program did with a packet, and that a chip cannot do or does not define.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// A register has one access in a pass.
    #[error("a second access to {0} in one pass")]
    SecondAccess(String),
    /// A field was used before it was set, or while its header was invalid.
    #[error("{0} is undefined")]
    Undefined(String),
    /// An index lay outside a register or a counter.
    #[error("{0} has no cell {1}")]
    OutOfRange(String, u64),
    /// A packet that ended within a header was not dropped.
    #[error("a packet that ends within a header was sent on")]
    Truncated,
}

/// A loaded program, with its tables and registers. Names are those of the compiler's schema.
pub struct Chip {
    code: Code,
    memory: Memory,
    multicast: BTreeMap<u64, Vec<Member>>,
}

impl Chip {
    /// Loads a program, with empty tables and zeroed registers. The seed is for `Random`.
    pub fn load(source: &Source, seed: u64) -> Result<Self, Refusal> {
        let text = preprocess::expand(source)?;
        let code = load::load(&syntax::parse(&text)?)?;
        let zeroed = |arrays: &[Array]| arrays.iter().map(|array| vec![0; array.size]).collect();
        let memory = Memory {
            registers: zeroed(&code.registers),
            counters: zeroed(&code.counters),
            random: SmallRng::seed_from_u64(seed),
        };
        Ok(Self { code, memory, multicast: BTreeMap::new() })
    }

    /// Takes an Ethernet frame that arrives when the chip's 48-bit clock reads `nanoseconds`.
    /// Returns the frames that leave, each with its port.
    pub fn process(
        &mut self,
        port: Port,
        packet: &[u8],
        nanoseconds: u64,
    ) -> Result<Vec<(Port, Vec<u8>)>, Fault> {
        let (code, intrinsics) = (&self.code, &self.code.intrinsics);
        let input = [&port.0.to_be_bytes()[..], &[0; PORT_METADATA_BYTES], packet].concat();
        let mut pass = Pass::new(code, &mut self.memory, &input);
        pass.cells[intrinsics.timestamp] = Some(nanoseconds & mask(48));
        let Some(packet) = pass.run(&code.ingress)? else { return Ok(Vec::new()) };

        let unicast = pass.cells[intrinsics.unicast];
        let unicast = unicast.map(|port| Member { port: Port(port as u16), replication_id: 0 });
        let multicast = pass.cells[intrinsics.multicast].and_then(|id| self.multicast.get(&id));
        let copies = unicast.iter().chain(multicast.into_iter().flatten());
        if pass.cells[intrinsics.bypass_egress] == Some(1) {
            return Ok(copies.map(|copy| (copy.port, packet.clone())).collect());
        }
        let egress = |&Member { port, replication_id }| {
            let input =
                [&port.0.to_be_bytes()[..], &replication_id.to_be_bytes(), &packet].concat();
            let output = Pass::new(code, &mut self.memory, &input).run(&code.egress);
            output.map(|packet| Some((port, packet?))).transpose()
        };
        copies.filter_map(egress).collect()
    }

    /// Does a controller's write, after checking its names and widths.
    pub fn write(&mut self, write: &Write) -> Result<(), Refusal> {
        match *write {
            Write::Entry(ref entry) => self.insert(entry)?,
            Write::Register { ref name, index, value } => {
                let register = find(&self.code.registers, name, index)?;
                let value = fit(name, value, self.code.registers[register].width)?;
                self.memory.registers[register][index] = value;
            }
            Write::Multicast { id: 0, .. } => refuse!("multicast group 0 means none"),
            Write::Multicast { id, ref members } => {
                self.multicast.insert(id.into(), members.clone());
            }
        }
        Ok(())
    }

    /// Reads a register's cell.
    pub fn register(&self, name: &str, index: usize) -> Result<u64, Refusal> {
        Ok(self.memory.registers[find(&self.code.registers, name, index)?][index])
    }

    /// Reads a counter's cell, in packets.
    pub fn counter(&self, name: &str, index: usize) -> Result<u64, Refusal> {
        Ok(self.memory.counters[find(&self.code.counters, name, index)?][index])
    }

    /// Sets a counter's cell.
    pub fn set_counter(&mut self, name: &str, index: usize, packets: u64) -> Result<(), Refusal> {
        self.memory.counters[find(&self.code.counters, name, index)?][index] = packets;
        Ok(())
    }

    /// Deletes all of a table's entries.
    pub fn clear_table(&mut self, name: &str) -> Result<(), Refusal> {
        self.table(name).map(|table| table.entries.clear())
    }

    fn table(&mut self, name: &str) -> Result<&mut Table, Refusal> {
        let mut tables = self.code.tables.iter_mut();
        let found = tables.find(|table| table.name == name && !table.is_constant);
        found.ok_or_else(|| Refusal(format!("no table {name} can be written")))
    }

    fn insert(&mut self, entry: &Entry) -> Result<(), Refusal> {
        let (name, table) = (entry.table, self.table(entry.table)?);
        let mut actions = table.actions.iter();
        let Some(action) = actions.position(|(action, only)| action.name == entry.action && !only)
        else {
            refuse!("no entry of {name} can have the action {}", entry.action);
        };
        let parameters = &table.actions[action].0.parameters;
        if (entry.key.len(), entry.data.len()) != (table.keys.len(), parameters.len()) {
            refuse!("{name} takes {} keys and {} data", table.keys.len(), parameters.len());
        }

        let patterns = table.keys.iter().map(|key| match named(&entry.key, &key.name)? {
            Match::Exact(value) if !key.is_ternary => {
                Ok((fit(&key.name, value, key.width)?, mask(key.width)))
            }
            Match::Ternary { value, mask } if key.is_ternary => {
                Ok((fit(&key.name, value, key.width)? & mask, fit(&key.name, mask, key.width)?))
            }
            _ => refuse!("{} has another kind of match", key.name),
        });
        let patterns: Vec<_> = patterns.collect::<Result<_, _>>()?;
        let arguments = parameters.iter().map(|parameter| {
            fit(&parameter.name, named(&entry.data, &parameter.name)?, parameter.width)
        });
        let choice = Choice { action, arguments: arguments.collect::<Result<_, _>>()? };

        match table.entries.iter().position(|(kept, _)| *kept == patterns) {
            Some(index) => table.entries[index].1 = choice,
            None if table.entries.len() < table.size => table.entries.push((patterns, choice)),
            None => refuse!("{name} is full"),
        }
        Ok(())
    }
}

fn find(arrays: &[Array], name: &str, index: usize) -> Result<usize, Refusal> {
    let found = arrays.iter().position(|array| array.name == name && index < array.size);
    found.ok_or_else(|| Refusal(format!("there is no {name}[{index}]")))
}

fn named<T: Copy>(fields: &[(String, T)], name: &str) -> Result<T, Refusal> {
    let found = fields.iter().find(|(field, _)| field == name);
    found.map(|&(_, value)| value).ok_or_else(|| Refusal(format!("{name} is missing")))
}

fn fit(name: &str, value: u64, width: u32) -> Result<u64, Refusal> {
    if value > mask(width) {
        refuse!("{value} does not fit the {width} bits of {name}");
    }
    Ok(value)
}
