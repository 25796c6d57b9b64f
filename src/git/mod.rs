//! The only place that runs git, and the way to read its layout and configuration without it.

mod command;
pub mod config;
mod entry;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod notation;
mod portable;
mod repository;
pub mod work;

pub use command::{Git, failure};
pub use entry::Entry;
pub use notation::{quoted, records};
pub use portable::{global_ignores, portable_config};
pub use repository::{Repository, pointer};
