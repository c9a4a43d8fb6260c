//! `slidegate setup`, and the same fetching when another command needs it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use slidegate::{ErrorKind, Plane, Reader, Size, Slide};
use slidegate_fixtures::{Store, catalogue};
use slidegate_harness::Experiment;
use slidegate_libraries::{Group, models};

use crate::terminal::{say, tell};

#[derive(Args)]
pub struct Setup {
    /// What to set up; libraries and fixtures, if left out
    #[command(subcommand)]
    what: Option<SetupTarget>,
}

#[derive(Subcommand)]
enum SetupTarget {
    /// Install OpenSlide and the second oracles with pip, and NVIDIA's libraries if there is a GPU
    Libraries {
        /// Also install these: cucim, fastslide, tiffslide, nvcomp, nvimgcodec, cupti, dataloader, aiohttp
        #[arg(long, value_delimiter = ',')]
        with: Vec<Group>,
    },
    /// Find or download the public slides of experiments, and verify them
    Fixtures {
        /// Experiments by name or file
        #[arg(default_value = "svs")]
        experiments: Vec<String>,
        /// Also copy the slides here, for a machine with no network
        #[arg(long)]
        copy_to: Option<PathBuf>,
    },
    /// Write a full-size slide with a pyramid, by repeating the encoded tiles of a fixture
    Slide {
        /// An Aperio or generic TIFF fixture, such as svs-jpeg-rgb or svs-33003
        fixture: String,
        /// The file to write, which must not exist
        #[arg(long)]
        out: PathBuf,
        /// The width of level 0 in pixels
        #[arg(long, default_value_t = 100_000)]
        width: u32,
        /// The height of level 0 in pixels
        #[arg(long, default_value_t = 80_000)]
        height: u32,
    },
}

fn install(group: Group) -> Result<PathBuf> {
    if !slidegate_libraries::is_installed(group) {
        tell(format!("installing {group} with pip"));
    }
    slidegate_libraries::ensure(group, slidegate_cuda::describe(0).ok().map(|gpu| gpu.cuda.0))
}

/// The groups that a trial on this machine uses. Peers are installed only on request.
fn needed() -> Vec<Group> {
    let gpu = slidegate_cuda::describe(0).is_ok();
    let groups = [
        (Group::OpenSlide, !slidegate_route_openslide::LINKED),
        (Group::Oracles, true),
        (Group::NvImageCodec, gpu),
        (Group::Cupti, gpu),
    ];
    groups.into_iter().filter(|group| group.1).map(|group| group.0).collect()
}

/// Installs what a trial uses. What cannot be installed makes cells unavailable, and does not stop it.
pub fn for_trial() {
    needed().into_iter().filter_map(|group| install(group).err()).for_each(warn);
}

fn warn(error: anyhow::Error) {
    tell(format!("warning: {error:#}"));
}

/// Installs the DataLoader's reader where models can run. For them or for cohorts, builds the Python package from the
/// checkout that this program was built in. PyTorch is the user's to install: only they know which build they run.
pub fn for_python(experiment: &Experiment, code: &str) {
    if experiment.runs_models(slidegate_cuda::describe(0).is_ok()) && models::has_torch() {
        install(Group::DataLoader).err().into_iter().for_each(warn);
    } else if !experiment.has_cohorts() {
        return;
    }
    let checkout = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    if checkout.join("pyproject.toml").is_file() && !models::has_package(code) {
        tell("building the Python package with pip, which takes a few minutes");
        models::build_package(code, checkout).unwrap_or_else(warn);
    }
}

/// Opens a slide, and installs OpenSlide first if that is all that it lacks.
pub fn open(reader: &Reader, path: &Path, series: u32, plane: Plane) -> Result<Slide> {
    match reader.open_series(path, series, plane) {
        Err(error)
            if error.kind() == ErrorKind::LibraryMissing && slidegate_route_openslide::version().is_err() =>
        {
            install(Group::OpenSlide).context(error)?;
            Ok(reader.open_series(path, series, plane)?)
        }
        opened => Ok(opened?),
    }
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    if from.is_file() {
        return slidegate_evidence::write_atomically(to, &std::fs::read(from)?);
    }
    for entry in from.read_dir()? {
        let entry = entry?;
        copy(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}

fn libraries(with: Vec<Group>) -> Result<()> {
    needed().into_iter().chain(with).try_for_each(|group| {
        install(group).map(|folder| say(format!("{:12}{}", group.name(), folder.display())))
    })
}

fn fixtures(experiments: &[String], copy_to: Option<&Path>) -> Result<()> {
    let names = experiments
        .iter()
        .map(|name| Ok(Experiment::load(name)?.fixture_names()))
        .collect::<Result<Vec<_>>>()?
        .concat();
    let (store, mut missing) = (Store::from_env(), 0);
    for entry in catalogue().iter().filter(|entry| entry.public && names.contains(&entry.name)) {
        match store.obtain(&entry.name, 0) {
            Ok(fixture) => {
                say(format!("{:24}{}", entry.name, fixture.path.display()));
                if let Some(folder) = copy_to {
                    let copied =
                        copy(&fixture.path, &folder.join(fixture.path.file_name().unwrap_or_default()));
                    copied.with_context(|| format!("copying {} to {}", entry.name, folder.display()))?;
                }
            }
            Err(error) => {
                warn(error);
                missing += 1;
            }
        }
    }
    // Offline, a bundle is still useful without them: its trials use generated stand-ins.
    ensure!(
        missing == 0 || copy_to.is_some(),
        "{missing} public slides could not be had; trials will use generated stand-ins"
    );
    Ok(())
}

fn slide(fixture: &str, size: Size, out: &Path) -> Result<()> {
    let source = Store::from_env().obtain(fixture, 1)?;
    slidegate_fixtures::write_pyramid(&source.path, size, 1, out)?;
    say(format!("{}: {size} pixels, {} MB", out.display(), out.metadata()?.len() / 1_000_000));
    Ok(())
}

impl Setup {
    pub fn run(self) -> Result<()> {
        match self.what {
            Some(SetupTarget::Libraries { with }) => libraries(with),
            Some(SetupTarget::Fixtures { experiments, copy_to }) => {
                fixtures(&experiments, copy_to.as_deref())
            }
            Some(SetupTarget::Slide { fixture, out, width, height }) => {
                slide(&fixture, Size::new(width, height), &out)
            }
            None => libraries(Vec::new()).and_then(|()| fixtures(&["svs".to_owned()], None)),
        }
    }
}
