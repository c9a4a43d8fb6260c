//! A contender's process. One that crashes or hangs is ended, and started again for the next request.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::de::DeserializeOwned;
use slidegate::{RgbImage, Size};
use slidegate_core::limits;

use crate::memory;
use crate::pixel_file::PixelFile;
use crate::protocol::{Answer, Done, Open, Opened, Read, Request, Trouble};

/// Makes the command that starts a contender, or says why it cannot run here.
pub(crate) type Launcher = std::sync::Arc<dyn Fn() -> anyhow::Result<Command> + Send + Sync>;

struct Running {
    child: Child,
    input: ChildStdin,
    lines: Receiver<String>,
    last_words: Option<JoinHandle<VecDeque<String>>>,
}

/// Confines every thread of a process and its children to the first `cores` of this process's cores.
fn confine(process: u32, cores: usize) -> std::io::Result<()> {
    let (allowed, mut chosen) = (sched_getaffinity(None)?, CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).take(cores).for_each(|core| chosen.set(core));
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

impl Running {
    fn start(mut command: Command) -> Answer<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().map_err(|cause| {
            Trouble::unavailable(format!("cannot start {}: {cause}", command.get_program().display()))
        })?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.expect("all three were piped");
        let (sender, received) = channel();
        thread::spawn(move || lines(output).try_for_each(|line| sender.send(line)));
        let last_words = thread::spawn(move || {
            lines(errors).fold(VecDeque::new(), |mut tail, line| {
                tail.push_back(line.chars().take(300).collect());
                tail.split_off(tail.len().saturating_sub(3))
            })
        });
        Ok(Self { child, input, lines: received, last_words: Some(last_words) })
    }

    fn exchange(&mut self, request: &Request, timeout: Duration) -> Result<serde_json::Value, String> {
        let mut line = serde_json::to_vec(request).map_err(|cause| cause.to_string())?;
        line.push(b'\n');
        // A worker that has stopped reading would block the write, so the write is watched too.
        let (input, child, lines) = (&mut self.input, &self.child, &self.lines);
        let answer = thread::scope(|scope| {
            scope.spawn(move || input.write_all(&line));
            let answer = lines.recv_timeout(timeout);
            if answer == Err(RecvTimeoutError::Timeout) {
                let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            }
            answer
        });
        match answer {
            Ok(line) => serde_json::from_str(&line)
                .map_err(|_| format!("the worker wrote something that is not JSON: {line:.200}")),
            Err(RecvTimeoutError::Timeout) => {
                Err(format!("the worker hung: no answer in {} s", timeout.as_secs_f64()))
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = self.end();
                let words = self.last_words.take().and_then(|thread| thread.join().ok()).unwrap_or_default();
                Err(format!("the worker died ({status}): {}", Vec::from(words).join(" | ")))
            }
        }
    }

    fn end(&mut self) -> String {
        if matches!(self.child.try_wait(), Ok(None))
            || self.last_words.as_ref().is_some_and(|thread| !thread.is_finished())
        {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        self.child.wait().map_or_else(|cause| cause.to_string(), |status| status.to_string())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}

/// A contender, started when it is first asked something.
pub(crate) struct Process {
    launcher: Launcher,
    timeout: Duration,
    running: Option<Running>,
    /// The slide that it should have open, and its answer if it does.
    slide: Option<(Open, Option<Answer<Opened>>)>,
    pixels: Option<PixelFile>,
}

impl Process {
    pub fn new(launcher: Launcher, timeout: Duration) -> Self {
        Self { launcher, timeout, running: None, slide: None, pixels: None }
    }

    pub fn id(&self) -> Option<u32> {
        self.running.as_ref().map(|running| running.child.id())
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Answer<T> {
        let running = match &mut self.running {
            Some(running) => running,
            none => none.insert(Running::start((self.launcher)().map_err(Trouble::unavailable)?)?),
        };
        if let Request::Open(open) = request {
            confine(running.child.id(), open.threads).map_err(|cause| {
                Trouble::failed(format!("confining it to {} cores: {cause}", open.threads))
            })?;
        }
        let (started, answer) = (Instant::now(), running.exchange(request, self.timeout));
        if std::env::var_os("SLIDEGATE_LOG_REQUESTS").is_some() {
            let shown = answer.as_ref().map_or_else(String::clone, ToString::to_string);
            eprintln!(
                "{:.3} s, process {}: {request}: {shown:.200}",
                started.elapsed().as_secs_f64(),
                running.child.id()
            );
        }
        let answer = answer.map_err(|why| {
            self.running = None;
            self.slide.iter_mut().for_each(|(_, opened)| *opened = None);
            self.without_path(Trouble::failed(why))
        })?;
        let malformed = |cause| Trouble::failed(format!("the worker's answer breaks the protocol: {cause}"));
        match answer.get("error").is_some_and(|error| !error.is_null()) {
            true => Err(self.without_path(serde_json::from_value(answer).map_err(malformed)?)),
            false => serde_json::from_value(answer).map_err(malformed),
        }
    }

    /// Reports are shared, so their messages do not say where a slide lies.
    fn without_path(&self, trouble: Trouble) -> Trouble {
        let Some((open, _)) = &self.slide else { return trouble };
        let path = open.slide.display().to_string();
        Trouble {
            error: trouble.error.replace(&format!("{path}: "), "").replace(&path, "the slide"),
            ..trouble
        }
    }

    /// Opens a slide, unless it is open already with the same settings.
    pub fn open(&mut self, open: &Open) -> Answer<Opened> {
        if let Some((_, Some(answer))) = self.slide.as_ref().filter(|(current, _)| current == open) {
            return answer.clone();
        }
        self.slide = Some((open.clone(), None));
        let answer = self.ask(&Request::Open(open.clone()));
        self.slide = Some((open.clone(), Some(answer.clone())));
        answer
    }

    /// Opens the slide again if the process was lost, and gives the pixel file's path.
    pub fn ready(&mut self, len: usize) -> Answer<std::path::PathBuf> {
        let (open, _) = self.slide.clone().ok_or_else(|| Trouble::failed("no slide is open"))?;
        self.open(&open)?;
        self.pixels(len)?;
        Ok(self.pixels.as_ref().map(|file| file.path.clone()).unwrap_or_default())
    }

    pub fn pixels(&mut self, len: usize) -> Answer<&mut [u8]> {
        let file = match &mut self.pixels {
            Some(file) => file,
            none => none.insert(PixelFile::create().map_err(Trouble::failed)?),
        };
        file.bytes(len)
            .map_err(|cause| Trouble::failed(format!("no room for {len} bytes of pixels: {cause}")))
    }

    /// Carries out a read, and lends its output.
    pub fn read(&mut self, read: &Read) -> Answer<(Done, &[u8])> {
        let len = read.output_size();
        let pixels = self.ready(len)?;
        // A worker that writes nothing must not pass on what an earlier read left here.
        let bytes = self.pixels(len)?;
        read.ranges()
            .into_iter()
            .for_each(|range| bytes[range].iter_mut().take(48).for_each(|byte| *byte ^= 0x40));
        let done: Done = self.ask(&Request::Read(Read { pixels, ..read.clone() }))?;
        if !(done.wall_s > 0.0 && done.cpu_s >= 0.0) {
            return Err(Trouble::failed(format!(
                "the worker claims a time of {} s, and {} s of CPU",
                done.wall_s, done.cpu_s
            )));
        }
        Ok((done, self.pixels(len)?))
    }

    pub fn associated(&mut self, name: &str) -> Answer<RgbImage> {
        let pixels = self.ready(1)?;
        let size: Size = self.ask(&Request::Associated { name: name.to_owned(), pixels })?;
        limits::REGION_PIXELS.check(size.pixels()).map_err(Trouble::failed)?;
        Ok(RgbImage { size, pixels: self.pixels(size.rgb_bytes())?.to_vec() })
    }
}
