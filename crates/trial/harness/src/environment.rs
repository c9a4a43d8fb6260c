//! Describes the machine and the software that a run used.

use std::fs;

use slidegate_engine::DECODERS;
use slidegate_evidence::{Environment, Gpu, Library};

use crate::memory::NVML;

/// What only the binary knows about itself.
#[derive(Clone, Debug)]
pub struct Build {
    /// A hash of the source code that reads and decodes slides.
    pub code: &'static str,
    /// Whether it is a release build.
    pub optimised: bool,
    /// The `slidegate` binary, which the workers of our own routes run.
    pub binary: std::path::PathBuf,
    /// The size of the file that holds its code.
    pub bytes: u64,
}

/// Looks at this machine. It makes no CUDA context.
pub fn environment(build: &Build) -> Environment {
    let system = rustix::system::uname();
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let cpu = cpu
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(':'))
        .map_or("unknown", |pair| pair.1.trim());
    let found = slidegate_cuda::describe(0).map(|gpu| {
        let release =
            NVML.as_ref().and_then(|nvml| nvml.sys_driver_version().ok()).map(|release| release + ", ");
        let driver = format!("{}CUDA {}.{}", release.unwrap_or_default(), gpu.cuda.0, gpu.cuda.1);
        Gpu {
            name: gpu.name,
            memory_bytes: gpu.memory,
            compute: format!("{}.{}", gpu.compute.0, gpu.compute.1),
            driver,
        }
    });
    let card = NVML.as_ref().and_then(|nvml| nvml.device_by_index(0).ok()?.uuid().ok());
    let identity = format!("{:?} {:?} {cpu} {card:?}", system.nodename(), fs::read("/etc/machine-id").ok());
    let package = |package: slidegate_libraries::Package| Library {
        name: package.name,
        version: package.version,
        bytes: package.bytes,
    };
    let mut libraries: Vec<_> = slidegate_libraries::installed().into_iter().map(package).collect();
    if let Some(version) =
        slidegate_route_openslide::version().ok().filter(|_| slidegate_route_openslide::LINKED)
    {
        libraries.retain(|library| library.name != "openslide-bin");
        libraries.push(Library { name: "the system's OpenSlide".to_owned(), version, bytes: 0 });
    }
    let routes = [slidegate_route_tiff_cuda::DECLARATION, slidegate_route_dicom_cuda::DECLARATION];
    let needs = routes.iter().map(|route| format!("{} needs {}", route.name, route.needs));
    let decoder_needs = DECODERS.iter().map(|decoder| match decoder.library {
        Some(library) => format!("the decoder {} needs {}", decoder.name, library.name),
        None => format!("the decoder {} needs only the driver", decoder.name),
    });
    let built_in = DECODERS.iter().filter(|decoder| decoder.library.is_none());
    Environment {
        machine: format!("{:08x}", crate::derive_seed(0, identity) >> 32),
        date: time::UtcDateTime::now().date().to_string(),
        slidegate: env!("CARGO_PKG_VERSION").to_owned(),
        code: build.code.to_owned(),
        optimised: build.optimised,
        binary_bytes: build.bytes,
        system: [system.sysname(), system.release(), system.machine()]
            .map(|part| part.to_string_lossy())
            .join(" "),
        cpu: cpu.to_owned(),
        cores: std::thread::available_parallelism().map_or(1, usize::from),
        no_gpu: found.as_ref().err().map(ToString::to_string),
        gpu: found.ok(),
        libraries,
        requirements: needs.chain(decoder_needs).collect(),
        built_in_decoders: built_in.map(|decoder| decoder.name.to_string()).collect(),
    }
}
