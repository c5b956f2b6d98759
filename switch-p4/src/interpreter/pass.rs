//! One packet's way through ingress or egress.

use etherparse::checksum::Sum16BitWords;
use rand::RngCore;
use rand::rngs::SmallRng;

use super::Fault;
use super::code::{Cell, Code, Gress, Header, Operator, Patterns, Step, Value, mask};

/// The architecture's `PARSER_ERROR_PARTIAL_HDR`.
const PARTIAL_HEADER: u64 = 2;

/// What outlives a packet.
pub(super) struct Memory {
    pub registers: Vec<Vec<u64>>,
    pub counters: Vec<Vec<u64>>,
    pub random: SmallRng,
}

pub(super) struct Pass<'a> {
    code: &'a Code,
    memory: &'a mut Memory,
    /// `None` is what P4 leaves undefined.
    pub cells: Vec<Option<u64>>,
    accessed: Vec<bool>,
    /// What the parser has not taken, or `None` once it has wanted more than there is.
    input: Option<&'a [u8]>,
    output: Vec<u8>,
}

impl<'a> Pass<'a> {
    pub fn new(code: &'a Code, memory: &'a mut Memory, packet: &'a [u8]) -> Self {
        Self {
            code,
            memory,
            cells: code.cells.iter().map(|&(_, initial)| initial).collect(),
            accessed: vec![false; code.registers.len()],
            input: Some(packet),
            output: Vec::with_capacity(packet.len()),
        }
    }

    /// Returns the packet that leaves, unless it is dropped.
    pub fn run(&mut self, gress: &Gress) -> Result<Option<Vec<u8>>, Fault> {
        let mut next = Some(0);
        while let Some(state) = next.map(|index| &gress.parser[index]) {
            self.steps(&state.body)?;
            if self.input.is_none() {
                self.cells[self.code.intrinsics.parser_error] = Some(PARTIAL_HEADER);
                break;
            }
            next = self.lookup(state.keys.iter(), &state.cases)?.copied().flatten();
        }
        self.steps(&gress.control)?;
        if self.read(gress.drop)? & 1 == 1 {
            return Ok(None);
        }
        self.steps(&gress.deparser)?;
        self.output.extend_from_slice(self.input.ok_or(Fault::Truncated)?);
        Ok(Some(std::mem::take(&mut self.output)))
    }

    fn steps(&mut self, steps: &[Step]) -> Result<(), Fault> {
        steps.iter().try_for_each(|step| self.step(step))
    }

    fn step(&mut self, step: &Step) -> Result<(), Fault> {
        match step {
            Step::Assign(cell, value) => self.cells[*cell] = Some(self.value(value)?),
            Step::If(condition, then, otherwise) => {
                let holds = self.value(condition)? == 1;
                self.steps(if holds { then } else { otherwise })?;
            }
            Step::Apply(table) => {
                let table = &self.code.tables[*table];
                let found = self.lookup(table.keys.iter().map(|key| &key.value), &table.entries)?;
                let choice = found.unwrap_or(&table.default);
                let (action, _) = &table.actions[choice.action];
                for (parameter, &argument) in action.parameters.iter().zip(&choice.arguments) {
                    self.cells[parameter.cell] = Some(argument);
                }
                self.steps(&action.body)?;
            }
            Step::Execute(action, index) => self.execute(*action, index)?,
            Step::Count(counter, index) => {
                let index = self.value(index)?;
                let name = &self.code.counters[*counter].name;
                *element(&mut self.memory.counters[*counter], index, name)? += 1;
            }
            Step::SetValid(header, valid) => {
                if self.cells[header.valid].replace(u64::from(*valid)) != Some(1) || !valid {
                    header.fields.iter().for_each(|&(cell, _)| self.cells[cell] = None);
                }
            }
            Step::Extract(header) => self.extract(header),
            Step::Skip(bytes) => self.input = self.input.and_then(|input| input.get(*bytes..)),
            Step::Emit(header) if self.cells[header.valid] == Some(1) => {
                let mut packer = Packer::default();
                for &(cell, width) in &header.fields {
                    packer.push(self.read(cell)?, width, &mut self.output);
                }
            }
            Step::Emit(_) => {}
        }
        Ok(())
    }

    fn extract(&mut self, header: &Header) {
        let length = header.fields.iter().map(|&(_, width)| width as usize).sum::<usize>() / 8;
        let split = self.input.and_then(|input| input.split_at_checked(length));
        self.input = split.map(|(_, rest)| rest);
        let Some((bytes, _)) = split else { return };
        let (mut taken, mut bits, mut spare) = (0, 0u128, 0);
        for &(cell, width) in &header.fields {
            while spare < width {
                (bits, spare, taken) = (bits << 8 | u128::from(bytes[taken]), spare + 8, taken + 1);
            }
            spare -= width;
            self.cells[cell] = Some((bits >> spare) as u64 & mask(width));
        }
        self.cells[header.valid] = Some(1);
    }

    /// The first entry that matches. A key may be undefined as long as the choice is not.
    fn lookup<'k, 'e, T>(
        &mut self,
        keys: impl Iterator<Item = &'k Value>,
        entries: &'e [(Patterns, T)],
    ) -> Result<Option<&'e T>, Fault> {
        let keys: Vec<_> = keys.map(|key| self.key(key)).collect::<Result<_, _>>()?;
        for (patterns, found) in entries {
            let mut cared_for = patterns.iter().zip(&keys).filter(|((_, bits), _)| *bits != 0);
            if cared_for
                .clone()
                .all(|(&(value, bits), key)| key.ok().is_none_or(|key| key & bits == value))
            {
                let undefined = cared_for.find_map(|(_, key)| key.err());
                return undefined.map_or(Ok(Some(found)), |cell| Err(self.undefined(cell)));
            }
        }
        Ok(None)
    }

    /// A key's value, or the undefined cell that it is made of.
    fn key(&mut self, key: &Value) -> Result<Result<u64, Cell>, Fault> {
        Ok(match key {
            &Value::Read(cell) => self.cells[cell].ok_or(cell),
            Value::Slice(whole, shift, bits) => self.key(whole)?.map(|whole| whole >> shift & bits),
            _ => Ok(self.value(key)?),
        })
    }

    fn value(&mut self, value: &Value) -> Result<u64, Fault> {
        Ok(match value {
            Value::Constant(value) => *value,
            Value::Read(cell) => self.read(*cell)?,
            Value::Slice(whole, shift, bits) => self.value(whole)? >> shift & bits,
            Value::Binary(operator, operands, bits) => self.binary(*operator, operands)? & bits,
            Value::Joined(parts) => parts.iter().try_fold(0u64, |joined, (part, width)| {
                Ok(joined.unbounded_shl(*width) | self.value(part)?)
            })?,
            Value::Checksum(parts) => {
                let (mut packer, mut bytes) = (Packer::default(), Vec::new());
                for (part, width) in parts {
                    packer.push(self.value(part)?, *width, &mut bytes);
                }
                u16::from_be(Sum16BitWords::new().add_slice(&bytes).ones_complement()).into()
            }
            Value::Random(bits) => self.memory.random.next_u64() & bits,
            Value::Execute(action, index) => {
                self.execute(*action, index)?;
                let result = self.code.register_actions[*action].result;
                self.read(result.expect("only an action with a result is a value"))?
            }
        })
    }

    fn binary(&mut self, operator: Operator, [left, right]: &[Value; 2]) -> Result<u64, Fault> {
        let left = self.value(left)?;
        if matches!((operator, left), (Operator::Or, 1) | (Operator::And, 0)) {
            return Ok(left);
        }
        let right = self.value(right)?;
        Ok(match operator {
            Operator::Or | Operator::And => right,
            Operator::Equal => (left == right).into(),
            Operator::Unequal => (left != right).into(),
            Operator::Below => (left < right).into(),
            Operator::AtMost => (left <= right).into(),
            Operator::Add => left.wrapping_add(right),
            Operator::Subtract => left.wrapping_sub(right),
            Operator::SubtractSaturating => left.saturating_sub(right),
            Operator::ShiftLeft => left.unbounded_shl(right.min(64) as u32),
            Operator::Min => left.min(right),
        })
    }

    fn execute(&mut self, action: usize, index: &Value) -> Result<(), Fault> {
        let action = &self.code.register_actions[action];
        let (register, index) = (action.register, self.value(index)?);
        let name = &self.code.registers[register].name;
        if std::mem::replace(&mut self.accessed[register], true) {
            return Err(Fault::SecondAccess(name.clone()));
        }
        self.cells[action.cell] =
            Some(*element(&mut self.memory.registers[register], index, name)?);
        self.steps(&action.body)?;
        self.memory.registers[register][index as usize] = self.read(action.cell)?;
        Ok(())
    }

    fn read(&self, cell: Cell) -> Result<u64, Fault> {
        self.cells[cell].ok_or_else(|| self.undefined(cell))
    }

    fn undefined(&self, cell: Cell) -> Fault {
        Fault::Undefined(self.code.cells[cell].0.clone())
    }
}

fn element<'m>(array: &'m mut [u64], index: u64, name: &str) -> Result<&'m mut u64, Fault> {
    array.get_mut(index as usize).ok_or_else(|| Fault::OutOfRange(name.into(), index))
}

/// Turns fields into bytes.
#[derive(Default)]
struct Packer {
    bits: u128,
    spare: u32,
}

impl Packer {
    fn push(&mut self, value: u64, width: u32, bytes: &mut Vec<u8>) {
        (self.bits, self.spare) = (self.bits << width | u128::from(value), self.spare + width);
        while self.spare >= 8 {
            self.spare -= 8;
            bytes.push((self.bits >> self.spare) as u8);
        }
    }
}
