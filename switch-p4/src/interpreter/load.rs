//! From declarations to code: instances, tables, parsers and the pipeline.

use super::Refusal;
use super::code::{
    Action, Array, Cell, Choice, Code, Gress, Intrinsics, Key, Parameter, RegisterAction, State,
    Step, Table, mask,
};
use super::scope::{Meaning, Place, Scope, pair};
use super::syntax::{
    self, Declaration, Expression, Instance, Invocation, Local, Statement, Type, Variable,
};

/// Checks a program and makes its code.
pub(super) fn load<'a>(declarations: &'a [(&'a str, Declaration<'a>)]) -> Result<Code, Refusal> {
    let mut globals = Scope::default();
    let nothing = Action { name: "NoAction".into(), parameters: Vec::new(), body: Vec::new() };
    globals.define("NoAction", Meaning::Action(nothing));
    for (name, declaration) in declarations {
        let meaning = match declaration {
            Declaration::Constant(ty, value) => {
                let width = globals.width(ty)?;
                Meaning::Constant(globals.constant(value, width)?, width)
            }
            Declaration::Alias(ty) => Meaning::BitsType(globals.width(ty)?),
            &Declaration::Record { is_header, ref fields } => {
                Meaning::RecordType { is_header, fields }
            }
            Declaration::Parser(parser) => Meaning::Parser(parser),
            Declaration::Control(control) => Meaning::Control(control),
            Declaration::Package(package) => Meaning::Package(package),
        };
        globals.define(name, meaning);
    }

    let [Expression::Name(pipe)] = package(&globals, "main", "Switch")? else {
        refuse!("main must have one pipeline");
    };
    let blocks = package(&globals, pipe, "Pipeline")?.iter().map(|block| match block {
        Expression::Call(block, none)
            if let (Expression::Name(name), []) = (&**block, &none[..]) =>
        {
            Ok(*name)
        }
        _ => refuse!("a pipeline takes new parsers and controls"),
    });
    let blocks: Vec<&str> = blocks.collect::<Result<_, _>>()?;
    let (&[ingress, egress], []) = blocks.as_chunks() else { refuse!("a pipeline has six blocks") };

    let mut loader = Loader { globals, pipe, code: Code::default(), applied: Vec::new() };
    let (code, [parsed, traffic]) = loader.gress("ingress", ingress, "for_tm")?;
    loader.code.ingress = code;
    loader.code.intrinsics = Intrinsics {
        timestamp: parsed.member("global_tstamp")?.bits()?.0,
        parser_error: loader.zeroed(&parsed, "parser_err")?,
        unicast: traffic.member("ucast_egress_port")?.bits()?.0,
        multicast: loader.zeroed(&traffic, "mcast_grp_a")?,
        bypass_egress: loader.zeroed(&traffic, "bypass_egress")?,
    };
    loader.code.egress = loader.gress("egress", egress, "for_output_port")?.0;
    Ok(loader.code)
}

fn package<'a>(scope: &Scope<'a>, name: &str, of: &str) -> Result<&'a [Expression<'a>], Refusal> {
    match *scope.get(name)? {
        Meaning::Package(package) if package.of == of => Ok(&package.arguments),
        _ => refuse!("{name} must be a {of}"),
    }
}

struct Loader<'a> {
    globals: Scope<'a>,
    pipe: &'a str,
    code: Code,
    /// The instances of controls that have been inlined.
    applied: Vec<String>,
}

impl<'a> Loader<'a> {
    /// A parser, a control and a deparser. Also returns the metadata from the parser, and that for
    /// whatever comes next.
    fn gress(
        &mut self,
        side: &str,
        [parser, control, deparser]: [&str; 3],
        onward: &str,
    ) -> Result<(Gress, [Place<'a>; 2]), Refusal> {
        let &Meaning::Parser(parser) = self.globals.get(parser)? else {
            refuse!("{parser} is not a parser");
        };
        let [_, headers, metadata, _] = &parser.parameters[..] else {
            refuse!("a parser has four parameters");
        };
        let headers = self.allocate(&headers.ty, headers.name)?;
        let metadata = self.allocate(&metadata.ty, metadata.name)?;
        let mut intrinsic = |part: &str| {
            let name = format!("{side}_intrinsic_metadata_{part}t");
            self.allocate(&Type::Named(&name), &name)
        };
        let (own, parsed) = (intrinsic("")?, intrinsic("from_parser_")?);
        let (verdict, onward) = (intrinsic("for_deparser_")?, intrinsic(&format!("{onward}_"))?);

        let given = |place: &Place<'a>| Meaning::Place { place: place.clone(), writable: true };
        let arguments = [Meaning::PacketIn, given(&headers), given(&metadata), given(&own)];
        let parser = self.parser(parser, &arguments)?;
        let arguments = [&headers, &metadata, &own, &parsed, &verdict, &onward].map(given);
        let control = self.top_control(control, &arguments)?;
        let arguments = [Meaning::PacketOut, given(&headers), given(&metadata), given(&verdict)];
        let deparser = self.top_control(deparser, &arguments)?;
        let drop = self.zeroed(&verdict, "drop_ctl")?;
        Ok((Gress { parser, control, deparser, drop }, [parsed, onward]))
    }

    /// A field that the chip clears for each packet.
    fn zeroed(&mut self, record: &Place<'a>, field: &str) -> Result<Cell, Refusal> {
        let (cell, _) = record.member(field)?.bits()?;
        self.code.cells[cell].1 = Some(0);
        Ok(cell)
    }

    fn cell(&mut self, name: &str, initial: Option<u64>) -> Cell {
        self.code.cells.push((name.into(), initial));
        self.code.cells.len() - 1
    }

    fn allocate(&mut self, ty: &Type<'_>, name: &str) -> Result<Place<'a>, Refusal> {
        if let Type::Named(record) = ty
            && let &Meaning::RecordType { is_header, fields } = self.globals.get(record)?
        {
            let fields = fields.iter().map(|field| {
                Ok((field.name, self.allocate(&field.ty, &format!("{name}.{}", field.name))?))
            });
            let fields = fields.collect::<Result<_, _>>()?;
            return Ok(Place::Record(fields, is_header.then(|| self.cell(name, Some(0)))));
        }
        Ok(Place::Bits(self.cell(name, None), self.globals.width(ty)?))
    }

    /// The global scope with these parameters in it.
    fn bind(
        &self,
        parameters: &'a [Variable<'a>],
        arguments: &[Meaning<'a>],
    ) -> Result<Scope<'a>, Refusal> {
        let mut scope = self.globals.clone();
        for (argument, parameter) in pair(arguments, parameters)? {
            let mut argument = argument.clone();
            if let Meaning::Place { place, writable } = &mut argument {
                let width = place.bits().ok().map(|(_, width)| width);
                if width != self.globals.width(&parameter.ty).ok()
                    || parameter.writable && !*writable
                {
                    refuse!("the argument for {} does not suit it", parameter.name);
                }
                *writable = parameter.writable;
            }
            scope.define(parameter.name, argument);
        }
        Ok(scope)
    }

    fn parser(
        &self,
        parser: &'a syntax::Parser<'a>,
        arguments: &[Meaning<'a>],
    ) -> Result<Vec<State>, Refusal> {
        if parser.states.first().is_none_or(|state| state.name != "start") {
            refuse!("a parser's first state must be start");
        }
        let scope = self.bind(&parser.parameters, arguments)?;
        let state = |(index, state): (usize, &'a syntax::State<'a>)| {
            let keys = state.keys.iter().map(|key| scope.bits(key));
            let (keys, widths): (Vec<_>, Vec<_>) = keys.collect::<Result<_, _>>()?;
            let mut cases = Vec::new();
            for (patterns, next) in &state.cases {
                let found = parser.states.iter().position(|state| state.name == *next);
                if *next != "accept" && found.is_none_or(|found| found <= index) {
                    refuse!("a transition to {next}, which is not a later state");
                }
                let widths = if patterns.is_empty() { &[] } else { &widths[..] };
                cases.push((scope.patterns(patterns, widths)?, found));
            }
            if cases.last().is_none_or(|(patterns, _)| !patterns.is_empty()) {
                refuse!("the select in {} has no default", state.name);
            }
            Ok(State { body: plain_steps(&scope, &state.body)?, keys, cases })
        };
        parser.states.iter().enumerate().map(state).collect()
    }

    fn top_control(&mut self, name: &str, arguments: &[Meaning<'a>]) -> Result<Vec<Step>, Refusal> {
        let &Meaning::Control(control) = self.globals.get(name)? else {
            refuse!("{name} is not a control");
        };
        self.control(control, name, arguments, &[])
    }

    /// The steps of applying the instance of a control that is called `path`.
    fn control(
        &mut self,
        control: &'a syntax::Control<'a>,
        path: &str,
        arguments: &[Meaning<'a>],
        constants: &[Expression<'a>],
    ) -> Result<Vec<Step>, Refusal> {
        if self.applied.iter().any(|applied| applied == path) {
            refuse!("{path} is applied twice");
        }
        self.applied.push(path.into());
        let mut scope = self.bind(&control.apply.parameters, arguments)?;
        for (value, constant) in pair(constants, &control.constants)? {
            let width = self.globals.width(&constant.ty)?;
            let value = self.globals.constant(value, width)?;
            scope.define(constant.name, Meaning::Constant(value, width));
        }
        for local in &control.locals {
            let (name, meaning) = match local {
                Local::Action(name, action) => {
                    let (parameters, body) = self.function(action, &scope)?;
                    let action = Action { name: format!("{path}.{name}"), parameters, body };
                    (*name, Meaning::Action(action))
                }
                Local::Table(table) => (table.name, self.table(table, path, &scope)?),
                Local::Instance(instance) => {
                    (instance.name, self.instance(instance, path, &scope)?)
                }
            };
            scope.define(name, meaning);
        }
        scope.steps(&control.apply.body, &mut |name, arguments| {
            let &Meaning::Instance(inner, constants) = scope.get(name)? else {
                refuse!("{name} is not a control");
            };
            let arguments = by_reference(&scope, arguments)?;
            self.control(inner, &format!("{path}.{name}"), &arguments, constants)
        })
    }

    fn function(
        &mut self,
        function: &'a syntax::Function<'a>,
        scope: &Scope<'a>,
    ) -> Result<(Vec<Parameter>, Vec<Step>), Refusal> {
        let (mut scope, mut parameters) = (scope.clone(), Vec::new());
        for &Variable { writable, ref ty, name } in &function.parameters {
            let place = self.allocate(ty, name)?;
            let (cell, width) = place.bits()?;
            parameters.push(Parameter { name: name.into(), cell, width });
            scope.define(name, Meaning::Place { place, writable });
        }
        Ok((parameters, plain_steps(&scope, &function.body)?))
    }

    fn instance(
        &mut self,
        instance: &'a Instance<'a>,
        path: &str,
        scope: &Scope<'a>,
    ) -> Result<Meaning<'a>, Refusal> {
        let widths = instance.types.iter().map(|ty| scope.width(ty));
        let widths: Vec<u32> = widths.collect::<Result<_, _>>()?;
        let name = format!("{}.{path}.{}", self.pipe, instance.name);
        let is = |argument: &Expression<'_>, wanted: [&str; 2]| match argument {
            Expression::Member(of, member) => {
                matches!(**of, Expression::Name(of) if [of, member] == wanted)
            }
            _ => false,
        };
        Ok(match (instance.of, &widths[..], &instance.arguments[..], &instance.apply) {
            ("Register", &[width, _], &[Expression::Number(size)], None) => {
                self.code.registers.push(Array { name, width, size: size as usize });
                Meaning::Register(self.code.registers.len() - 1)
            }
            ("RegisterAction", &[width, index_width, _], [Expression::Name(of)], Some(apply)) => {
                let &Meaning::Register(register) = scope.get(of)? else {
                    refuse!("{of} is not a register");
                };
                let (parameters, body) = self.function(apply, scope)?;
                let given: Vec<u32> = parameters.iter().map(|parameter| parameter.width).collect();
                let suits = given == [width] || given == [width, widths[2]];
                if !suits || width != self.code.registers[register].width {
                    refuse!("the types of {name} do not suit its register");
                }
                let (cell, result) = (parameters[0].cell, parameters.get(1).map(|out| out.cell));
                self.code.register_actions.push(RegisterAction { register, cell, result, body });
                let index = self.code.register_actions.len() - 1;
                Meaning::RegisterAction { index, index_width, result_width: given.get(1).copied() }
            }
            ("Counter", &[width, index_width], [Expression::Number(size), unit], None)
                if is(unit, ["CounterType_t", "PACKETS"]) =>
            {
                self.code.counters.push(Array { name, width, size: *size as usize });
                Meaning::Counter { index: self.code.counters.len() - 1, index_width }
            }
            ("Hash", &[width], [hash], None) if is(hash, ["HashAlgorithm_t", "IDENTITY"]) => {
                Meaning::IdentityHash(width)
            }
            ("Random", &[width], [], None) => Meaning::Random(width),
            ("Checksum", [], [], None) => Meaning::Checksum,
            (of, [], constants, None) if let Ok(&Meaning::Control(control)) = scope.get(of) => {
                Meaning::Instance(control, constants)
            }
            (of, ..) => refuse!("unknown use of {of}"),
        })
    }

    fn table(
        &mut self,
        table: &syntax::Table<'a>,
        path: &str,
        scope: &Scope<'a>,
    ) -> Result<Meaning<'a>, Refusal> {
        let keys = table.keys.iter().map(|key| {
            let (value, width) = scope.bits(&key.value)?;
            Ok(Key { name: key.name.into(), value, width, is_ternary: key.is_ternary })
        });
        let keys: Vec<Key> = keys.collect::<Result<_, _>>()?;
        let actions = table.actions.iter().map(|&(name, default_only)| match scope.get(name)? {
            Meaning::Action(action) => Ok((action.clone(), default_only)),
            _ => refuse!("{name} is not an action"),
        });
        let actions: Vec<_> = actions.collect::<Result<_, _>>()?;
        let choose = |Invocation { name, arguments }: &Invocation<'_>| {
            let Some(action) = table.actions.iter().position(|(listed, _)| listed == name) else {
                refuse!("{name} is not among the actions of {}", table.name);
            };
            let arguments = pair(arguments, &actions[action].0.parameters)?
                .map(|(argument, parameter)| scope.constant(argument, parameter.width));
            Ok(Choice { action, arguments: arguments.collect::<Result<_, _>>()? })
        };

        let widths: Vec<u32> = keys.iter().map(|key| key.width).collect();
        let mut entries = Vec::new();
        for (patterns, action) in table.entries.iter().flatten() {
            let patterns = scope.patterns(patterns, &widths)?;
            let mut both = keys.iter().zip(&patterns);
            if both.any(|(key, &(_, bits))| !key.is_ternary && bits != mask(key.width)) {
                refuse!("a mask on an exact key of {}", table.name);
            }
            entries.push((patterns, choose(action)?));
        }
        if entries.len() as u64 > table.size {
            refuse!("{} has more entries than its size", table.name);
        }
        self.code.tables.push(Table {
            name: format!("{}.{path}.{}", self.pipe, table.name),
            keys,
            default: choose(&table.default)?,
            actions,
            entries,
            is_constant: table.entries.is_some(),
            size: table.size as usize,
        });
        Ok(Meaning::Table(self.code.tables.len() - 1))
    }
}

/// The steps of a block that may apply no control.
fn plain_steps<'a>(scope: &Scope<'a>, block: &'a [Statement<'a>]) -> Result<Vec<Step>, Refusal> {
    scope.steps(block, &mut |name, _| refuse!("{name} cannot be applied here"))
}

/// P4 copies arguments in and out. Passing references is the same if no two of them overlap.
fn by_reference<'a>(
    scope: &Scope<'a>,
    arguments: &[Expression<'a>],
) -> Result<Vec<Meaning<'a>>, Refusal> {
    let mut seen = Vec::new();
    let pass = |argument| {
        let (place, writable) = scope.place(argument)?;
        if place.cells().iter().any(|cell| seen.contains(cell)) {
            refuse!("arguments that overlap");
        }
        seen.extend(place.cells());
        Ok(Meaning::Place { place: place.clone(), writable })
    };
    arguments.iter().map(pass).collect()
}
