//! `slidegate doctor`.

use anyhow::Result;
use clap::Args;
use serde_json::json;
use slidegate::{Options, Reader, RouteName};
use slidegate_core::Declaration;
use slidegate_fixtures::Store;

use crate::build;
use crate::terminal::say;

#[derive(Args)]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Each route, and a small generated slide to try it on.
const ROUTES: [(Declaration, &str); 4] = [
    (slidegate_route_openslide::DECLARATION, "svs-gt450"),
    (slidegate_route_pinned_cpu::DECLARATION, "svs-gt450"),
    (slidegate_route_tiff_cuda::DECLARATION, "svs-gt450"),
    (slidegate_route_dicom_cuda::DECLARATION, "dicom-pyramid"),
];

/// Opens a slide by the route, which runs its probe, and says what it then is.
fn try_route(route: RouteName, fixture: &str) -> Result<String> {
    let path = Store::from_env().obtain(fixture, 1)?.path;
    let opened = Reader::new(Options::default().gpu(0).route(route)).open(&path);
    let slide = opened
        .map_err(|error| anyhow::anyhow!(error.to_string().replace(&format!("{}: ", path.display()), "")))?;
    let selection = slide.selection(0)?;
    let versions = selection.versions.iter().map(|(name, version)| format!("{name} {version}"));
    let memory = selection
        .host_only
        .as_ref()
        .filter(|_| route == RouteName::PinnedCpu)
        .map(|_| "writes ordinary host memory".to_owned());
    Ok(std::iter::once("available".to_owned()).chain(versions).chain(memory).collect::<Vec<_>>().join(", "))
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let environment = slidegate_harness::environment(&build()?);
        let routes = ROUTES.map(|(route, fixture)| {
            (route, try_route(route.name, fixture).map_err(|error| format!("{error:#}")))
        });
        if self.json {
            let routes = routes.map(|(route, state)| {
                let containers: Vec<_> = route.containers.iter().map(ToString::to_string).collect();
                json!({
                    "name": route.name, "available": state.is_ok(), "detail": state.unwrap_or_else(|why| why),
                    "containers": containers, "codecs": route.codecs, "output": route.output, "needs": route.needs,
                })
            });
            say(format!("{:#}", json!({ "environment": environment, "routes": routes })));
            return Ok(());
        }
        let row = |name: &str, value: String| say(format!("{name:12}{value}"));
        row("slidegate", format!("{} (reading code {})", environment.slidegate, environment.code));
        row("system", environment.system);
        row("cpu", format!("{}, {} cores", environment.cpu, environment.cores));
        let gpu = environment.gpu.map(|gpu| {
            format!(
                "{}, {} MB, compute {}, driver {}",
                gpu.name,
                gpu.memory_bytes >> 20,
                gpu.compute,
                gpu.driver
            )
        });
        row("gpu", gpu.or(environment.no_gpu).unwrap_or_default());
        row("libraries", slidegate_core::locate::libraries_dir().display().to_string());
        environment.libraries.iter().for_each(|library| {
            row("", format!("{} {} ({} MB)", library.name, library.version, library.bytes.div_ceil(1 << 20)))
        });
        routes
            .into_iter()
            .for_each(|(route, state)| row(route.name.as_str(), state.unwrap_or_else(|why| why)));
        Ok(())
    }
}
