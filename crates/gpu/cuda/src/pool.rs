//! Buffers that are reused by capacity, so that a warmed-up reader allocates nothing.
//!
//! A buffer goes back with an event recorded after its last use, and is lent again only once that event
//! is reached. Buffers are made in pairs, so that the host fills one while the device drains the other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use slidegate_core::{ErrorKind, Result};

use crate::driver::{Allocation, Context, Event, Place, Stream};

/// What a released buffer is filled with in test mode.
const POISON: u8 = 0xA5;
const SMALLEST: usize = 1 << 20;
/// A buffer past this size gets no spare, and only a quarter more room: memory then matters more than overlap.
const LARGEST_PAIRED: usize = 256 << 20;

#[derive(Debug)]
struct Slot {
    memory: Allocation,
    /// Reaches its end when every use of the buffer has.
    stream: Stream,
    event: Event,
}

#[derive(Debug)]
pub(crate) struct Pool {
    context: Context,
    place: Place,
    poison: bool,
    idle: Mutex<VecDeque<Slot>>,
    allocations: AtomicU64,
}

impl Pool {
    pub fn new(context: &Context, place: Place, poison: bool) -> Arc<Self> {
        Arc::new(Self {
            context: *context,
            place,
            poison,
            idle: Mutex::default(),
            allocations: AtomicU64::new(0),
        })
    }

    pub fn allocations(&self) -> u64 {
        self.allocations.load(Ordering::Relaxed)
    }

    fn allocate(&self, size: usize) -> Result<Slot> {
        let memory = self.context.allocate(self.place, size)?;
        self.allocations.fetch_add(1, Ordering::Relaxed);
        Ok(Slot { memory, stream: self.context.stream()?, event: self.context.event()? })
    }

    /// Makes a buffer for `len` bytes, and leaves only its spare in `idle`.
    fn grow(&self, idle: &mut VecDeque<Slot>, len: usize) -> Result<Slot> {
        // Whatever is idle is too small now, and the larger buffer can serve its reads too.
        idle.clear();
        let roomy = match len.saturating_add(len / 4) {
            small @ ..=LARGEST_PAIRED => small.next_power_of_two().max(SMALLEST),
            large => large,
        };
        let slot = match self.allocate(roomy) {
            // On a full device, a read that just fits is better than none.
            Err(error) if error.kind() == ErrorKind::OutOfDeviceMemory => return self.allocate(len.max(1)),
            other => other?,
        };
        if roomy <= LARGEST_PAIRED {
            idle.extend(self.allocate(roomy).ok());
        }
        Ok(slot)
    }

    /// Lends a buffer of at least `len` bytes that no queued work uses.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<Lease> {
        let mut idle = self.idle.lock();
        let fitting = idle.iter().enumerate().filter(|(_, slot)| slot.memory.size >= len);
        let slot = match fitting.min_by_key(|(_, slot)| slot.memory.size).map(|(index, _)| index) {
            Some(index) => idle.remove(index),
            None => Some(self.grow(&mut idle, len)?),
        };
        drop(idle);
        let mut lease = Lease { pool: self.clone(), slot, len };
        lease.stream().wait()?;
        if self.poison && self.place == Place::Pinned {
            lease.bytes().fill(POISON);
        }
        Ok(lease)
    }
}

/// A buffer on loan. Work on any stream but its own must be declared with [`Lease::used_on`].
#[derive(Debug)]
pub(crate) struct Lease {
    pool: Arc<Pool>,
    slot: Option<Slot>,
    pub len: usize,
}

impl Lease {
    fn slot(&self) -> &Slot {
        self.slot.as_ref().expect("a lease holds its slot until it is dropped")
    }

    pub fn address(&self) -> u64 {
        self.slot().memory.address
    }

    /// The buffer's own stream. The next borrower waits for all that is queued on it.
    pub fn stream(&self) -> &Stream {
        &self.slot().stream
    }

    /// Keeps the buffer from its next borrower until the work queued on `user` so far is done.
    pub fn used_on(&self, user: &Stream) -> Result<()> {
        let Slot { stream, event, .. } = self.slot();
        user.record(event).and_then(|()| stream.wait_for(event))
    }

    /// Makes `user` wait for the work queued on the buffer's own stream so far.
    pub fn lend_to(&self, user: &Stream) -> Result<()> {
        let Slot { stream, event, .. } = self.slot();
        stream.record(event).and_then(|()| user.wait_for(event))
    }

    /// Queues overwriting a device buffer, on its own stream.
    pub fn poison(&self) -> Result<()> {
        self.stream().set(&self.slot().memory, POISON)
    }

    /// The bytes of a pinned buffer. Queued uploads may still read the parts that were handed to them.
    pub fn bytes(&mut self) -> &mut [u8] {
        assert_eq!(self.slot().memory.place, Place::Pinned);
        // SAFETY: this is initialised host memory of at least `len` bytes, and the lease is its only owner.
        unsafe { std::slice::from_raw_parts_mut(self.address() as *mut u8, self.len) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(slot) = self.slot.take() else { return };
        if self.pool.poison && self.pool.place == Place::Device {
            // A failure here is the device's, and the next borrower's wait reports it.
            let _ = slot.stream.set(&slot.memory, POISON);
        }
        self.pool.idle.lock().push_back(slot);
    }
}
