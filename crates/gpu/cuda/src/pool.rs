//! Buffers that are reused by capacity, so that a warmed-up reader allocates nothing.
//!
//! A buffer goes back with an event recorded after its last use, and is lent again only once that event
//! is reached. Buffers are made in pairs, so that the host fills one while the device drains the other.
//!
//! No event can be recorded on a consumer's stream that may have been destroyed. Such a consumer's buffer is parked
//! when it comes back, and is lent again behind all the work that the GPU has when [`Pool::unpark`] is next called.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use slidegate_core::{Error, ErrorKind, Result};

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
    parked: Mutex<Vec<Slot>>,
    allocations: AtomicU64,
}

fn is_out_of_memory(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfDeviceMemory | ErrorKind::OutOfMemory)
}

impl Pool {
    pub fn new(context: &Context, place: Place, poison: bool) -> Arc<Self> {
        Arc::new(Self {
            context: *context,
            place,
            poison,
            idle: Mutex::default(),
            parked: Mutex::default(),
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
            Err(error) if is_out_of_memory(&error) => {
                let parked = std::mem::take(&mut *self.parked.lock());
                drop(parked);
                return self.allocate(len.max(1));
            }
            other => other?,
        };
        if roomy <= LARGEST_PAIRED {
            idle.extend(self.allocate(roomy).ok());
        }
        Ok(slot)
    }

    fn put_back(&self, slot: Slot) {
        if self.poison && self.place == Place::Device {
            // A failure here is the device's, and the next borrower's wait reports it.
            let _ = slot.stream.set(&slot.memory, POISON);
        }
        self.idle.lock().push_back(slot);
    }

    /// Puts the parked buffers behind all the work that is queued on the GPU, and lends them again. That would spoil
    /// the capture of a graph, so it is done on the consumer's own thread, and not on whichever frees a buffer.
    fn unpark(&self) -> Result<()> {
        let mut parked = self.parked.lock();
        let Some(first) = parked.first() else { return Ok(()) };
        self.context.record_all(&first.event)?;
        parked.iter().try_for_each(|slot| slot.stream.wait_for(&first.event))?;
        let ready = std::mem::take(&mut *parked);
        drop(parked);
        ready.into_iter().for_each(|slot| self.put_back(slot));
        Ok(())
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
        let mut lease = Lease { pool: self.clone(), slot, len, parks: false };
        // The buffer may be behind a model's whole step.
        lease.stream().sleep_until_idle()?;
        if self.poison && self.place == Place::Pinned {
            lease.bytes().fill(POISON);
        }
        Ok(lease)
    }
}

/// A buffer on loan. Work on any stream but its own must be declared with [`Lease::used_on`].
#[derive(Debug)]
pub struct Lease {
    pool: Arc<Pool>,
    slot: Option<Slot>,
    pub(crate) len: usize,
    parks: bool,
}

impl Lease {
    fn slot(&self) -> &Slot {
        self.slot.as_ref().expect("a lease holds its slot until it is dropped")
    }

    /// The address of its first byte.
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

    /// Keeps the buffer from its next borrower until the work queued on the GPU so far is done.
    pub fn used_anywhere(&self) -> Result<()> {
        let Slot { stream, event, .. } = self.slot();
        self.pool.context.record_all(event).and_then(|()| stream.wait_for(event))
    }

    /// Has the buffer parked when it comes back, and frees for reuse those that were parked before.
    pub fn park_after_use(&mut self) -> Result<()> {
        self.parks = true;
        self.pool.unpark()
    }

    /// Whether [`Self::park_after_use`] was called.
    pub fn parks(&self) -> bool {
        self.parks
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
        if self.parks { self.pool.parked.lock().push(slot) } else { self.pool.put_back(slot) }
    }
}
