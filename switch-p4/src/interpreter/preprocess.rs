//! The part of the C preprocessor that the program uses.

use std::collections::HashMap;

use super::Refusal;
use crate::Source;

/// What the program may use of the architecture's include files. The intrinsic headers are shorter
/// than the chip's: a field that is not modelled is not declared, and so is refused.
const ARCHITECTURE: &str = "
typedef bit<9> PortId_t;
typedef bit<16> MulticastGroupId_t;
const bit<32> PORT_METADATA_SIZE = 64;
const bit<16> PARSER_ERROR_OK = 0;
header ingress_intrinsic_metadata_t { bit<7> _pad; PortId_t ingress_port; }
struct ingress_intrinsic_metadata_from_parser_t { bit<48> global_tstamp; bit<16> parser_err; }
struct ingress_intrinsic_metadata_for_deparser_t { bit<3> drop_ctl; }
struct ingress_intrinsic_metadata_for_tm_t {
    PortId_t ucast_egress_port;
    bit<1> bypass_egress;
    MulticastGroupId_t mcast_grp_a;
}
header egress_intrinsic_metadata_t { bit<7> _pad; PortId_t egress_port; bit<16> egress_rid; }
struct egress_intrinsic_metadata_from_parser_t { }
struct egress_intrinsic_metadata_for_deparser_t { bit<3> drop_ctl; }
struct egress_intrinsic_metadata_for_output_port_t { }
";

/// Includes nest no deeper, which stops a file that includes itself.
const DEEPEST: usize = 8;

/// The whole program as the compiler for Tofino 1 sees it, without comments.
pub(super) fn expand(source: &Source) -> Result<String, Refusal> {
    let macros = HashMap::from([("__TARGET_TOFINO__".into(), "1".into())]);
    let mut preprocessor = Preprocessor { source, macros, text: String::new() };
    preprocessor.include(Source::MAIN, 0)?;
    Ok(preprocessor.text)
}

struct Preprocessor<'a> {
    source: &'a Source,
    macros: HashMap<String, String>,
    text: String,
}

impl Preprocessor<'_> {
    fn include(&mut self, name: &str, depth: usize) -> Result<(), Refusal> {
        let Some(file) = self.source.file(name).filter(|_| depth < DEEPEST) else {
            refuse!("cannot include {name}");
        };
        let mut conditions: Vec<bool> = Vec::new();
        for line in file.lines() {
            let line = line.split_once("//").map_or(line, |(code, _)| code).trim();
            let words: Vec<&str> = line.split_whitespace().collect();
            match words[..] {
                ["#if", left, operator, right] => {
                    conditions.push(self.holds(left, operator, right)?)
                }
                ["#ifndef", name] => conditions.push(!self.macros.contains_key(name)),
                ["#else" | "#endif"] => match conditions.pop() {
                    Some(held) if line == "#else" => conditions.push(!held),
                    Some(_) => {}
                    None => refuse!("{line} without #if in {name}"),
                },
                // Any other conditional would change which lines count, even among skipped ones.
                [first, ..] if first.starts_with("#if") || first.starts_with("#el") => {
                    refuse!("unknown directive `{line}`")
                }
                _ if conditions.contains(&false) => {}
                ["#include", "<core.p4>"] => {}
                ["#include", "<tna.p4>"] => self.text.push_str(ARCHITECTURE),
                ["#include", file] => self.include(file.trim_matches('"'), depth + 1)?,
                ["#define", name, ref body @ ..] if name.chars().all(is_in_word) => {
                    self.macros.insert(name.into(), self.substitute(&body.join(" ")));
                }
                _ if line.starts_with('#') => refuse!("unknown directive `{line}`"),
                _ => self.text += &(self.substitute(line) + "\n"),
            }
        }
        if !conditions.is_empty() {
            refuse!("#if without #endif in {name}");
        }
        Ok(())
    }

    fn holds(&self, left: &str, operator: &str, right: &str) -> Result<bool, Refusal> {
        let number = |word| self.substitute(word).parse::<u64>().ok();
        match (number(left), operator, number(right)) {
            (Some(left), "==", Some(right)) => Ok(left == right),
            (Some(left), ">", Some(right)) => Ok(left > right),
            _ => refuse!("unknown condition `{left} {operator} {right}`"),
        }
    }

    fn substitute(&self, line: &str) -> String {
        let pieces = line.split_inclusive(|c| !is_in_word(c)).flat_map(|piece| {
            let (word, rest) = piece.split_at(piece.trim_end_matches(|c| !is_in_word(c)).len());
            [self.macros.get(word).map_or(word, String::as_str), rest]
        });
        pieces.collect()
    }
}

fn is_in_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
