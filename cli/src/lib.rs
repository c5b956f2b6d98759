//! The chelate command.
