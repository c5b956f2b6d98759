//! Runs the P4 program that ships.

mod compiled;
mod conformance;
mod interpreter;
mod network;
mod rig;
mod simulation;
