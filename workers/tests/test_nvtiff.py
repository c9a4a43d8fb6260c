"""The nvtiff worker's binding and bookkeeping, which need no GPU."""

from pathlib import Path

import pytest
import tifffile
from numpy.testing import assert_array_equal

from slidegate_workers.nvtiff_worker import split_evenly
from slides import TILE, crops, noise, write_aperio

REGIONS = [*((0, 7 * n, 5 * n, 70, 66) for n in range(19)), (0, 3, 4, 200, 100), (1, 5, 6, 30, 20)]


@pytest.fixture
def client(worker):
    return worker("nvtiff", "nvtiff_without_gpu")


def test_every_setting_and_batch_size_gives_the_open_slides_pixels(client, tmp_path):
    for seed in (1, 2):
        levels, _ = write_aperio(tmp_path / f"{seed}.svs", seed)
        answer = client.open(tmp_path / f"{seed}.svs")
        assert (answer["output"], answer["takes_unchecked"]) == ("device", True)
        assert answer["settings"] == ["mapped", "path", "whole-file-pinned"]
        for setting in answer["settings"]:
            for batch in (1, 8, 32):
                assert_array_equal(client.read(REGIONS, setting=setting, batch=batch), crops(levels, REGIONS))


def test_jpeg_is_also_tried_in_small_calls(client, tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", noise(400, 300), tile=(TILE, TILE), compression="jpeg")
    assert client.open(path)["settings"] == ["mapped", "mapped-in-eights"]
    pixels = client.read(REGIONS[:-1], setting="mapped-in-eights", batch=32)
    assert_array_equal(pixels, crops([tifffile.imread(path)], REGIONS[:-1]))


def test_unchecked_regions_are_read_and_overwrite_no_others(client, tmp_path):
    levels, _ = write_aperio(tmp_path / "a.svs", 0)
    client.open(tmp_path / "a.svs")
    more = [(0, 9 * n, 3 * n, 90, 80) for n in range(30)]
    assert_array_equal(client.read(REGIONS, unchecked=more), crops(levels, REGIONS))
    assert "error" in client.ask_read(REGIONS, unchecked=[*more, (7, 0, 0, 1, 1)])


def test_no_page_of_the_slide_stays_mapped_after_a_read(client, tmp_path):
    write_aperio(path := tmp_path / "a.svs", 0)
    client.open(path)
    client.read(REGIONS)
    _, found, details = Path(f"/proc/{client.process.pid}/smaps").read_text().partition(str(path))
    assert found and details.partition("Rss:")[2].split()[0] == "0"


def test_batches_are_equal_and_as_many_for_each_decoder():
    assert list(map(len, split_evenly(2176, 128, 16))) == [68] * 32
    assert list(map(len, split_evenly(4096, 128, 16))) == [128] * 32
    assert split_evenly(3, 128, 16) == [range(1), range(1, 2), range(2, 3)]
