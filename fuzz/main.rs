//! Hands libFuzzer the target that `PIS_FUZZ_TARGET` names, or lists the targets.

#![no_main]

use std::sync::LazyLock;

use pis::fuzz::{Target, targets};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = std::env::var("PIS_FUZZ_TARGET") else {
        targets().for_each(|target| println!("{}", target.name));
        std::process::exit(0);
    };
    targets().find(|target| target.name == name).expect("there is such a target")
});

/// The current directory is the corpus.
fn sow() {
    for (index, seed) in TARGET.seeds.iter().enumerate() {
        std::fs::write(format!("seed-{index}"), seed).expect("the corpus can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: sow(), |input: &[u8]| (TARGET.check)(input));
