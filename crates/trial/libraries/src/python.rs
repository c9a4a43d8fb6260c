//! Runs the user's Python: to learn its version, and to call pip.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};

pub(crate) struct Python {
    program: PathBuf,
    minor: OnceLock<u32>,
}

impl Python {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), minor: OnceLock::new() }
    }

    pub fn from_env() -> Self {
        let chosen = env::var_os("SLIDEGATE_PYTHON").filter(|name| !name.is_empty());
        Self::new(chosen.unwrap_or_else(|| OsString::from("python3")))
    }

    pub fn command(&self) -> Command {
        Command::new(&self.program)
    }

    fn output(&self, command: &mut Command) -> Result<Output> {
        command.stdin(Stdio::null()).output().with_context(|| {
            let program = self.program.display();
            format!("cannot run `{program}`: install Python 3.10 or later with pip, or name one in SLIDEGATE_PYTHON")
        })
    }

    /// The 12 of Python 3.12.
    pub fn minor(&self) -> Result<u32> {
        if let Some(minor) = self.minor.get() {
            return Ok(*minor);
        }
        let output = self.output(self.command().arg("--version"))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let minor =
            text.trim().strip_prefix("Python 3.").and_then(|rest| rest.split('.').next()?.parse().ok());
        let Some(minor) = minor else {
            let said = format!("{text}{}", String::from_utf8_lossy(&output.stderr));
            bail!(
                "`{}` is not Python 3: asked for its version, it said `{}`",
                self.program.display(),
                said.trim()
            );
        };
        Ok(*self.minor.get_or_init(|| minor))
    }

    /// Whether `statements` run without an error.
    pub fn holds<'a>(&self, statements: &str, arguments: impl IntoIterator<Item = &'a Path>) -> bool {
        self.output(self.command().args(["-c", statements]).args(arguments))
            .is_ok_and(|output| output.status.success())
    }

    /// Installs exactly what the arguments `what` name into `target`.
    pub fn pip_install<const N: usize>(&self, what: [&Path; N], target: &Path) -> Result<()> {
        let mut pip = self.command();
        pip.args(["-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check"])
            .args(["--no-deps", "--no-compile", "--no-user"])
            .args(what)
            .arg("--target")
            .arg(target)
            // That setting protects the interpreter's own packages, which `--target` leaves alone.
            .env("PIP_REQUIRE_VIRTUALENV", "0");
        let output = self.output(&mut pip)?;
        let errors = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            Ok(())
        } else if errors.contains("No module named pip") {
            let program = self.program.display();
            bail!("`{program}` has no pip: install it (`{program} -m ensurepip`, or the python3-pip package)")
        } else {
            let lines: Vec<_> = errors.trim().lines().collect();
            bail!("pip failed ({}):\n{}", output.status, lines[lines.len().saturating_sub(8)..].join("\n"))
        }
    }
}
