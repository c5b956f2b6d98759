//! A deterministic simulator for Chelate's protocols.
