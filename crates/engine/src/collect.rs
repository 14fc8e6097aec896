//! Finds slabs with no live block, and gives their addresses back to the arena.
//!
//! A free never sees a slab become empty, so somebody has to look.

use super::Pool;
use super::cache::{Cache, Rings};
use super::class::Class;
use super::ring::Ring;
use super::slab::Slab;
use pool_base::{MIB, Ref};
use pool_error::thread;
use std::sync::atomic::Ordering::Relaxed;

/// Bounds a tick's work on a huge, full heap. Stranded blocks are rare and in no hurry.
const PARKED_PER_TICK: usize = 64;
/// Chosen on the `phases-64` workload, where each thread would otherwise pin a slab of every class.
const GROWTH_PER_LETTING_GO: usize = MIB;

/// How far to go. Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Reach {
    /// All but the slabs that rings are sweeping or growing into.
    Growing,
    /// Those too, where no live thread is sweeping them, and a few parked slabs. But only a
    /// glance at a long ring.
    Glance,
    /// The whole of every ring.
    Idle,
    /// The calling thread's current slabs, and every parked slab.
    Trim,
    /// The unborn ends of slabs that are in use.
    Pressure,
}

impl Pool {
    #[cold]
    pub(super) fn collect(&self, reach: Reach) {
        for cache in self.caches.iter() {
            if reach >= Reach::Trim && Some(cache.thread) == thread::existing() {
                let_go_of_current_slabs(cache);
            } else if reach >= Reach::Glance {
                let mut registry = thread::registry();
                if registry.is_vacant(cache.thread) {
                    let_go_of_current_slabs(cache);
                }
            }
            cache.rings.lock().iter().flatten().for_each(|ring| self.collect_ring(ring, reach));
        }
    }

    fn collect_ring(&self, ring: &Ring, reach: Reach) {
        ring.wake_stranded(match reach {
            Reach::Growing => 0,
            Reach::Glance | Reach::Idle => PARKED_PER_TICK,
            Reach::Trim | Reach::Pressure => usize::MAX,
        });
        // SAFETY: the ring has unlinked the slab, which has no live block and is not the bin's.
        ring.remove_unused(reach == Reach::Growing, reach == Reach::Glance, |slab| unsafe {
            let mut arena = self.arena.lock();
            Slab::destroy(slab, &mut arena);
            self.usage_hint.store(arena.used(), Relaxed);
        });
        if reach == Reach::Pressure
            && ring.nursery().is_some_and(|slab| slab.cut_tail(&mut self.arena.lock()).is_ok())
        {
            ring.close_nursery();
        }
    }
}

/// Nobody else can recycle a live thread's current slabs. So as a thread grows, it lets go of those
/// of the classes that it has stopped using. Only for the cache's thread.
pub(super) fn note_growth(cache: Ref<Cache>, rings: &Rings, bytes: usize) {
    cache.grown.set(cache.grown.get() + bytes);
    if cache.grown.get() < GROWTH_PER_LETTING_GO {
        return;
    }
    cache.grown.set(0);
    let refilled = cache.refilled.replace(0);
    for class in Class::all().filter(|class| refilled >> class.index() & 1 == 0) {
        rings[class.index()].inspect(|ring| ring.let_go(cache.bin(class)));
    }
}

/// Only for the cache's thread, or under the registry's lock if it has none.
fn let_go_of_current_slabs(cache: Ref<Cache>) {
    let rings = cache.rings.lock();
    for (class, ring) in Class::all().zip(rings.iter()) {
        ring.inspect(|ring| ring.let_go(cache.bin(class)));
    }
}
