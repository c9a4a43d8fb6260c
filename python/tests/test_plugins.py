"""The readers for MONAI and wsidata, held against those libraries' own OpenSlide readers."""

import pickle

import numpy as np
import pytest


@pytest.fixture(scope="module")
def path(fixture):
    pytest.importorskip("openslide", reason="openslide-python is not installed")
    return str(fixture("svs-jpeg-420"))


def close(ours, theirs):
    return ours.shape == theirs.shape and np.abs(np.asarray(ours, int) - np.asarray(theirs, int)).max() <= 4


def test_monai(path, made):
    data = pytest.importorskip("monai.data", reason="MONAI is not installed")
    from slidegate.monai import SlidegateWSIReader

    places = [{"image": path, "location": [300, 701], "label": [1], "level": level} for level in (0, 1)]
    ours, theirs = (
        data.PatchWSIDataset(places, patch_size=(64, 96), reader=reader)
        for reader in (SlidegateWSIReader, "openslide")
    )
    assert all(close(ours[index]["image"], theirs[index]["image"]) for index in (0, 1))
    # Its workers inherit the slides that are open by now.
    (batch,) = data.DataLoader(ours, batch_size=2, num_workers=1)
    assert (batch["image"][1] == ours[1]["image"]).all()

    ours, theirs = SlidegateWSIReader(channel_dim=-1), data.OpenSlideWSIReader(channel_dim=-1)
    slide, oracle = ours.read(path), theirs.read(path)
    for ask in ("get_size", "get_mpp", "get_power", "get_downsample_ratio"):
        assert getattr(ours, ask)(slide, 1) == pytest.approx(getattr(theirs, ask)(oracle, 1))
    request = {"location": (-9, 40), "size": (50, 70), "mpp": theirs.get_mpp(oracle, 1), "mode": "RGBA"}
    (patch, facts), (expected, _) = ours.get_data(slide, **request), theirs.get_data(oracle, **request)
    assert close(patch, expected) and facts["path"] == path
    assert ours.get_mpp(ours.read(made.path), 1) == pytest.approx((2.0, 1.0))
    with pytest.raises(ValueError, match="objective power"):
        ours.get_power(ours.read(made.path), 0)


def test_wsidata(path):
    wsidata = pytest.importorskip("wsidata", reason="wsidata is not installed")
    from slidegate.wsidata import SlidegateReader

    ours, theirs = (wsidata.open_wsi(path, reader=name, store=None) for name in ("slidegate", "openslide"))
    assert isinstance(ours.reader, SlidegateReader) and ours.properties == theirs.properties
    for level in (0, -1):
        assert close(ours.read_region(201, 99, 64, 48, level), theirs.read_region(201, 99, 64, 48, level))
    assert close(ours.reader.get_thumbnail(100), theirs.reader.get_thumbnail(100))
    assert sorted(ours.reader.associated_images) == sorted(theirs.reader.associated_images)
    copy = pickle.loads(pickle.dumps(ours.reader))
    ours.reader.detach_reader()
    assert (copy.get_region(5, 5, 9, 9) == ours.reader.get_region(5, 5, 9, 9)).all()
