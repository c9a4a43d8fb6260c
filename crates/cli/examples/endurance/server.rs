//! A web server on loopback that spoils one reply in twenty. It is a process of its own, so no gauge counts it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use anyhow::{Context, Result};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Closed,
    CutShort,
    Unavailable,
    Stalled,
}

/// A stall holds its batch for a second or more, so stalls are the rarest.
fn fault_of(request: usize) -> Option<Fault> {
    let faults = [Fault::Closed, Fault::CutShort, Fault::Unavailable];
    if request.is_multiple_of(5000) {
        return Some(Fault::Stalled);
    }
    request.is_multiple_of(20).then(|| faults[request / 20 % faults.len()])
}

/// The status with its headers, and the body.
fn reply(path: &Path, range: Option<&str>) -> Result<(String, Vec<u8>)> {
    if path.is_dir() {
        let mut page = Vec::new();
        for entry in fs::read_dir(path)? {
            writeln!(page, "<a href=\"{}\">", entry?.file_name().display())?;
        }
        return Ok(("200 OK\r\nContent-Type: text/html".to_owned(), page));
    }
    let Ok(file) = File::open(path) else { return Ok(("404 Not Found".to_owned(), Vec::new())) };
    let size = file.metadata()?.len();
    let (first, last) = range.and_then(|range| range.split_once('-')).context("the request has no range")?;
    let (first, last) = (first.parse::<u64>()?, last.parse::<u64>()?.min(size - 1));
    let mut body = vec![0; usize::try_from(last + 1 - first)?];
    file.read_exact_at(&mut body, first)?;
    Ok((format!("206 Partial Content\r\nETag: \"1\"\r\nContent-Range: bytes {first}-{last}/{size}"), body))
}

fn answer_all(mut client: &TcpStream, folder: &Path, requests: &AtomicUsize) -> Result<()> {
    client.set_nodelay(true)?;
    let mut lines = BufReader::new(client).lines().map_while(Result::ok);
    loop {
        let request: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        let Some(target) = request.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
        let range = request.iter().find_map(|line| line.strip_prefix("range: bytes="));
        let fault = fault_of(requests.fetch_add(1, Ordering::Relaxed) + 1);
        let (head, body) = match fault {
            Some(Fault::Closed) => return Ok(()),
            Some(Fault::Stalled) => continue,
            Some(Fault::Unavailable) => ("503 Service Unavailable".to_owned(), Vec::new()),
            Some(Fault::CutShort) | None => reply(&folder.join(target.trim_start_matches('/')), range)?,
        };
        client.write_all(format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes())?;
        if fault == Some(Fault::CutShort) {
            return Ok(client.write_all(&body[..body.len() / 2])?);
        }
        client.write_all(&body)?;
    }
}

/// Prints its port, and serves `folder` until its standard input is closed.
pub fn serve(folder: &Path) -> Result<()> {
    static REQUESTS: AtomicUsize = AtomicUsize::new(0);
    let (listener, folder) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, folder.to_owned());
    println!("{}", listener.local_addr()?.port());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let folder = folder.clone();
            thread::spawn(move || answer_all(&client, &folder, &REQUESTS));
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let requests = REQUESTS.load(Ordering::Relaxed);
    eprintln!("the server spoiled {} of {requests} replies", (1..=requests).filter_map(fault_of).count());
    Ok(())
}

/// This program, started again as the server. It ends when this is dropped.
pub struct Server {
    process: Child,
    port: u16,
}

impl Server {
    pub fn start(folder: &Path) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        let mut process =
            command.arg("--serve").arg(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut port = String::new();
        BufReader::new(process.stdout.take().expect("it is piped")).read_line(&mut port)?;
        Ok(Self { process, port: port.trim().parse().context("the server did not start")? })
    }

    /// `path` starts from the folder that is served.
    pub fn address(&self, path: &Path, is_folder: bool) -> String {
        format!("http://127.0.0.1:{}/{}{}", self.port, path.display(), if is_folder { "/" } else { "" })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its standard input.
        _ = self.process.wait();
    }
}
