//! A contender's process. One that crashes or hangs is ended, and started again for the next request.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::de::DeserializeOwned;
use slidegate::{RgbImage, Size};
use slidegate_core::{ErrorClass, limits};

use crate::incidents::{FailedRead, Incidents};
use crate::memory;
use crate::pixel_file::PixelFile;
use crate::privacy::without_path;
use crate::protocol::{Answer, Done, Failure, Open, Opened, Read, Request};

/// Makes the command that starts a contender, or says why it cannot run here.
pub(crate) type MakeCommand = Arc<dyn Fn() -> anyhow::Result<Command> + Send + Sync>;

/// How soon a wait for an answer notices that the run is to stop.
const STOP_POLL: Duration = Duration::from_millis(200);

struct RunningChild {
    child: Child,
    input: ChildStdin,
    lines: Receiver<String>,
    stderr_tail: Option<JoinHandle<VecDeque<String>>>,
    /// Someone else ended the process: a user, a scheduler, or a system that is short of memory.
    killed: bool,
}

/// The first `count` of the `allowed` cores.
pub fn first_cores(allowed: &CpuSet, count: usize) -> CpuSet {
    let mut chosen = CpuSet::new();
    for core in (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(count) {
        chosen.set(core);
    }
    chosen
}

/// Confines every thread of a process and its children to the first `cores` of this process's cores.
fn confine(process: u32, cores: usize) -> std::io::Result<()> {
    let chosen = first_cores(&sched_getaffinity(None)?, cores);
    let family = std::iter::once(process).chain(memory::descendants(process));
    let threads = family.flat_map(|process| {
        std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten()
    });
    for thread in threads.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)) {
        // A thread may end between being listed and being confined.
        sched_setaffinity(Some(thread), &chosen)
            .or_else(|cause| if cause == Errno::SRCH { Ok(()) } else { Err(cause) })?;
    }
    Ok(())
}

fn lines(pipe: impl std::io::Read) -> impl Iterator<Item = String> {
    BufReader::new(pipe)
        .split(b'\n')
        .map_while(Result::ok)
        .map(|line| String::from_utf8_lossy(&line).into_owned())
}

/// The start of each of the last three lines that a pipe carries.
fn last_lines(pipe: impl std::io::Read) -> VecDeque<String> {
    let mut tail = VecDeque::new();
    for line in lines(pipe) {
        tail.push_back(line.chars().take(300).collect());
        if tail.len() > 3 {
            tail.pop_front();
        }
    }
    tail
}

impl RunningChild {
    fn start(mut command: Command) -> Answer<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().map_err(|cause| {
            let why = format!("cannot start {}: {cause}", command.get_program().display());
            match Errno::from_io_error(&cause) {
                Some(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::NOEXEC) => {
                    Failure::unavailable(why)
                }
                _ => Failure::system(why),
            }
        })?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.expect("all three were piped");
        let (sender, received) = channel();
        thread::spawn(move || lines(output).try_for_each(|line| sender.send(line)));
        let stderr_tail = thread::spawn(move || last_lines(errors));
        Ok(Self { child, input, lines: received, stderr_tail: Some(stderr_tail), killed: false })
    }

    fn exchange(
        &mut self,
        request: &Request,
        timeout: Duration,
        incidents: &Incidents,
    ) -> Result<serde_json::Value, String> {
        let mut line = serde_json::to_vec(request).map_err(|cause| cause.to_string())?;
        line.push(b'\n');
        // A worker that has stopped reading would block the write, so the write is watched too.
        let (input, child, lines) = (&mut self.input, &self.child, &self.lines);
        let answer = thread::scope(|scope| {
            scope.spawn(move || input.write_all(&line));
            let deadline = Instant::now() + timeout;
            let mut answer = Err(RecvTimeoutError::Timeout);
            while answer == Err(RecvTimeoutError::Timeout) && !incidents.is_stopped() {
                let Some(left) = deadline.checked_duration_since(Instant::now()) else { break };
                answer = lines.recv_timeout(left.min(STOP_POLL));
            }
            if answer == Err(RecvTimeoutError::Timeout) {
                let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            }
            answer
        });
        match answer {
            Ok(line) => serde_json::from_str(&line).map_err(|_| {
                format!(
                    "the worker wrote something that is not JSON: {}",
                    incidents.redact(format!("{line:.200}"))
                )
            }),
            Err(RecvTimeoutError::Timeout) => {
                Err(format!("the worker hung: no answer in {} s", timeout.as_secs_f64()))
            }
            Err(RecvTimeoutError::Disconnected) => {
                // A worker's output closes a moment before its exit, and killing it here would hide the cause.
                let own = (0..200).find_map(|_| {
                    thread::sleep(Duration::from_millis(5));
                    self.child.try_wait().ok().flatten()
                });
                self.killed = own
                    .and_then(|status| status.signal())
                    .is_some_and(|signal| [libc::SIGKILL, libc::SIGTERM].contains(&signal));
                let status = self.end().map_or_else(|cause| cause.to_string(), |status| status.to_string());
                let words = self.stderr_tail.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
                Err(format!("the worker died ({status}): {}", incidents.redact(Vec::from(words).join(" | "))))
            }
        }
    }

    fn end(&mut self) -> std::io::Result<ExitStatus> {
        if matches!(self.child.try_wait(), Ok(None))
            || self.stderr_tail.as_ref().is_some_and(|thread| !thread.is_finished())
        {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        self.child.wait()
    }
}

impl Drop for RunningChild {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

/// A contender, started when it is first asked something.
pub(crate) struct Process {
    make_command: MakeCommand,
    timeout: Duration,
    incidents: Arc<Incidents>,
    /// A peer that is killed may have used up the memory itself, and must not hold up the others.
    pub is_peer: bool,
    /// The process is the user's own program, any of whose words may quote the slide.
    pub is_custom: bool,
    running: Option<RunningChild>,
    /// The slide that the process should have open.
    slide: Option<Open>,
    /// The answer to opening that slide, unless the process has been lost since.
    opened: Option<Answer<Opened>>,
    pixels: Option<PixelFile>,
}

impl Process {
    pub fn new(make_command: MakeCommand, timeout: Duration, incidents: Arc<Incidents>) -> Self {
        Self {
            make_command,
            timeout,
            incidents,
            is_peer: false,
            is_custom: false,
            running: None,
            slide: None,
            opened: None,
            pixels: None,
        }
    }

    pub fn incidents(&self) -> &Incidents {
        &self.incidents
    }

    pub fn id(&self) -> Option<u32> {
        self.running.as_ref().map(|running| running.child.id())
    }

    /// A failure of the system leaves the unit undone, unless it is a peer's, which must not hold up the others.
    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Answer<T> {
        let mut failure = match self.send(request) {
            Ok(answer) => return Ok(answer),
            Err(failure) => failure,
        };
        let slide = self.slide.as_ref().map(|open| open.slide.clone());
        match (failure.class, request, &slide) {
            _ if failure.unavailable => {}
            (Some(ErrorClass::System), ..) if self.is_peer => failure.unavailable = true,
            (Some(ErrorClass::System), ..) => {
                self.record_system_failure(&format!("the system failed: {}", failure.error))
            }
            (Some(ErrorClass::Data), Request::Read(read), Some(slide)) if !self.is_peer => {
                let failed = FailedRead { slide: slide.clone(), regions: read.regions.clone() };
                self.incidents.record_failed_read(failed);
            }
            _ => {}
        }
        Err(failure)
    }

    fn send<T: DeserializeOwned>(&mut self, request: &Request) -> Answer<T> {
        if self.incidents.is_stopped() {
            return Err(Failure::failed("the trial was stopped"));
        }
        let running = match &mut self.running {
            Some(running) => running,
            none => none.insert(RunningChild::start((self.make_command)().map_err(Failure::unavailable)?)?),
        };
        if let Some(cores) = request.cores() {
            confine(running.child.id(), cores)
                .map_err(|cause| Failure::system(format!("confining it to {cores} cores: {cause}")))?;
        }
        let (started, answer) = (Instant::now(), running.exchange(request, self.timeout, &self.incidents));
        if std::env::var_os("SLIDEGATE_LOG_REQUESTS").is_some() {
            let shown = answer.as_ref().map_or_else(String::clone, ToString::to_string);
            eprintln!(
                "{:.3} s, process {}: {request}: {shown:.200}",
                started.elapsed().as_secs_f64(),
                running.child.id()
            );
        }
        let answer = answer.map_err(|why| {
            if self.running.take().is_some_and(|running| running.killed) && !self.is_peer {
                self.incidents.record_system_failure(
                    "a worker was killed from outside, as happens when memory runs out",
                );
            }
            self.opened = None;
            Failure::failed(self.without_path(&why))
        })?;
        let malformed = |cause: serde_json::Error| {
            Failure::failed(format!(
                "the worker's answer breaks the protocol: {}",
                self.incidents.redact(cause.to_string())
            ))
        };
        if answer.get("error").is_none_or(serde_json::Value::is_null) {
            return serde_json::from_value(answer).map_err(malformed);
        }
        let mut failure: Failure = serde_json::from_value(answer).map_err(malformed)?;
        failure.error = if failure.unavailable && matches!(request, Request::Begin(_)) {
            // The worker has been told of no slide, so the message cannot quote one.
            failure.error
        } else if failure.unavailable && !self.is_custom {
            // What a reader lacks is worded by our worker for it.
            self.redact_reason(&failure.error)
        } else if failure.class == Some(ErrorClass::System) && !self.is_peer {
            // The unit will not be saved, so the message goes only to the terminal.
            failure.error
        } else {
            // An error may come from any library.
            self.without_path(&self.incidents.redact(failure.error))
        };
        Err(failure)
    }

    /// What results may hold of a reason that concerns the open slide.
    pub fn redact_reason(&self, reason: &str) -> String {
        match &self.slide {
            Some(open) => self.incidents.redact_reason(reason, &open.slide),
            None => self.incidents.redact_names(reason.to_owned()),
        }
    }

    /// Leaves the current unit undone, for a cause that is no contender's fault.
    pub fn record_system_failure(&self, why: &str) {
        self.incidents.record_system_failure(why);
    }

    /// Ends the process. The next request starts another.
    pub fn end(&mut self) {
        self.running = None;
        self.opened = None;
    }

    fn without_path(&self, message: &str) -> String {
        self.slide.as_ref().map_or_else(|| message.to_owned(), |open| without_path(message, &open.slide))
    }

    /// Opens a slide, unless it is open already with the same settings.
    pub fn open(&mut self, open: &Open) -> Answer<Opened> {
        if let Some(answer) = self.opened.as_ref().filter(|_| self.slide.as_ref() == Some(open)) {
            return answer.clone();
        }
        // A peer's worker forks a process for each core, which hangs once its library has started threads.
        let has_other_cores = self.slide.as_ref().is_some_and(|before| before.threads != open.threads);
        if has_other_cores && self.is_peer && !self.is_custom {
            self.end();
        }
        (self.slide, self.opened) = (Some(open.clone()), None);
        let answer = self.ask(&Request::Open(open.clone()));
        self.opened = Some(answer.clone());
        answer
    }

    /// Opens the slide again if the process was lost, and gives the pixel file's path.
    pub fn ready(&mut self, len: usize) -> Answer<std::path::PathBuf> {
        let open = self.slide.clone().ok_or_else(|| Failure::failed("no slide is open"))?;
        self.open(&open)?;
        self.pixel_path(len)
    }

    /// The path of the pixel file, which then holds at least `len` bytes.
    pub fn pixel_path(&mut self, len: usize) -> Answer<std::path::PathBuf> {
        self.pixels(len)?;
        Ok(self.pixels.as_ref().map(|file| file.path.clone()).unwrap_or_default())
    }

    pub fn pixels(&mut self, len: usize) -> Answer<&mut [u8]> {
        let no_room = |cause| {
            let why = format!("no room for {len} bytes of pixels in shared memory: {cause}");
            self.incidents.record_system_failure(&why);
            Failure::failed(why)
        };
        let file = match &mut self.pixels {
            Some(file) => file,
            none => none.insert(PixelFile::create().map_err(no_room)?),
        };
        file.bytes(len).map_err(no_room)
    }

    /// Carries out a read, and lends its output.
    pub fn read(&mut self, read: &Read) -> Answer<(Done, &[u8])> {
        let len = read.output_size();
        let pixels = self.ready(len)?;
        // A worker that writes nothing must not pass on what an earlier read left here.
        let bytes = self.pixels(len)?;
        for range in read.ranges() {
            for byte in bytes[range].iter_mut().take(48) {
                *byte ^= 0x40;
            }
        }
        let done: Done = self.ask(&Request::Read(Read { pixels, ..read.clone() }))?;
        if !(done.wall_s > 0.0 && done.cpu_s >= 0.0) {
            return Err(Failure::failed(format!(
                "the worker claims a time of {} s, and {} s of CPU",
                done.wall_s, done.cpu_s
            )));
        }
        Ok((done, self.pixels(len)?))
    }

    pub fn associated(&mut self, name: &str) -> Answer<RgbImage> {
        let pixels = self.ready(1)?;
        let size: Size = self.ask(&Request::Associated { name: name.to_owned(), pixels })?;
        limits::REGION_PIXELS.check(size.pixels()).map_err(Failure::failed)?;
        Ok(RgbImage { size, pixels: self.pixels(size.rgb_bytes())?.to_vec() })
    }
}
