//! Runs the Pi coding agent, or any command, inside an access profile.
//!
//! Each module uses only those declared after it; `docs/architecture.md` has the map.
//! The crate's interface is its binaries: this library makes no stability promise.
//! A module is public only if they or the tests use it, so that the compiler finds dead code in the rest.

#[cfg(any(test, fuzzing))]
pub mod fuzz;

pub mod cli;

mod piper;

mod doctor;

mod operator;

pub mod pi;

mod checkpoint;

pub mod sandbox;

pub mod broker;

mod git;

pub mod profile;

pub mod base;
