//! Runs the Pi coding agent, or any command, inside an access profile.
//!
//! Each module uses only those declared after it; `docs/architecture.md` has the map.
//! The crate's interface is its binaries: this library makes no stability promise.

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub mod cli;

pub mod piper;

pub mod doctor;

pub mod operator;

pub mod pi;

pub mod checkpoint;

pub mod sandbox;

pub mod broker;

pub mod git;

pub mod profile;

pub mod base;
