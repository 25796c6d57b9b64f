//! Pi: its managed runtime, its set-up, and how it is started.

pub mod args;
pub mod bridge;
pub mod caches;
mod calls;
pub mod credentials;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guide;
pub mod json_file;
pub mod packages;
mod paths;
pub mod progress;
pub(crate) mod records;
mod route;
pub mod rpc;
mod running;
pub mod runtime;
pub mod sessions;
pub mod setup;
mod start;
mod tail;
mod trust;
mod view;
pub mod workshop;

pub use guide::repository_out_of_sight;
pub use route::Route;
pub use running::Running;
pub use runtime::Runtime;
pub use start::{Agent, start};
