//! One epoch of a loader, read ahead on threads that never touch Python.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use slidegate::{DecodedBy, DeviceBuffer, Error, ErrorKind, Outcome, Result, Target, Turn, prefetch};
use slidegate_core::memory;

use crate::errors::{explain, is_of_device, is_of_memory, raise};
use crate::fork::{Local, reading};
use crate::form::{self, Corner, Form};
use crate::memory::{DeviceMemory, HostMemory};
use crate::schedule::{Order, Pick, Schedule, Visit};
use crate::shelf::Shelf;
use crate::slide::Reader;
use crate::work::{Entry, Work};

/// How long a waiting consumer goes without looking for Ctrl-C.
const PATIENCE: Duration = Duration::from_millis(50);

enum Pixels {
    Host(Vec<u8>),
    Device(DeviceBuffer),
}

impl Pixels {
    fn target(&mut self, bytes: std::ops::Range<usize>) -> Target<'_> {
        match self {
            Self::Host(host) => Target::Host(&mut host[bytes]),
            Self::Device(buffer) => Target::Device(buffer.span().slice(bytes).expect("it holds the batch")),
        }
    }
}

/// A batch, with its arrays as bytes.
struct Loaded {
    pixels: Pixels,
    slides: Vec<u8>,
    corners: Vec<u8>,
    turns: Vec<u8>,
    tiles: DecodedBy,
    skipped: Vec<(usize, Corner, String)>,
}

struct Epoch {
    shelf: Shelf,
    reader: Reader,
    slides: Arc<[Entry]>,
    form: Form,
    on_device: bool,
    skip: bool,
}

impl Epoch {
    fn open(&self, visit: Visit) -> Result<slidegate::Slide> {
        self.shelf.get(&self.reader.reader, visit, &self.slides[visit.slide].path)
    }

    fn corner(&self, pick: &Pick) -> Corner {
        self.slides[pick.visit.slide].corners[pick.patch]
    }

    fn allocate(&self, bytes: usize) -> Result<Pixels> {
        if self.on_device {
            return self.reader.reader.for_cuda()?.device_buffer(bytes).map(Pixels::Device);
        }
        memory::zeroed(bytes).map(Pixels::Host)
    }

    /// Reads patches of one slide.
    fn read(&self, picks: &[Pick], target: Target<'_>) -> Result<Outcome> {
        let visit = picks[0].visit;
        let patches = picks.iter().map(|pick| (self.corner(pick), Turn::from_bits(pick.turn)));
        let outcome =
            self.form.stating(self.slides[visit.slide].mpp).read(&self.open(visit)?, patches, target);
        outcome.map_err(|error| error.context(self.slides[visit.slide].path.display()))
    }

    fn load(&self, mut picks: Vec<Pick>) -> Result<Loaded> {
        let mut pixels = self.allocate(self.form.bytes(picks.len())?)?;
        let (mut tiles, mut skipped, mut done) = (DecodedBy::default(), Vec::new(), 0);
        while let Some(first) = picks.get(done) {
            let end = done + picks[done..].iter().take_while(|pick| pick.visit == first.visit).count();
            let target = pixels.target(self.form.bytes(done)?..self.form.bytes(end)?);
            let failures: Vec<_> = match self.read(&picks[done..end], target) {
                Ok(outcome) => {
                    tiles += outcome.stats.tiles;
                    form::failures(&outcome).map(|(index, error)| (done + index, error.clone())).collect()
                }
                Err(error) if self.skip && !is_of_device(&error) => {
                    (done..end).map(|at| (at, error.clone())).collect()
                }
                Err(error) => return Err(error),
            };
            if let Some((_, error)) = failures.iter().find(|failure| is_of_memory(&failure.1)) {
                return Err(error.clone());
            }
            match failures.first() {
                None => done = end,
                Some((at, error)) if !self.skip => {
                    let [x, y] = self.corner(&picks[*at]);
                    return Err(Error::new(
                        ErrorKind::Malformed,
                        format!("the patch at ({x}, {y}): {error}"),
                    ));
                }
                // The slide's other patches are read again, which closes the gaps.
                Some(_) => {
                    let note = |(at, error): &(usize, Error)| {
                        (picks[*at].visit.slide, self.corner(&picks[*at]), explain(error))
                    };
                    skipped.extend(failures.iter().map(note));
                    failures.iter().rev().for_each(|(at, _)| _ = picks.remove(*at));
                }
            }
        }
        Ok(Loaded {
            pixels,
            slides: picks.iter().flat_map(|pick| (pick.visit.slide as i64).to_ne_bytes()).collect(),
            corners: picks.iter().flat_map(|pick| self.corner(pick)).flat_map(i64::to_ne_bytes).collect(),
            turns: picks.iter().map(|pick| pick.turn).collect(),
            tiles,
            skipped,
        })
    }

    /// Sends each batch in order and then `None`, unless the consumer leaves first.
    fn run(self: &Arc<Self>, schedule: Schedule, window: usize, depth: usize, outbox: &SyncSender<Message>) {
        std::thread::scope(|scope| {
            let (soon, wanted) = sync_channel(2 * window);
            scope.spawn(move || {
                // A slide that fails here fails again, in its turn, for the batch that needs it.
                for visit in wanted {
                    reading(|| _ = (!self.shelf.is_behind(visit)).then(|| self.open(visit)));
                }
            });
            let steps = schedule.map(move |step| {
                step.ahead.into_iter().for_each(|visit| _ = soon.try_send(visit));
                step.picks
            });
            let epoch = self.clone();
            let batches = prefetch(steps, depth, move |picks| reading(|| epoch.load(picks)));
            _ = batches.map(Some).chain([None]).all(|message| outbox.send(message).is_ok());
        });
    }
}

type Message = Option<Result<Loaded>>;

/// The consumer's end of an epoch. Dropping it stops the reads, and does not wait for them.
#[pyclass(frozen, module = "slidegate._native")]
pub struct Feed(Local<Running>);

struct Running {
    /// `None` once the epoch is stopped.
    inbox: Mutex<Option<Receiver<Message>>>,
    thread: JoinHandle<()>,
}

/// The pixels, slides, corners, turns, what decoded them, and the patches that were skipped.
type Delivery<'py> = (
    Bound<'py, PyAny>,
    Bound<'py, PyByteArray>,
    Bound<'py, PyByteArray>,
    Bound<'py, PyByteArray>,
    String,
    Vec<(usize, Corner, String)>,
);

impl Feed {
    fn receive(&self, py: Python<'_>) -> PyResult<Message> {
        if self.0.is_inherited() {
            return Err(PyRuntimeError::new_err(
                "this epoch began before fork: iterate over the loader again",
            ));
        }
        let inbox = &self.0.inbox;
        // A batch that is ready is taken without giving up the GIL, which can take milliseconds to get back.
        if let Some(message) = inbox.try_lock().and_then(|inbox| inbox.as_ref()?.try_recv().ok()) {
            return Ok(message);
        }
        loop {
            match py.detach(|| inbox.lock().as_ref().map(|inbox| inbox.recv_timeout(PATIENCE))) {
                Some(Ok(message)) => return Ok(message),
                Some(Err(RecvTimeoutError::Timeout)) => py.check_signals()?,
                Some(Err(RecvTimeoutError::Disconnected)) => {
                    return Err(PyRuntimeError::new_err("a thread of the loader failed; stderr says why"));
                }
                None => return Err(PyRuntimeError::new_err("the loader was closed during this epoch")),
            }
        }
    }
}

#[pymethods]
impl Feed {
    #[new]
    fn new(
        reader: &Reader,
        work: &Work,
        form: &Form,
        order: Order,
        on_device: bool,
        skip: bool,
        depth: usize,
    ) -> PyResult<Self> {
        // The window that is being read, the one before it and the one after.
        let (shelf, counts) = (Shelf::new(3 * order.window), work.counts());
        let epoch = Arc::new(Epoch {
            shelf,
            reader: reader.clone(),
            slides: work.0.clone(),
            form: *form,
            on_device,
            skip,
        });
        let (outbox, inbox) = sync_channel(0);
        let thread = std::thread::Builder::new().name("slidegate-loader".to_owned()).spawn(move || {
            epoch.run(Schedule::new(&counts, order), order.window, depth, &outbox);
            reading(|| drop(epoch));
        })?;
        Ok(Self(Local::new(Running { inbox: Mutex::new(Some(inbox)), thread })))
    }

    fn next<'py>(&self, py: Python<'py>) -> PyResult<Option<Delivery<'py>>> {
        let Some(batch) = self.receive(py)?.transpose().map_err(raise)? else { return Ok(None) };
        let pixels = match batch.pixels {
            Pixels::Host(host) => HostMemory::new(host).into_bound_py_any(py)?,
            Pixels::Device(buffer) => DeviceMemory::new(buffer).into_bound_py_any(py)?,
        };
        let [slides, corners, turns] =
            [batch.slides, batch.corners, batch.turns].map(|bytes| PyByteArray::new(py, &bytes));
        Ok(Some((pixels, slides, corners, turns, batch.tiles.label(), batch.skipped)))
    }

    /// Lets no more reads begin.
    fn stop(&self, py: Python<'_>) {
        if !self.0.is_inherited() {
            py.detach(|| *self.0.inbox.lock() = None);
        }
    }

    /// Whether every thread has ended, and every slide is closed.
    fn is_finished(&self) -> bool {
        self.0.is_inherited() || self.0.thread.is_finished()
    }
}
