"""The cucim-gpu worker's own bookkeeping, which needs no GPU."""

from pathlib import Path

import pytest
import tifffile
from numpy.testing import assert_array_equal

from slides import TILE, crops, noise

REGIONS = [*((0, 7 * n, 5 * n, 70, 66) for n in range(19)), (0, 3, 4, 200, 100)]


@pytest.fixture
def client(worker):
    return worker("cucim-gpu", "cucim_without_gpu")


@pytest.fixture
def slide(tmp_path):
    levels = [noise(400, 300)]
    tifffile.imwrite(tmp_path / "a b.tif", levels[0], tile=(TILE, TILE), compression="lzw", metadata=None)
    return tmp_path / "a b.tif", levels


def test_batches_arrive_in_order_at_every_setting(client, slide):
    path, levels = slide
    answer = client.open(path)
    assert (answer["output"], answer["settings"]) == ("device", ["default", "all-threads"])
    for setting in answer["settings"]:
        for batch in (1, 8, 32):
            assert_array_equal(client.read(REGIONS, setting=setting, batch=batch), crops(levels, REGIONS))
    assert_array_equal(client.read(REGIONS, workload="viewer"), crops(levels, REGIONS))


def test_no_page_of_the_slide_stays_mapped_after_a_read(client, slide):
    path, _ = slide
    client.open(path)
    client.read(REGIONS)
    _, found, details = Path(f"/proc/{client.process.pid}/smaps").read_text().partition(str(path))
    assert found, "nvImageCodec no longer maps the slide, so nothing needs releasing"
    assert details.partition("Rss:")[2].split()[0] == "0"


def test_a_tile_cache_is_unavailable(client, slide):
    assert client.open(slide[0], 64 << 20) == {
        "error": "cuslide2's batch iterator does not use its tile cache",
        "unavailable": True,
    }
