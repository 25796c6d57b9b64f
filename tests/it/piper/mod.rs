//! Pied Piper, with real Pi, git and gh.

mod boundary;
mod cases;
mod delivery;
mod docker;
mod faults;
mod floods;
mod kills;
mod migrate;
mod operator;
pub mod rig;
mod runs;
mod spare;
mod start;
mod story;
