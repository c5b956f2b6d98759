//! Load generation and run records for Chelate.
