//! What names stand for, and the meaning of expressions and statements.

use std::collections::HashMap;

use super::Refusal;
use super::code::{Action, Cell, Header, Operator, Patterns, Step, Value, mask};
use super::syntax::{self, Expression, Pattern, Statement, Type, Variable};

/// Somewhere that holds values.
#[derive(Clone)]
pub(super) enum Place<'a> {
    Bits(Cell, u32),
    /// A struct, or with the cell of its validity a header.
    Record(Vec<(&'a str, Place<'a>)>, Option<Cell>),
}

#[derive(Clone)]
pub(super) enum Meaning<'a> {
    Constant(u64, u32),
    Place {
        place: Place<'a>,
        writable: bool,
    },
    BitsType(u32),
    RecordType {
        is_header: bool,
        fields: &'a [Variable<'a>],
    },
    Parser(&'a syntax::Parser<'a>),
    Control(&'a syntax::Control<'a>),
    Package(&'a syntax::Instance<'a>),
    /// A control's instance, with its constructor's arguments.
    Instance(&'a syntax::Control<'a>, &'a [Expression<'a>]),
    Action(Action),
    Table(usize),
    Register(usize),
    RegisterAction {
        index: usize,
        index_width: u32,
        result_width: Option<u32>,
    },
    Counter {
        index: usize,
        index_width: u32,
    },
    IdentityHash(u32),
    Random(u32),
    Checksum,
    PacketIn,
    PacketOut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Bool,
    /// A literal, which takes the width of what it meets.
    Number,
    Bits(u32),
    /// Held with its sign flipped, so that unsigned comparisons order it. It allows nothing else.
    Signed(u32),
}

#[derive(Clone, Default)]
pub(super) struct Scope<'a> {
    names: HashMap<&'a str, Meaning<'a>>,
}

impl<'a> Place<'a> {
    pub fn member(&self, name: &str) -> Result<&Self, Refusal> {
        let Self::Record(fields, _) = self else { refuse!("no field {name}") };
        let found = fields.iter().find(|(field, _)| *field == name);
        found.map(|(_, place)| place).ok_or_else(|| Refusal(format!("no field {name}")))
    }

    pub fn bits(&self) -> Result<(Cell, u32), Refusal> {
        let &Self::Bits(cell, width) = self else { refuse!("a struct or header used as a value") };
        Ok((cell, width))
    }

    pub fn cells(&self) -> Vec<Cell> {
        match self {
            Self::Bits(cell, _) => vec![*cell],
            Self::Record(fields, _) => fields.iter().flat_map(|(_, place)| place.cells()).collect(),
        }
    }

    fn header(&self) -> Result<Header, Refusal> {
        let &Self::Record(ref fields, Some(valid)) = self else { refuse!("not a header") };
        let fields: Vec<_> =
            fields.iter().map(|(_, place)| place.bits()).collect::<Result<_, _>>()?;
        if fields.iter().map(|(_, width)| width).sum::<u32>() % 8 != 0 {
            refuse!("a header that is not whole bytes");
        }
        Ok(Header { valid, fields })
    }
}

impl<'a> Scope<'a> {
    pub fn define(&mut self, name: &'a str, meaning: Meaning<'a>) {
        self.names.insert(name, meaning);
    }

    pub fn get(&self, name: &str) -> Result<&Meaning<'a>, Refusal> {
        self.names.get(name).ok_or_else(|| Refusal(format!("unknown name {name}")))
    }

    pub fn width(&self, ty: &Type<'_>) -> Result<u32, Refusal> {
        match *ty {
            Type::Bits(width) => Ok(width),
            Type::Named(name) => match self.get(name)? {
                &Meaning::BitsType(width) => Ok(width),
                _ => refuse!("{name} is not a type of bits"),
            },
        }
    }

    /// The place that an expression names, and whether it may be written.
    pub fn place(&self, expression: &Expression<'_>) -> Result<(&Place<'a>, bool), Refusal> {
        match expression {
            Expression::Name(name) => match self.get(name)? {
                Meaning::Place { place, writable } => Ok((place, *writable)),
                _ => refuse!("{name} is not a variable"),
            },
            Expression::Member(record, name) => {
                let (place, writable) = self.place(record)?;
                Ok((place.member(name)?, writable))
            }
            _ => refuse!("only a whole field can be assigned or passed"),
        }
    }

    fn writable(&self, expression: &Expression<'_>) -> Result<&Place<'a>, Refusal> {
        let (place, true) = self.place(expression)? else { refuse!("a write to an input") };
        Ok(place)
    }

    /// An expression that must be of this kind.
    pub fn value_of(&self, expression: &Expression<'_>, wanted: Kind) -> Result<Value, Refusal> {
        convert(self.value(expression)?, wanted)
    }

    /// An expression that has a width of its own.
    pub fn bits(&self, expression: &Expression<'_>) -> Result<(Value, u32), Refusal> {
        match self.value(expression)? {
            (value, Kind::Bits(width)) => Ok((value, width)),
            (_, kind) => refuse!("{kind:?} where bits are needed"),
        }
    }

    pub fn constant(&self, expression: &Expression<'_>, width: u32) -> Result<u64, Refusal> {
        match self.value_of(expression, Kind::Bits(width))? {
            Value::Constant(value) => Ok(value),
            _ => refuse!("not a constant"),
        }
    }

    pub fn patterns(&self, patterns: &[Pattern<'_>], widths: &[u32]) -> Result<Patterns, Refusal> {
        let pattern = |(pattern, &width): (&Pattern<'_>, &u32)| match pattern {
            Pattern::Any => Ok((0, 0)),
            Pattern::Equal(value) => Ok((self.constant(value, width)?, mask(width))),
            Pattern::Masked(value, bits) => {
                let bits = self.constant(bits, width)?;
                Ok((self.constant(value, width)? & bits, bits))
            }
        };
        pair(patterns, widths)?.map(pattern).collect()
    }

    fn value(&self, expression: &Expression<'_>) -> Result<(Value, Kind), Refusal> {
        match expression {
            &Expression::Number(number) => Ok((Value::Constant(number), Kind::Number)),
            Expression::Name(name) if let &Meaning::Constant(value, width) = self.get(name)? => {
                Ok((Value::Constant(value), Kind::Bits(width)))
            }
            Expression::Name(_) | Expression::Member(..) => {
                let (cell, width) = self.place(expression)?.0.bits()?;
                Ok((Value::Read(cell), Kind::Bits(width)))
            }
            &Expression::Slice(ref whole, hi, lo) => match self.bits(whole)? {
                (whole, width) if lo <= hi && hi < width => {
                    Ok((Value::Slice(whole.into(), lo, mask(hi - lo + 1)), Kind::Bits(hi - lo + 1)))
                }
                (_, width) => refuse!("[{hi}:{lo}] of {width} bits"),
            },
            &Expression::Cast(width, ref inner) => {
                Ok((Value::Slice(self.bits(inner)?.0.into(), 0, mask(width)), Kind::Bits(width)))
            }
            &Expression::CastSigned(width, ref inner) => {
                let sign = Value::Constant(1 << (width - 1));
                let operands = [self.value_of(inner, Kind::Bits(width))?, sign];
                Ok((
                    Value::Binary(Operator::Add, operands.into(), mask(width)),
                    Kind::Signed(width),
                ))
            }
            Expression::Binary(operator, left, right) => self.binary(*operator, left, right),
            Expression::Call(callee, arguments) => self.method(callee, arguments),
            Expression::List(_) => refuse!("a list where a value is needed"),
        }
    }

    fn binary(
        &self,
        operator: Operator,
        left: &Expression<'_>,
        right: &Expression<'_>,
    ) -> Result<(Value, Kind), Refusal> {
        use Operator::*;
        let (left, right) = (self.value(left)?, self.value(right)?);
        let shared = if left.1 == Kind::Number && operator != ShiftLeft { right.1 } else { left.1 };
        let (kind, bits) = match (operator, shared) {
            (Or | And, Kind::Bool)
            | (Equal | Unequal | Below | AtMost, Kind::Bits(_) | Kind::Signed(_)) => {
                (Kind::Bool, 1)
            }
            (Add | Subtract | SubtractSaturating | ShiftLeft | Min, Kind::Bits(width)) => {
                (shared, mask(width))
            }
            _ => refuse!("{operator:?} of {shared:?}"),
        };
        let operands = [convert(left, shared)?, convert(right, shared)?];
        Ok((Value::Binary(operator, operands.into(), bits), kind))
    }

    /// A call that has a value.
    fn method(
        &self,
        callee: &Expression<'_>,
        arguments: &[Expression<'_>],
    ) -> Result<(Value, Kind), Refusal> {
        let Expression::Member(object, method) = callee else { refuse!("unknown function") };
        let joined = |items: &[Expression<'_>]| -> Result<(Vec<_>, u32), Refusal> {
            let parts: Vec<_> =
                items.iter().map(|item| self.bits(item)).collect::<Result<_, _>>()?;
            let width = parts.iter().map(|(_, width)| width).sum();
            Ok((parts, width))
        };
        match (self.object(object), *method, arguments) {
            (_, "isValid", []) => {
                Ok((Value::Read(self.place(object)?.0.header()?.valid), Kind::Bool))
            }
            (
                Some(&Meaning::RegisterAction { index, index_width, result_width: Some(width) }),
                "execute",
                [at],
            ) => {
                let at = self.value_of(at, Kind::Bits(index_width))?;
                Ok((Value::Execute(index, at.into()), Kind::Bits(width)))
            }
            (Some(&Meaning::Random(width)), "get", []) => {
                Ok((Value::Random(mask(width)), Kind::Bits(width)))
            }
            (Some(&Meaning::IdentityHash(width)), "get", [Expression::List(items)]) => {
                match joined(items)? {
                    (parts, all) if all <= width => Ok((Value::Joined(parts), Kind::Bits(width))),
                    (_, all) => refuse!("an identity hash of {all} bits into {width}"),
                }
            }
            (Some(Meaning::Checksum), "update", [Expression::List(items)]) => {
                match joined(items)? {
                    (parts, all) if all % 16 == 0 => Ok((Value::Checksum(parts), Kind::Bits(16))),
                    (_, all) => refuse!("a checksum of {all} bits"),
                }
            }
            _ => refuse!("unknown use of the method {method}"),
        }
    }

    fn object(&self, expression: &Expression<'_>) -> Option<&Meaning<'a>> {
        if let Expression::Name(name) = expression { self.get(name).ok() } else { None }
    }

    /// The steps of a block. `inline` gives those of applying a control's instance.
    pub fn steps(
        &self,
        block: &'a [Statement<'a>],
        inline: &mut Inline<'a, '_>,
    ) -> Result<Vec<Step>, Refusal> {
        let mut steps = Vec::new();
        for statement in block {
            match statement {
                Statement::Assign(target, value) => {
                    let (cell, width) = self.writable(target)?.bits()?;
                    steps.push(Step::Assign(cell, self.value_of(value, Kind::Bits(width))?));
                }
                Statement::If(condition, then, otherwise) => steps.push(Step::If(
                    self.value_of(condition, Kind::Bool)?,
                    self.steps(then, inline)?,
                    self.steps(otherwise, inline)?,
                )),
                Statement::Call(Expression::Name(name), arguments) => {
                    let Meaning::Action(action) = self.get(name)? else {
                        refuse!("{name} is not an action");
                    };
                    for (argument, parameter) in pair(arguments, &action.parameters)? {
                        let value = self.value_of(argument, Kind::Bits(parameter.width))?;
                        steps.push(Step::Assign(parameter.cell, value));
                    }
                    steps.extend_from_slice(&action.body);
                }
                Statement::Call(Expression::Member(object, method), arguments) => {
                    steps.extend(self.procedure(object, method, arguments, inline)?)
                }
                Statement::Call(..) => refuse!("unknown function"),
            }
        }
        Ok(steps)
    }

    /// A call of a method, as a statement.
    fn procedure(
        &self,
        object: &'a Expression<'a>,
        method: &str,
        arguments: &'a [Expression<'a>],
        inline: &mut Inline<'a, '_>,
    ) -> Result<Vec<Step>, Refusal> {
        let step = match (self.object(object), method, arguments) {
            (_, "setValid" | "setInvalid", []) => {
                Step::SetValid(self.writable(object)?.header()?, method == "setValid")
            }
            (Some(&Meaning::Table(index)), "apply", []) => Step::Apply(index),
            (Some(Meaning::Instance(..)), "apply", _) if let Expression::Name(name) = object => {
                return inline(name, arguments);
            }
            (Some(&Meaning::RegisterAction { index, index_width, .. }), "execute", [at]) => {
                Step::Execute(index, self.value_of(at, Kind::Bits(index_width))?)
            }
            (Some(&Meaning::Counter { index, index_width }), "count", [at]) => {
                Step::Count(index, self.value_of(at, Kind::Bits(index_width))?)
            }
            (Some(Meaning::PacketIn), "extract", [header]) => {
                Step::Extract(self.writable(header)?.header()?)
            }
            (Some(Meaning::PacketIn), "advance", [bits]) => match self.constant(bits, 32)? {
                bits if bits % 8 == 0 => Step::Skip(bits as usize / 8),
                bits => refuse!("an advance of {bits} bits"),
            },
            (Some(Meaning::PacketOut), "emit", [headers]) => {
                let (Place::Record(headers, None), _) = self.place(headers)? else {
                    refuse!("only a struct of headers can be emitted");
                };
                return headers.iter().map(|(_, place)| place.header().map(Step::Emit)).collect();
            }
            _ => refuse!("unknown use of the method {method}"),
        };
        Ok(vec![step])
    }
}

/// Gives the steps of applying the named instance of a control to these arguments.
pub(super) type Inline<'a, 'f> =
    dyn FnMut(&'a str, &'a [Expression<'a>]) -> Result<Vec<Step>, Refusal> + 'f;

/// Zips two lists that must be as long as each other.
pub(super) fn pair<'x, 'y, X, Y>(
    given: &'x [X],
    wanted: &'y [Y],
) -> Result<impl Iterator<Item = (&'x X, &'y Y)>, Refusal> {
    if given.len() != wanted.len() {
        refuse!("{} items where {} are needed", given.len(), wanted.len());
    }
    Ok(given.iter().zip(wanted))
}

fn convert((value, kind): (Value, Kind), wanted: Kind) -> Result<Value, Refusal> {
    match (&value, kind, wanted) {
        (&Value::Constant(number), Kind::Number, Kind::Bits(width)) if number <= mask(width) => {}
        _ if kind == wanted => {}
        _ => refuse!("{kind:?} where {wanted:?} is needed"),
    }
    Ok(value)
}
