//! The mirror's HTTP/1.1 server, and a client that does no more than ask it for a range.
//!
//! A file is found by the last part of its path. So `/BUCKET/NAME` serves S3's `GetObject` and `HeadObject` too,
//! whose signatures are not checked.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use super::{Mirror, spawn};

/// Hundreds of connections are made at once, and one that finds the queue full waits a second.
const BACKLOG: i32 = 4096;
const VERSION_HEADERS: &str =
    "ETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 1970 00:00:00 GMT\r\nAccept-Ranges: bytes\r\n";

/// The first line of a request or a reply, and the value of the header `wanted`.
fn read_head(stream: &mut impl BufRead, wanted: &str) -> io::Result<(String, Option<String>)> {
    let mut lines = stream.lines();
    let mut next = || lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let (first, mut value) = (next()?, None);
    loop {
        match next()?.split_once(':') {
            Some((name, text)) if name.eq_ignore_ascii_case(wanted) => value = Some(text.trim().to_owned()),
            Some(_) => {}
            None => return Ok((first, value)),
        }
    }
}

/// The bytes that a `Range` header asks of a file of `size`, or `None` if there are none.
fn parse_range(header: &str, size: u64) -> Option<Range<u64>> {
    let range = match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => size.saturating_sub(count.parse().ok()?)..size,
        (first, "") => first.parse().ok()?..size,
        (first, last) => first.parse().ok()?..last.parse::<u64>().ok()?.saturating_add(1).min(size),
    };
    (!range.is_empty()).then_some(range)
}

fn write_head(mut stream: &TcpStream, status: &str, headers: &str, len: u64) -> io::Result<()> {
    stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {len}\r\n\r\n").as_bytes())
}

fn answer(mirror: &Mirror, mut stream: &TcpStream, request: &str, range: Option<&str>) -> io::Result<()> {
    let target = request.split(' ').nth(1).unwrap_or_default();
    if target == "/served" {
        let body = serde_json::to_vec(&mirror.served())?;
        write_head(stream, "200 OK", "", body.len() as u64)?;
        return stream.write_all(&body);
    }
    let name = target.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
    let Some(file) = mirror.find(name.as_bytes()).map(|index| &mirror.files[index]) else {
        return write_head(stream, "404 Not Found", "", 0);
    };
    let size = file.content.len() as u64;
    let (status, headers, Range { mut start, end }) = match range.map(|header| parse_range(header, size)) {
        None => ("200 OK", VERSION_HEADERS.to_owned(), 0..size),
        Some(None) => ("416 Range Not Satisfiable", format!("Content-Range: bytes */{size}\r\n"), 0..0),
        Some(Some(range)) => {
            let place = format!("Content-Range: bytes {}-{}/{size}\r\n", range.start, range.end - 1);
            ("206 Partial Content", place + VERSION_HEADERS, range)
        }
    };
    let has_body = !request.starts_with("HEAD ");
    mirror.delay(if has_body { end - start } else { 0 });
    write_head(stream, status, &headers, end - start)?;
    while has_body && start < end {
        let left = (end - start) as usize;
        if rustix::fs::sendfile(stream, &file.file, Some(&mut start), left)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

/// Answers requests until an error, which at the latest is the client closing the connection.
fn answer_all(mirror: &Mirror, stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut requests = BufReader::new(stream);
    loop {
        let (request, range) = read_head(&mut requests, "range")?;
        answer(mirror, stream, &request, range.as_deref())?;
    }
}

/// Starts the server on a free port of loopback, and gives the port.
pub(super) fn serve(mirror: Arc<Mirror>) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // SAFETY: it takes no pointer, and the descriptor is open.
    if unsafe { libc::listen(listener.as_raw_fd(), BACKLOG) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let port = listener.local_addr()?.port();
    spawn(move || {
        for stream in listener.incoming().flatten() {
            let mirror = mirror.clone();
            // Without a thread the connection is closed, which its client reports.
            _ = spawn(move || drop(answer_all(&mirror, &stream)));
        }
    })?;
    Ok(port)
}

/// One connection to a mirror, with one request in flight.
pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(512, stream)))
    }

    /// Sends a request, and gives the length of the body that follows.
    fn get(&mut self, name: &str, headers: &str) -> io::Result<usize> {
        self.0.get_mut().write_all(format!("GET /{name} HTTP/1.1\r\n{headers}\r\n").as_bytes())?;
        let (status, len) = read_head(&mut self.0, "content-length")?;
        let len = len.and_then(|len| len.parse().ok()).filter(|_| status.starts_with("HTTP/1.1 2"));
        len.ok_or_else(|| io::Error::other(format!("the mirror answered {status}")))
    }

    /// Fills `buffer` from `offset` of the file `name`.
    pub fn read_at(&mut self, name: &str, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let last = offset + buffer.len() as u64 - 1;
        if self.get(name, &format!("Range: bytes={offset}-{last}\r\n"))? != buffer.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.0.read_exact(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::protocol::storage::MirrorSetup;

    #[test]
    fn every_form_of_range_is_clipped_to_the_file() {
        let ranges = ["bytes=2-4", "bytes=2-", "bytes=-3", "bytes=8-99", "bytes=10-11", "lines=1-2"];
        let expected = [Some(2..5), Some(2..10), Some(7..10), Some(8..10), None, None];
        assert_eq!(ranges.map(|header| parse_range(header, 10)), expected);
    }

    #[test]
    fn a_read_waits_for_the_latency_and_is_counted() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.svs"), b"0123456789").unwrap();
        let files = vec![folder.path().join("a.svs")];
        let setup = MirrorSetup { files, latency_ms: 20, mount_point: None, reader_cores: 0 };
        let mut connection = Connection::open(crate::mirror::start(&setup).unwrap().port).unwrap();
        let (started, mut bytes) = (Instant::now(), [0; 4]);
        connection.read_at("bucket/a.svs", 3, &mut bytes).unwrap();
        assert!(started.elapsed() >= Duration::from_millis(20) && bytes == *b"3456");
        assert!(connection.read_at("b.svs", 0, &mut bytes).unwrap_err().to_string().contains("404"));
        let mut served = vec![0; connection.get("served", "").unwrap()];
        connection.0.read_exact(&mut served).unwrap();
        assert_eq!(served, br#"{"bytes":4,"reads":1}"#);
    }
}
