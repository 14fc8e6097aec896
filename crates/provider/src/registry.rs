//! Every provider in the process: creation, handles and lifetimes.

use super::ledger::Ledger;
use super::spare::Spare;
use super::{Backing, Outcome, Provider, Purpose, Source};
use pool_base::sys::lock::{Lock, Rank, RawLock};
use pool_base::{Address, Heap, Order, Range, Ref, Tree, TreeLinks, library_heap};
use pool_error::{Cause, Error, Fault, Identity, Operation, Result};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

pub(super) struct Registry {
    providers: Tree<Provider>,
    pub ledger: Ledger,
}

impl Order for Provider {
    type Member = Self;
    type Key = Address;
    fn links(provider: &Self) -> &TreeLinks<Self> {
        &provider.registered
    }
    fn key(provider: &Self) -> Address {
        provider.identity.handle
    }
}

pub(super) static REGISTRY: Lock<Registry> =
    Lock::new(Rank::Providers, Registry { providers: Tree::new(), ledger: Ledger::new() });
/// Set once. Its store releases the provider to loads without the lock.
static DEFAULT: AtomicPtr<Provider> = AtomicPtr::new(ptr::null_mut());

impl Registry {
    fn find_open(&self, handle: Address) -> Result<Ref<Provider>> {
        let provider = self.providers.get(handle).filter(|provider| provider.open.load(Relaxed));
        provider
            .ok_or_else(|| Cause::Invalid("the provider was destroyed, or never was one").into())
    }
}

/// A source that could not be made fails under the name that it would have had.
#[inline(never)]
pub fn create<S: Source + 'static>(name: &[u8], source: Outcome<S>) -> Result<Ref<Provider>> {
    let source = source.map_err(|native| {
        let provider = Identity::new(Address(0), name);
        Error::from(&Fault {
            provider,
            for_metadata: false,
            operation: Operation::Create,
            size: 0,
            native,
        })
    })?;
    let reserve = |heap: &mut Heap| {
        let place = heap.reserve::<Provider>()?;
        // SAFETY: reserved on the line above, and never written or shared.
        let undo = |heap: &mut Heap| unsafe { heap.delete(Ref::new(place)) };
        Ok((place, heap.reserve::<S>().inspect_err(|_| undo(heap))?))
    };
    let (place, source_place) = library_heap::grow_for(reserve).map_err(Cause::NoBookkeeping)?;
    let provider = Provider {
        identity: Identity::new(Address::of(place.as_ptr()), name),
        traits: source.traits(),
        source: source_place,
        references: AtomicUsize::new(1),
        open: AtomicBool::new(true),
        inherited: AtomicBool::new(false),
        ignores_alignment: AtomicBool::new(false),
        fate: Default::default(),
        registered: TreeLinks::new(),
    };
    // SAFETY: both places were reserved for these types.
    let provider = unsafe {
        source_place.write(source);
        place.write(provider);
        Ref::new(place)
    };
    REGISTRY.lock().providers.insert(provider);
    Ok(provider)
}

/// Ends the caller's handle, and frees what `provider_alloc` gave.
pub fn destroy(handle: Address) -> Result<()> {
    if handle == Address::of(DEFAULT.load(Relaxed)) {
        return Err(Cause::Invalid(
            "the default provider is the library's own, and cannot be destroyed",
        )
        .into());
    }
    let provider = {
        let registry = REGISTRY.lock();
        let provider = registry.find_open(handle)?;
        provider.check_not_inherited()?;
        provider.open.store(false, Relaxed);
        provider
    };
    Share(provider).free_all_direct()
}

/// The serial number of the provider that has this handle, if the handle is valid.
pub fn serial_of(handle: Address) -> Result<u64> {
    REGISTRY.lock().find_open(handle).map(|provider| provider.identity.serial)
}

/// What is behind an address that `provider_alloc` gave, whichever provider that was.
pub fn direct_backing(address: Address) -> Option<Backing> {
    let registry = REGISTRY.lock();
    let has_given = |provider: &Ref<Provider>| provider.has_given(&registry.ledger, address);
    registry.providers.iter().find(has_given)?.source().backing(address, Purpose::Look)
}

/// Keeps a provider alive.
pub struct Share(Ref<Provider>);

impl Share {
    pub fn of(handle: Address) -> Result<Self> {
        let registry = REGISTRY.lock();
        let provider = registry.find_open(handle)?;
        provider.references.fetch_add(1, Relaxed);
        Ok(Self(provider))
    }

    pub fn of_or_default(handle: Option<Address>) -> Result<Self> {
        handle.map_or_else(Self::of_default, Self::of)
    }

    /// The provider of pools that name none. It lives for ever, so its shares are not counted.
    fn of_default() -> Result<Self> {
        loop {
            // SAFETY: null, or a provider that is never freed.
            if let Some(provider) = unsafe { Ref::from_ptr(DEFAULT.load(Acquire)) } {
                return Ok(Self(provider));
            }
            // Dropping this frees it, unless it has become the default.
            let candidate = Self(create(b"os", Ok(Spare::new()))?);
            let _ =
                DEFAULT.compare_exchange(ptr::null_mut(), candidate.0.as_ptr(), Release, Relaxed);
        }
    }
}

impl Clone for Share {
    fn clone(&self) -> Self {
        self.references.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

// SAFETY: a provider is thread-safe.
unsafe impl Sync for Share {}

impl Provider {
    pub fn is_default(&self) -> bool {
        ptr::eq(self, DEFAULT.load(Relaxed))
    }
}

impl std::ops::Deref for Share {
    type Target = Provider;

    #[inline(always)]
    fn deref(&self) -> &Provider {
        &self.0
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        // The last share acquires what the others did.
        if self.is_default() || self.references.fetch_sub(1, AcqRel) > 1 {
            return;
        }
        REGISTRY.lock().providers.remove(self.0);
        self.source().close();
        let (source, size): (NonNull<u8>, _) = (self.source.cast(), size_of_val(self.source()));
        // SAFETY: that was the last share, and the registry no longer leads here.
        unsafe { self.source.drop_in_place() };
        // SAFETY: as above.
        library_heap::with(|heap| unsafe {
            heap.free(pool_base::Kind::Record, Address::of(source.as_ptr()), size);
            heap.delete(self.0);
        });
    }
}

pub fn raw_lock() -> &'static RawLock {
    REGISTRY.raw()
}

/// Visits the lock of each source that has one.
///
/// # Safety
/// This thread holds [`raw_lock`].
pub unsafe fn each_source_lock(mut visit: impl FnMut(&RawLock)) {
    // SAFETY: the caller's promise.
    for provider in unsafe { REGISTRY.held() }.providers.iter() {
        provider.source().raw_lock().map(&mut visit);
    }
}

/// In the child of a fork, puts memory that is shared with the parent out of bounds.
///
/// # Safety
/// This thread holds [`raw_lock`].
pub unsafe fn disown_shared() {
    // SAFETY: the caller's promise.
    for provider in unsafe { REGISTRY.held() }.providers.iter() {
        provider.inherited.store(provider.traits.shared, Relaxed);
    }
}

/// Visits all that `provider_alloc` and pipelines have.
///
/// # Safety
/// This thread holds [`raw_lock`].
pub unsafe fn each_direct_allocation(visit: impl FnMut(Range)) {
    // SAFETY: the caller's promise.
    unsafe { REGISTRY.held() }.ledger.iter().map(|entry| entry.whole).for_each(visit);
}
