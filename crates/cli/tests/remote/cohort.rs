//! `trial cohort --slide` with an address.

use slidegate_evidence::{Results, Status, Storage};

use crate::common::{Simulated, finish};
use crate::path;
use crate::servers::Nginx;

#[test]
#[ignore = "needs the Python package; ci/test runs it"]
fn an_archive_on_a_server_is_timed_there() {
    let (server, machine) = (Nginx::start(), Simulated::new(&[]));
    server.put("archive/2024/a.svs", &path("svs-jpeg-420"));
    server.put("archive/b.svs", &path("svs-jpeg-rgb"));
    let (folder, mut command) = (machine.0.path(), machine.slidegate());
    command.current_dir(folder).env("SLIDEGATE_CACHE", folder.join("cache")).env("CUDA_VISIBLE_DEVICES", "");
    let address = server.proxy.url("archive/");
    let (status, text) =
        finish(command.args(["trial", "cohort", "--quick", "--out=out", "--slide", &address]));
    assert_eq!(status, 0, "{text}");

    let results = Results::load(&folder.join("out")).unwrap();
    let measured = results.cells.iter().filter(|cell| cell.status == Status::Measured);
    let measured =
        measured.map(|cell| (cell.contender.route.as_str(), cell.point.storage, cell.point.slides));
    assert_eq!(
        Vec::from_iter(measured),
        ["pinned-cpu", "pinned-cpu", "fetch"].map(|who| (who, Storage::Http, 2))
    );
    let copied = results.fixtures.iter().filter(|fixture| fixture.slides.is_none()).count();
    assert_eq!((copied, results.recommendations[0].route.as_deref()), (1, Some("pinned-cpu")));
}
