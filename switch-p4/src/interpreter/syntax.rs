//! The subset of P4-16 that the interpreter reads.

use super::Refusal;
use super::code::Operator;

pub(super) enum Type<'a> {
    Bits(u32),
    Named(&'a str),
}

pub(super) enum Expression<'a> {
    Number(u64),
    Name(&'a str),
    Member(Box<Self>, &'a str),
    Slice(Box<Self>, u32, u32),
    Call(Box<Self>, Vec<Self>),
    List(Vec<Self>),
    Cast(u32, Box<Self>),
    CastSigned(u32, Box<Self>),
    Binary(Operator, Box<Self>, Box<Self>),
}

pub(super) enum Statement<'a> {
    Assign(Expression<'a>, Expression<'a>),
    Call(Expression<'a>, Vec<Expression<'a>>),
    If(Expression<'a>, Vec<Self>, Vec<Self>),
}

/// A field, or a parameter.
pub(super) struct Variable<'a> {
    /// Whether it is `out` or `inout`.
    pub writable: bool,
    pub ty: Type<'a>,
    pub name: &'a str,
}

pub(super) enum Pattern<'a> {
    Any,
    Equal(Expression<'a>),
    Masked(Expression<'a>, Expression<'a>),
}

pub(super) struct Key<'a> {
    pub name: &'a str,
    pub value: Expression<'a>,
    pub is_ternary: bool,
}

pub(super) struct Invocation<'a> {
    pub name: &'a str,
    pub arguments: Vec<Expression<'a>>,
}

pub(super) struct Table<'a> {
    pub name: &'a str,
    pub keys: Vec<Key<'a>>,
    /// Each with whether it is `@defaultonly`.
    pub actions: Vec<(&'a str, bool)>,
    pub entries: Option<Vec<(Vec<Pattern<'a>>, Invocation<'a>)>>,
    pub default: Invocation<'a>,
    pub size: u64,
}

/// An action, or the `apply` of a register action.
pub(super) struct Function<'a> {
    pub parameters: Vec<Variable<'a>>,
    pub body: Vec<Statement<'a>>,
}

pub(super) struct Instance<'a> {
    pub of: &'a str,
    pub types: Vec<Type<'a>>,
    pub arguments: Vec<Expression<'a>>,
    pub name: &'a str,
    pub apply: Option<Function<'a>>,
}

pub(super) enum Local<'a> {
    Action(&'a str, Function<'a>),
    Table(Table<'a>),
    Instance(Instance<'a>),
}

pub(super) struct Control<'a> {
    pub constants: Vec<Variable<'a>>,
    pub locals: Vec<Local<'a>>,
    pub apply: Function<'a>,
}

pub(super) struct State<'a> {
    pub name: &'a str,
    pub body: Vec<Statement<'a>>,
    pub keys: Vec<Expression<'a>>,
    pub cases: Vec<(Vec<Pattern<'a>>, &'a str)>,
}

pub(super) struct Parser<'a> {
    pub parameters: Vec<Variable<'a>>,
    pub states: Vec<State<'a>>,
}

pub(super) enum Declaration<'a> {
    Constant(Type<'a>, Expression<'a>),
    Alias(Type<'a>),
    Record { is_header: bool, fields: Vec<Variable<'a>> },
    Parser(Parser<'a>),
    Control(Control<'a>),
    Package(Instance<'a>),
}

/// Parses a preprocessed program into its declarations, each with its name.
pub(super) fn parse(text: &str) -> Result<Vec<(&str, Declaration<'_>)>, Refusal> {
    p4::program(text).map_err(|error| {
        let line = text.lines().nth(error.location.line - 1).unwrap_or_default();
        Refusal(format!("unknown syntax at column {} of `{line}`", error.location.column))
    })
}

fn binary<'a>(operator: Operator, left: Expression<'a>, right: Expression<'a>) -> Expression<'a> {
    Expression::Binary(operator, left.into(), right.into())
}

// Every token takes the space that follows it.
peg::parser! {
    grammar p4() for str {
        rule _ = [' ' | '\n']*
        rule letter() = ['a'..='z' | 'A'..='Z' | '0'..='9' | '_']
        rule name() -> &'input str = !['0'..='9'] name:$(letter()+) _ { name }
        rule word(wanted: &'static str) = name:name() {?
            if name == wanted { Ok(()) } else { Err(wanted) }
        }
        rule number() -> u64 = !['a'..='z' | 'A'..='Z' | '_'] digits:$(letter()+) _ {?
            digits.strip_prefix("0x")
                .map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16))
                .or(Err("a number"))
        }
        rule bit_index() -> u32 = n:number() {? if n < 64 { Ok(n as u32) } else { Err("0 to 63") } }
        rule width() -> u32 = "<" _ n:number() ">" _ {?
            if (1..=64).contains(&n) { Ok(n as u32) } else { Err("1 to 64 bits") }
        }
        rule commas<T>(item: rule<T>) -> Vec<T> = items:(item() ** ("," _)) { items }
        rule tuple<T>(item: rule<T>) -> Vec<T> = "(" _ items:commas(<item()>) ")" _ { items }
        rule braces<T>(item: rule<T>) -> Vec<T> = "{" _ items:item()* "}" _ { items }
        rule end() = ";" _

        rule ty() -> Type<'input>
            = word("bit") width:width() { Type::Bits(width) }
            / name:name() { Type::Named(name) }
        rule variable() -> Variable<'input>
            = writable:(word("out") { true } / word("inout") { true } / word("in")? { false })
              ty:ty() name:name() { Variable { writable, ty, name } }
        rule parameters() -> Vec<Variable<'input>> = tuple(<variable()>)
        rule arguments() -> Vec<Expression<'input>> = tuple(<expression()>)

        rule expression() -> Expression<'input> = precedence! {
            a:(@) "||" _ b:@ { binary(Operator::Or, a, b) }
            --
            a:(@) "&&" !"&" _ b:@ { binary(Operator::And, a, b) }
            --
            a:(@) "==" _ b:@ { binary(Operator::Equal, a, b) }
            a:(@) "!=" _ b:@ { binary(Operator::Unequal, a, b) }
            --
            a:(@) "<=" _ b:@ { binary(Operator::AtMost, a, b) }
            a:(@) ">=" _ b:@ { binary(Operator::AtMost, b, a) }
            a:(@) "<" !"<" _ b:@ { binary(Operator::Below, a, b) }
            --
            a:(@) "<<" _ b:@ { binary(Operator::ShiftLeft, a, b) }
            --
            a:(@) "+" _ b:@ { binary(Operator::Add, a, b) }
            a:(@) "-" _ b:@ { binary(Operator::Subtract, a, b) }
            a:(@) "|-|" _ b:@ { binary(Operator::SubtractSaturating, a, b) }
            --
            "(" _ word("bit") width:width() ")" _ a:(@) { Expression::Cast(width, a.into()) }
            "(" _ word("int") width:width() ")" _ a:(@) { Expression::CastSigned(width, a.into()) }
            --
            a:(@) "." _ member:name() { Expression::Member(a.into(), member) }
            a:(@) "[" _ hi:bit_index() ":" _ lo:bit_index() "]" _ {
                Expression::Slice(a.into(), hi, lo)
            }
            a:(@) arguments:arguments() { Expression::Call(a.into(), arguments) }
            --
            word("min") "(" _ a:expression() "," _ b:expression() ")" _ {
                binary(Operator::Min, a, b)
            }
            number:number() { Expression::Number(number) }
            name:name() { Expression::Name(name) }
            "(" _ inner:expression() ")" _ { inner }
            "{" _ items:commas(<expression()>) "}" _ { Expression::List(items) }
        }

        rule block() -> Vec<Statement<'input>> = braces(<statement()>)
        rule conditional() -> Statement<'input>
            = word("if") "(" _ condition:expression() ")" _ then:block()
              otherwise:(word("else") rest:(block() / one:conditional() { vec![one] }) { rest })? {
                Statement::If(condition, then, otherwise.unwrap_or_default())
            }
        rule statement() -> Statement<'input>
            = conditional()
            / left:expression() right:("=" _ right:expression() { right })? end() {?
                match (left, right) {
                    (left, Some(right)) => Ok(Statement::Assign(left, right)),
                    (Expression::Call(callee, arguments), None) => {
                        Ok(Statement::Call(*callee, arguments))
                    }
                    _ => Err("a statement"),
                }
            }
        rule function() -> Function<'input>
            = parameters:parameters() body:block() { Function { parameters, body } }

        rule pattern() -> Pattern<'input>
            = word("_") { Pattern::Any }
            / value:expression() "&&&" _ mask:expression() { Pattern::Masked(value, mask) }
            / value:expression() { Pattern::Equal(value) }
        rule patterns() -> Vec<Pattern<'input>> = tuple(<pattern()>) / one:pattern() { vec![one] }

        rule key() -> Key<'input>
            = text:&($([^ ':']+)) value:expression() ":" _
              is_ternary:(word("exact") { false } / word("ternary") { true })
              alias:("@name(\"" alias:name() "\")" _ { alias })? end() {
                Key { name: alias.unwrap_or(text.trim()), value, is_ternary }
            }
        rule listed_action() -> (&'input str, bool)
            = only:("@defaultonly" _)? name:name() end() { (name, only.is_some()) }
        rule invocation() -> Invocation<'input>
            = name:name() arguments:arguments() end() { Invocation { name, arguments } }
        rule entry() -> (Vec<Pattern<'input>>, Invocation<'input>)
            = patterns:patterns() ":" _ action:invocation() { (patterns, action) }
        rule table() -> Table<'input>
            = word("table") name:name() "{" _
              word("key") "=" _ keys:braces(<key()>)
              word("actions") "=" _ actions:braces(<listed_action()>)
              entries:(word("const") word("entries") "=" _ all:braces(<entry()>) { all })?
              word("const") word("default_action") "=" _ default:invocation()
              word("size") "=" _ size:number() end() "}" _ {
                Table { name, keys, actions, entries, default, size }
            }
        rule instance() -> Instance<'input>
            = of:name() types:("<" _ types:commas(<ty()>) ">" _ { types })?
              arguments:arguments() name:name()
              apply:("=" _ "{" _ word("void") word("apply") apply:function() "}" _ { apply })? end() {
                Instance { of, types: types.unwrap_or_default(), arguments, name, apply }
            }
        rule local() -> Local<'input>
            = word("action") name:name() action:function() { Local::Action(name, action) }
            / table:table() { Local::Table(table) }
            / instance:instance() { Local::Instance(instance) }
        rule control() -> Control<'input>
            = parameters:parameters() constants:parameters()? "{" _ locals:local()*
              word("apply") body:block() "}" _ {
                let apply = Function { parameters, body };
                Control { constants: constants.unwrap_or_default(), locals, apply }
            }

        // A case without patterns matches anything.
        rule case() -> (Vec<Pattern<'input>>, &'input str)
            = patterns:(word("default") { Vec::new() } / patterns()) ":" _ next:name() end() {
                (patterns, next)
            }
        rule state() -> State<'input>
            = word("state") name:name() "{" _ body:(!word("transition") s:statement() { s })*
              word("transition") next:(
                  word("select") keys:arguments() cases:braces(<case()>) { (keys, cases) }
                  / next:name() end() { (Vec::new(), vec![(Vec::new(), next)]) }
              ) "}" _ { State { name, body, keys: next.0, cases: next.1 } }

        // It says where the compiler puts a field, and changes no result.
        rule placement() = ("@pa_solitary(" / "@pa_container_size(") [^ ')']* ")" _
        rule declaration() -> (&'input str, Declaration<'input>)
            = word("const") ty:ty() name:name() "=" _ value:expression() end() {
                (name, Declaration::Constant(ty, value))
            }
            / word("typedef") ty:ty() name:name() end() { (name, Declaration::Alias(ty)) }
            / placement()* is_header:(word("header") { true } / word("struct") { false }) name:name()
              fields:braces(<field:variable() end() { field }>) {
                (name, Declaration::Record { is_header, fields })
            }
            / word("parser") name:name() parameters:parameters() states:braces(<state()>) {
                (name, Declaration::Parser(Parser { parameters, states }))
            }
            / word("control") name:name() control:control() { (name, Declaration::Control(control)) }
            / package:instance() { (package.name, Declaration::Package(package)) }
        pub rule program() -> Vec<(&'input str, Declaration<'input>)> = _ all:declaration()* { all }
    }
}
