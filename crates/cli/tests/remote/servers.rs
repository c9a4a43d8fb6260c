//! nginx and MinIO on loopback, each behind a [`Proxy`]. `ci/packages` installs them.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};
use slidegate::StorageOptions;
use tempfile::TempDir;

use crate::proxy::Proxy;

pub const KEY_ID: &str = "slidegate-tests";
pub const SECRET: &str = "a/SECRET/for+tests";

fn program(name: &str) -> PathBuf {
    let folders = std::env::split_paths(&std::env::var_os("PATH").unwrap()).collect::<Vec<_>>();
    let others = [slidegate_core::locate::cache_dir().join("servers/bin"), "/usr/sbin".into()];
    let found = folders.iter().chain(&others).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed: run ci/packages"))
}

/// A server's process, which ends when this is dropped.
struct Process {
    child: Child,
    port: u16,
}

impl Process {
    /// Another test can take a free port first, so a server that exits is started again on another.
    fn start(command: impl Fn(u16) -> Command, is_ready: impl Fn(u16) -> bool) -> Self {
        let started = Instant::now();
        loop {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let mut process = Self { child: command(port).stdout(Stdio::null()).spawn().unwrap(), port };
            while process.child.try_wait().unwrap().is_none() {
                if is_ready(port) {
                    return process;
                }
                assert!(started.elapsed() < Duration::from_secs(120), "the server does not answer");
                std::thread::sleep(Duration::from_millis(20));
            }
            assert!(started.elapsed() < Duration::from_secs(20), "the server exits");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Nginx {
    process: Process,
    pub proxy: Proxy,
    folder: TempDir,
}

impl Nginx {
    /// A server that lists its folders.
    pub fn start() -> Self {
        Self::with("", "autoindex on;", Duration::ZERO)
    }

    pub fn with(listen: &str, directives: &str, latency: Duration) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path();
        fs::create_dir(home.join("files")).unwrap();
        let command = |port| {
            let scratch = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"];
            let scratch = scratch.map(|name| format!("{name}_temp_path {name};")).concat();
            let configuration = format!(
                "daemon off; master_process off; pid pid; error_log log; events {{ worker_connections 1000; }}
                 http {{ access_log off; absolute_redirect off; {scratch}
                     server {{ listen 127.0.0.1:{port} {listen}; root files; {directives} }} }}"
            );
            fs::write(home.join("nginx.conf"), configuration).unwrap();
            let mut command = Command::new(program("nginx"));
            command.arg("-p").arg(home).args(["-c", "nginx.conf", "-e", "log"]);
            command
        };
        let process = Process::start(command, |port| {
            home.join("pid").exists() && TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { proxy: Proxy::start(process.port, latency), process, folder }
    }

    /// The server's own port, with no proxy in front.
    pub fn port(&self) -> u16 {
        self.process.port
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join("files").join(name)
    }

    /// Serves a file or a folder as `name`, in place of what was there, and gives its address.
    pub fn put(&self, name: &str, from: &Path) -> String {
        fs::create_dir_all(self.file(name).parent().unwrap()).unwrap();
        _ = fs::remove_file(self.file(name));
        std::os::unix::fs::symlink(from, self.file(name)).unwrap();
        self.proxy.url(name)
    }
}

fn hmac(key: &[u8], message: &str) -> Vec<u8> {
    let padded = |pad: u8| -> Vec<u8> { (0..64).map(|at| key.get(at).unwrap_or(&0) ^ pad).collect() };
    let inner = Sha256::new_with_prefix(padded(0x36)).chain_update(message).finalize();
    Sha256::new_with_prefix(padded(0x5C)).chain_update(inner).finalize().to_vec()
}

/// Signs an address by AWS's Signature Version 4. `parameter` is empty, or one such as `&policy=`.
fn presign(method: &str, port: u16, path: &str, parameter: &str, seconds: u32) -> String {
    let now = Command::new("date").args(["-u", "+%Y%m%dT%H%M%SZ"]).output().unwrap().stdout;
    let now = str::from_utf8(&now).unwrap().trim();
    let scope = format!("{}/us-east-1/s3/aws4_request", &now[..8]);
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let path: String = path.bytes().map(escape).collect();
    let query = format!(
        "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={KEY_ID}%2F{}&X-Amz-Date={now}&X-Amz-Expires={seconds}\
         &X-Amz-SignedHeaders=host{parameter}",
        scope.replace('/', "%2F")
    );
    let request = format!("{method}\n/{path}\n{query}\nhost:127.0.0.1:{port}\n\nhost\nUNSIGNED-PAYLOAD");
    let key = scope.split('/').fold(format!("AWS4{SECRET}").into_bytes(), |key, part| hmac(&key, part));
    let signature = hmac(&key, &format!("AWS4-HMAC-SHA256\n{now}\n{scope}\n{:x}", Sha256::digest(request)));
    let signature: String = signature.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("http://127.0.0.1:{port}/{path}?{query}&X-Amz-Signature={signature}")
}

fn upload(port: u16, path: &str, parameter: &str, body: &[u8]) -> Result<(), ureq::Error> {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    agent.put(presign("PUT", port, path, parameter, 600)).send(body).map(drop)
}

/// It has one bucket, `slides`.
pub struct Minio {
    process: Process,
    pub proxy: Proxy,
    _folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let command = |port| {
            let mut command = Command::new(program("minio"));
            command
                .args(["server", "--quiet", "--address", &format!("127.0.0.1:{port}")])
                .arg(folder.path().join("data"));
            // With `MINIO_UPDATE` on it would ask its makers' server for news, and without `MINIO_CI_CD` it
            // refuses a folder on the system's disk.
            command
                .env_clear()
                .env("HOME", folder.path())
                .env("MINIO_ROOT_USER", KEY_ID)
                .env("MINIO_ROOT_PASSWORD", SECRET);
            command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "1")]);
            command
        };
        let process = Process::start(command, |port| upload(port, "slides", "", &[]).is_ok());
        Self { proxy: Proxy::start(process.port, Duration::ZERO), process, _folder: folder }
    }

    /// Uploads a file or a folder, and gives its address.
    pub fn put(&self, key: &str, from: &Path) -> String {
        if from.is_dir() {
            for entry in from.read_dir().unwrap().map(Result::unwrap) {
                self.put(&format!("{key}/{}", entry.file_name().display()), &entry.path());
            }
        } else {
            upload(self.process.port, &format!("slides/{key}"), "", &fs::read(from).unwrap()).unwrap();
        }
        format!("s3://slides/{key}")
    }

    pub fn make_public(&self) {
        let policy = serde_json::json!({"Version": "2012-10-17", "Statement": [{
            "Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": ["arn:aws:s3:::slides", "arn:aws:s3:::slides/*"],
        }]});
        upload(self.process.port, "slides", "&policy=", policy.to_string().as_bytes()).unwrap();
    }

    pub fn presigned(&self, key: &str, seconds: u32) -> String {
        presign("GET", self.proxy.port(), &format!("slides/{key}"), "", seconds)
    }

    pub fn storage(&self) -> StorageOptions {
        let storage = StorageOptions::default().cloud("AWS_ENDPOINT_URL", self.proxy.url(""));
        storage.cloud("aws_access_key_id", KEY_ID).cloud("aws_secret_access_key", SECRET)
    }
}
