//! Spreading many small system calls over the machine's cores.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};

use super::locked;

const BATCH: usize = 8;
const MOST_THREADS: usize = 8;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

thread_local! {
    static SPARED_CORES: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work`, in which [`map`] leaves a core to a program that is starting meanwhile.
pub fn sparing_a_core<R>(work: impl FnOnce() -> R) -> R {
    let before = SPARED_CORES.replace(1);
    let done = work();
    SPARED_CORES.set(before);
    done
}

/// `work` applied to each of `items`, in their order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() <= 2 * BATCH {
        return items.iter().map(work).collect();
    }
    let (next, done) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let take_batches = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(batch) = items.chunks(BATCH).nth(index) else { return };
            let results: Vec<_> = batch.iter().map(&work).collect();
            locked(&done).push((index, results));
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..CORES.saturating_sub(SPARED_CORES.get()).min(MOST_THREADS) {
            // If no thread can be had, this one does it all.
            let _ = std::thread::Builder::new().spawn_scoped(scope, take_batches);
        }
        take_batches();
    });
    let mut done = std::mem::take(&mut *locked(&done));
    done.sort_unstable_by_key(|(index, _)| *index);
    done.into_iter().flat_map(|(_, results)| results).collect()
}
