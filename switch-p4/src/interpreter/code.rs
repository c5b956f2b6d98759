//! A program with its names resolved and its widths checked, ready to run.

/// The index of a value that lasts for one packet: a field, a parameter or a header's validity.
pub(super) type Cell = usize;

/// The largest value of this many bits.
pub(super) fn mask(width: u32) -> u64 {
    u64::MAX >> (64 - width)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Below,
    AtMost,
    Add,
    Subtract,
    SubtractSaturating,
    ShiftLeft,
    Min,
}

#[derive(Clone)]
pub(super) enum Value {
    Constant(u64),
    Read(Cell),
    /// A shift to the right, then a mask.
    Slice(Box<Value>, u32, u64),
    /// The result is masked.
    Binary(Operator, Box<[Value; 2]>, u64),
    /// Values side by side, each with its width.
    Joined(Vec<(Value, u32)>),
    /// The Internet checksum of values side by side.
    Checksum(Vec<(Value, u32)>),
    Random(u64),
    /// A register action, and its index.
    Execute(usize, Box<Value>),
}

#[derive(Clone)]
pub(super) enum Step {
    Assign(Cell, Value),
    If(Value, Vec<Step>, Vec<Step>),
    Apply(usize),
    Execute(usize, Value),
    Count(usize, Value),
    SetValid(Header, bool),
    Extract(Header),
    Skip(usize),
    Emit(Header),
}

#[derive(Clone)]
pub(super) struct Header {
    pub valid: Cell,
    pub fields: Vec<(Cell, u32)>,
}

/// A value and a mask for each key.
pub(super) type Patterns = Vec<(u64, u64)>;

#[derive(Clone)]
pub(super) struct Parameter {
    pub name: String,
    pub cell: Cell,
    pub width: u32,
}

#[derive(Clone)]
pub(super) struct Action {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub body: Vec<Step>,
}

pub(super) struct Key {
    pub name: String,
    pub value: Value,
    pub width: u32,
    pub is_ternary: bool,
}

/// One of a table's actions, and its arguments.
#[derive(Clone)]
pub(super) struct Choice {
    pub action: usize,
    pub arguments: Vec<u64>,
}

pub(super) struct Table {
    pub name: String,
    pub keys: Vec<Key>,
    /// Each with whether only the default may use it.
    pub actions: Vec<(Action, bool)>,
    /// The first that matches wins.
    pub entries: Vec<(Patterns, Choice)>,
    pub is_constant: bool,
    pub default: Choice,
    pub size: usize,
}

/// The shape of a register or a counter.
pub(super) struct Array {
    pub name: String,
    pub width: u32,
    pub size: usize,
}

pub(super) struct RegisterAction {
    pub register: usize,
    pub cell: Cell,
    pub result: Option<Cell>,
    pub body: Vec<Step>,
}

pub(super) struct State {
    pub body: Vec<Step>,
    pub keys: Vec<Value>,
    /// The next state is always a later one, and `None` accepts.
    pub cases: Vec<(Patterns, Option<usize>)>,
}

/// Ingress or egress.
#[derive(Default)]
pub(super) struct Gress {
    pub parser: Vec<State>,
    pub control: Vec<Step>,
    pub deparser: Vec<Step>,
    pub drop: Cell,
}

/// The metadata by which ingress and the rest of the chip talk.
#[derive(Default)]
pub(super) struct Intrinsics {
    pub timestamp: Cell,
    pub parser_error: Cell,
    pub unicast: Cell,
    pub multicast: Cell,
    pub bypass_egress: Cell,
}

#[derive(Default)]
pub(super) struct Code {
    /// Each cell's name, and its value when a packet arrives if it has one.
    pub cells: Vec<(String, Option<u64>)>,
    pub tables: Vec<Table>,
    pub registers: Vec<Array>,
    pub counters: Vec<Array>,
    pub register_actions: Vec<RegisterAction>,
    pub ingress: Gress,
    pub egress: Gress,
    pub intrinsics: Intrinsics,
}
