//! The integration tests, on real Pi, Docker, git and kernel. `scripts/test` runs them.

#[macro_use]
pub mod support;

mod commands;
mod credentials;
mod escapes;
mod floods;
mod harness;
mod lifetime;
mod machines;
mod network;
mod operator;
mod packages;
mod pi;
mod piper;
mod planted_code;
mod probes;
mod reference;
mod rootless;
mod run;
mod runtime;
mod setup;
mod terminal;
mod toolchains;
mod undo;
