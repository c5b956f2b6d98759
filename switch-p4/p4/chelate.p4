// Chelate's switch, for Tofino 1 and 2: a forwarder, NOPaxos's sequencer or SwitchBFT's rules,
// chosen for each group. docs/tofino.md says how a controller fills the tables.
//
// A frame reaches a node only through its group's rules. Nothing is bridged or routed, because a
// node believes whatever arrives on its link.

#include <core.p4>
#if __TARGET_TOFINO__ == 2
#include <t2na.p4>
#else
#include <tna.p4>
#endif

// The most replicas in a SwitchBFT group: 7, 11 or 15.
#ifndef REPLICAS
#define REPLICAS 11
#endif

// Room for the majorities of the largest group, and for those of smaller ones beside it.
#if REPLICAS > 11
#define MAJORITIES 8192
#else
#define MAJORITIES 1024
#endif

// The most nodes of all groups together.
#define NODES 4096

#include "wire.p4"
#include "state.p4"
#include "parser.p4"
#include "ingress.p4"
#include "egress.p4"

Pipeline(ParseIngress(), Ingress(), EmitIngress(),
         ParseEgress(), Egress(), EmitEgress()) pipe;

Switch(pipe) main;
