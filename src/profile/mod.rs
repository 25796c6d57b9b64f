//! Profiles: TOML in, one [`Policy`] out.

mod catalog;
mod change;
mod document;
mod engine_choice;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod hosts;
mod limits;
mod options;
mod policy;
mod resolve;
mod secrets;
mod system;
#[cfg(test)]
mod tests;
pub mod trust;

pub use catalog::{BUILT_IN, exists, names};
pub use engine_choice::{record_engine, recorded_engine};
pub use hosts::{Host, HostPattern};
pub use limits::core_count;
pub use options::Overrides;
pub use policy::*;
pub use resolve::{load, load_anywhere};
pub use system::OF_THE_HOST;

/// The profile used when none is named.
pub const DEFAULT: &str = "project";

/// A profile that uses every key.
pub const EXAMPLE: &str = include_str!("../../profiles/example.toml");
