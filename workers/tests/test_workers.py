"""What every host worker promises: right pixels at every setting, and a tile cache that is as asked."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from slides import crops, write_aperio, write_dicom

WORKERS = ["tifffile", "wsidicom", "tiffslide", "cucim-cpu", "fastslide"]
# Runs of one size and of several, a lone region, and a last batch that is short.
REGIONS = [
    *((0, 7 * n, 5 * n, 70, 66) for n in range(33)),
    (0, 0, 0, 400, 300),
    *((1, n, n // 2, 30, 20) for n in range(70)),
]


def write_slide(name, folder, seed=0):
    path = folder / ("slide" if name == "wsidicom" else "slide.svs")
    return path, *(write_dicom if name == "wsidicom" else write_aperio)(path, seed)


@pytest.mark.parametrize("name", WORKERS)
def test_every_setting_and_batch_size_gives_the_source_pixels(worker, tmp_path, name):
    client = worker(name)
    path, levels, _ = write_slide(name, tmp_path)
    answer = client.open(path)
    assert answer["levels"] == [[level.shape[1], level.shape[0]] for level in levels]
    assert answer["mpp"] == pytest.approx([0.25, 0.5] if name == "wsidicom" else [0.499, 0.499])
    assert answer["output"] == "host"
    for setting in answer.get("settings", [None]):
        for batch in (1, 8, 128):
            assert_array_equal(client.read(REGIONS, setting=setting, batch=batch), crops(levels, REGIONS))


@pytest.mark.parametrize("name", WORKERS)
def test_viewer_times_each_region(worker, tmp_path, name):
    client = worker(name)
    path, levels, _ = write_slide(name, tmp_path)
    client.open(path)
    assert_array_equal(client.read(REGIONS, workload="viewer"), crops(levels, REGIONS))
    answer = client.ask_read(REGIONS[:3], workload="viewer")
    assert len(answer["read_s"]) == 3 and sum(answer["read_s"]) <= answer["wall_s"]


@pytest.mark.parametrize("name", WORKERS)
def test_associated_images(worker, tmp_path, name):
    client = worker(name)
    path, _, associated = write_slide(name, tmp_path)
    assert client.open(path)["associated"] == sorted(associated)
    for key, picture in associated.items():
        assert_array_equal(client.associated(key), picture)


@pytest.mark.parametrize("name", ["wsidicom", "cucim-cpu", "fastslide"])
@pytest.mark.parametrize("cache", [0, 64 << 20])
def test_only_a_cache_remembers_a_tile_that_has_changed(worker, tmp_path, name, cache):
    client = worker(name)
    path, levels, _ = write_slide(name, tmp_path)
    file = path / "b0.dcm" if name == "wsidicom" else path
    # With more threads, wsidicom now and then returns wrong pixels.
    client.open(path, cache, threads=1)
    region = [(0, 0, 0, 400, 300)]
    assert_array_equal(client.read(region, workload="viewer"), crops(levels, region))
    with open(file, "r+b") as slide:
        slide.seek(file.stat().st_size // 2)
        slide.write(bytes(100))
    client.ask_read(region, workload="viewer")
    unchanged = np.array_equal(np.fromfile(client.pixels, np.uint8)[:-1], crops(levels, region))
    assert unchanged == bool(cache)


@pytest.mark.parametrize("name", ["wsidicom", "tiffslide", "cucim-cpu", "fastslide"])
def test_child_processes_follow_the_open_slide(worker, tmp_path_factory, name):
    client = worker(name)
    for seed in (1, 2):
        path, levels, _ = write_slide(name, tmp_path_factory.mktemp("slide"), seed)
        client.open(path, 0 if name == "tiffslide" else 64 << 20)
        assert_array_equal(client.read(REGIONS, setting="processes"), crops(levels, REGIONS))


def test_child_processes_read_after_the_number_of_cores_changes(worker, tmp_path):
    client = worker("fastslide")
    path, levels, _ = write_slide("fastslide", tmp_path)
    for threads in (2, 1, 2):
        client.open(path, threads=threads)
        for setting in ("threads", "processes"):
            assert_array_equal(client.read(REGIONS, setting=setting), crops(levels, REGIONS))


def test_what_a_reader_cannot_do_is_unavailable(worker, tmp_path):
    client = worker("tiffslide")
    path, _, _ = write_slide("tiffslide", tmp_path)
    assert client.open(path, 1 << 20) == {"error": "tiffslide has no tile cache", "unavailable": True}
    client.open(path)
    answer = client.ask_read(REGIONS, workload="tensor")
    assert answer == {"error": "this reader has no `tensor` workload", "unavailable": True}


def test_a_bad_request_fails_alone(worker, tmp_path):
    client = worker("tifffile")
    path, levels, _ = write_slide("tifffile", tmp_path)
    client.open(path)
    assert "JSONDecodeError" in client.send("not json")["error"]
    assert client.ask_read([(2, 0, 0, 1, 1)]) == {"error": "the reader has no level 2"}
    assert_array_equal(client.read(REGIONS), crops(levels, REGIONS))
    assert "absent.svs" in client.open(tmp_path / "absent.svs")["error"]
    assert client.ask_read(REGIONS) == {"error": "no slide is open"}


def test_one_dicom_file_opens_its_own_series(worker, tmp_path):
    client = worker("wsidicom")
    write_dicom(tmp_path, seed=1)
    levels, _ = write_dicom(tmp_path, seed=2)
    (tmp_path / "notes.txt").write_text("not DICOM")
    assert client.open(tmp_path / "a2.dcm")["orientation"] == [1, 0, 0, 0, 1, 0]
    assert_array_equal(client.read(REGIONS), crops(levels, REGIONS))
