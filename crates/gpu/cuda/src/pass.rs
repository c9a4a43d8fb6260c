//! One round trip of our own decoders: streams and tables go up, kernels run, and status words come down.
//!
//! A pass has its own stream, so it never queues behind a consumer's work.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use slidegate_core::{Ledger, Result};

use crate::Device;
use crate::driver::{Allocation, Event, Grid, Kernel, Place};
use crate::pool::Lease;

/// Every part of a pass starts on this boundary.
const ALIGN: usize = 256;

/// Aids for testing and profiling. The default has none on.
#[derive(Debug, Default)]
pub struct Probes {
    /// Each part of a pass is allocated by itself, at its exact size, so that a memory checker sees overruns.
    pub exact: bool,
    /// The device's seconds in each step, summed over the passes, if they are wanted.
    pub times: Option<Mutex<BTreeMap<&'static str, f64>>>,
}

/// Pinned memory on loan, for a decoder that rearranges its streams before a pass uploads them.
#[derive(Debug)]
pub struct Pinned(Lease);

impl Pinned {
    /// Borrows `len` bytes, whose contents are undefined.
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        device.gathered.take(len).map(Self)
    }

    /// Its bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        self.0.bytes()
    }
}

/// Device memory and a stream for one batch. Dropping it waits for what it has queued.
#[derive(Debug)]
pub struct Pass<'a, const TABLES: usize, const SCRATCH: usize> {
    /// The device address of the streams' first byte. Like the others, it is a multiple of 256.
    pub streams: u64,
    /// The address of each table.
    pub tables: [u64; TABLES],
    /// The address of each piece of scratch memory, whose contents are undefined.
    pub scratch: [u64; SCRATCH],
    /// The address of the status words, which start as zero.
    pub statuses: u64,
    status_count: usize,
    finished: bool,
    marks: Vec<(&'static str, Event)>,
    device: &'a Device,
    probes: &'a Probes,
    host: Lease,
    memory: Lease,
    apart: Vec<Allocation>,
}

impl<'a, const TABLES: usize, const SCRATCH: usize> Pass<'a, TABLES, SCRATCH> {
    /// Queues the upload of `streams`, which should be pinned, and of `tables`, and counts both in `bytes`.
    ///
    /// # Safety
    /// The pass must be dropped, not forgotten: that is what keeps `streams` until its upload is done.
    pub unsafe fn start(
        (device, probes): (&'a Device, &'a Probes),
        streams: &'a [u8],
        tables: [&[u8]; TABLES],
        scratch: [usize; SCRATCH],
        status_count: usize,
        bytes: &mut Ledger,
    ) -> Result<Self> {
        // The parts that the host fills come first, so that one copy takes them all.
        let small = [status_count * 4].into_iter().chain(tables.map(<[u8]>::len));
        let sizes: Vec<_> = small.chain([streams.len()]).chain(scratch).collect();
        let mut offsets = vec![0];
        sizes.iter().for_each(|size| offsets.push(offsets[offsets.len() - 1] + size.next_multiple_of(ALIGN)));
        let (mut host, memory) =
            (device.pass_hosts.take(offsets[TABLES + 1])?, device.passes.take(offsets[sizes.len()])?);
        host.bytes()[..sizes[0]].fill(0);
        for (table, &offset) in tables.iter().zip(&offsets[1..]) {
            host.bytes()[offset..][..table.len()].copy_from_slice(table);
        }
        let alone = sizes.iter().filter(|_| probes.exact);
        let apart: Vec<_> = alone
            .map(|&size| device.context().allocate(Place::Device, size.max(1)))
            .collect::<Result<_>>()?;
        let at =
            |part: usize| apart.get(part).map_or(memory.address() + offsets[part] as u64, |own| own.address);
        let mut pass = Self {
            statuses: at(0),
            tables: std::array::from_fn(|table| at(1 + table)),
            streams: at(1 + TABLES),
            scratch: std::array::from_fn(|piece| at(2 + TABLES + piece)),
            status_count,
            finished: false,
            marks: Vec::new(),
            device,
            probes,
            host,
            memory,
            apart,
        };

        pass.mark("")?;
        let (filled, stream) = (&*pass.host.bytes(), pass.memory.stream());
        let mut copies = vec![(streams, pass.streams)];
        match probes.exact {
            true => copies.extend(
                (0..=TABLES).map(|part| (&filled[offsets[part]..][..sizes[part]], pass.apart[part].address)),
            ),
            false => copies.push((filled, pass.statuses)),
        }
        for (from, to) in copies.into_iter().filter(|copy| !copy.0.is_empty()) {
            bytes.host_to_device += from.len() as u64;
            // SAFETY: each part has room for its bytes, and the pass waits before it lets go of either side.
            unsafe { stream.upload(from, to) }?;
        }
        pass.mark("upload").map(|()| pass)
    }

    fn mark(&mut self, step: &'static str) -> Result<()> {
        if self.probes.times.is_some() {
            let event = self.device.context().timed_event()?;
            self.memory.stream().record(&event)?;
            self.marks.push((step, event));
        }
        Ok(())
    }

    /// Queues a kernel. An empty grid does nothing.
    ///
    /// # Safety
    /// `P` must have the layout of the kernel's parameter. On this grid the kernel may reach only the parts
    /// of this pass, and other memory that outlives it.
    pub unsafe fn launch<P: Copy>(&mut self, kernel: &'a Kernel, grid: Grid, parameter: P) -> Result<()> {
        // SAFETY: the caller's contract.
        unsafe { self.memory.stream().launch(kernel, grid, parameter) }?;
        self.mark(kernel.name)
    }

    /// Waits for the kernels, and gives the status words. With `long`, the thread sleeps instead of spinning.
    pub fn finish(mut self, long: bool, bytes: &mut Ledger) -> Result<Vec<u32>> {
        let (len, stream) = (self.status_count * 4, self.memory.stream());
        bytes.device_to_host += len as u64;
        // SAFETY: the words were uploaded from this very range, which is not touched until after a wait.
        unsafe { stream.queue_download(self.statuses, &mut self.host.bytes()[..len]) }?;
        if long { stream.sleep_until_idle() } else { stream.wait() }?;
        self.finished = true;
        if let Some(times) = &self.probes.times {
            for [(_, before), (step, after)] in self.marks.array_windows() {
                *times.lock().entry(step).or_default() += after.since(before)?;
            }
        }
        Ok(bytemuck::cast_slice(&self.host.bytes()[..len]).to_vec())
    }
}

impl<const TABLES: usize, const SCRATCH: usize> Drop for Pass<'_, TABLES, SCRATCH> {
    fn drop(&mut self) {
        if !self.finished {
            // A failure here is the device's, and the next borrower's wait reports it.
            let _ = self.memory.stream().wait();
        }
    }
}
