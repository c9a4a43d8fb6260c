"""The loader on the host."""

import os
import pickle
import time
import warnings
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import made_slides
import slidegate
from made_slides import scatter, turned

# One of the slides below is given no patch.
pytestmark = pytest.mark.filterwarnings("ignore::slidegate.SlideWarning")

COUNTS = [23, 0, 40, 1, 17]
CORNERS = [scatter(count, seed) for seed, count in enumerate(COUNTS)]
EVERY = [(slide, x, y) for slide, corners in enumerate(CORNERS) for x, y in corners.tolist()]


def seen(batches):
    return [
        (s, x, y)
        for b in batches
        for s, (x, y) in zip(b.slides.tolist(), b.coordinates.tolist(), strict=True)
    ]


@pytest.fixture
def load(many):
    def make(**options):
        return slidegate.Loader(
            [m.path for m in many], 16, **{"batch_size": 8, "coordinates": CORNERS, **options}
        )

    return make


def test_patches_come_in_order_in_full_batches(load):
    loader = load()
    batches = list(loader)
    assert seen(batches) == EVERY
    assert [len(batch) for batch in batches] == [8] * 10 + [1] and len(loader) == 11
    assert not any(batch.turns.any() for batch in batches) and batches[0].decoded_by == "cpu"
    assert [len(batch) for batch in load(drop_last=True)] == [8] * 10


def test_each_patch_is_what_its_batch_says(load, many):
    batches = list(load(shuffle=True, augment=True))
    for batch in batches:
        for pixels, slide, corner, turn in zip(
            batch.pixels, batch.slides, batch.coordinates, batch.turns, strict=True
        ):
            assert_array_equal(pixels, turned(many[slide].patches([corner], 16)[0], turn))
    assert {turn for batch in batches for turn in batch.turns} == set(range(8))


@pytest.mark.parametrize("scale", [{"level": 1}, {"mpp": 0.7}])
def test_scales_and_transforms_are_those_of_a_read(load, many, scale):
    options = {"transform": slidegate.Transform(12), **scale}
    batch = next(iter(load(augment=True, **options)))
    right = slidegate.open(many[0].path).read_patches(batch.coordinates, 16, turns=batch.turns, **options)
    assert_array_equal(batch.pixels, right, strict=True)


def test_shuffling_follows_the_seed_and_the_epoch_alone(load):
    loader = load(shuffle=True, seed=5)
    first, second = seen(loader), seen(loader)
    assert sorted(first) == sorted(second) == sorted(EVERY) and first != second
    assert seen(load(shuffle=True, seed=5, prefetch=1, threads=1, augment=True)) == first
    assert seen(load(shuffle=True, seed=6)) not in (first, second)
    loader.set_epoch(1)
    assert seen(pickle.loads(pickle.dumps(loader))) == seen(loader) == second
    assert np.mean([len(set(batch.slides)) for batch in loader]) > 2


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("ranks", "batch_size"), [(2, 8), (2, 40), (3, 5), (4, 10), (7, 2), (16, 5)])
def test_ranks_cover_every_patch_once_in_as_many_batches(load, ranks, batch_size, shuffle):
    found, lengths = [], set()
    for rank in range(ranks):
        # Ranks that disagree on the seed and the epoch must not lose or repeat a patch.
        loader = load(batch_size=batch_size, shuffle=shuffle, seed=rank, rank=rank, world_size=ranks)
        loader.set_epoch(rank)
        batches = list(loader)
        assert all(0 < len(batch) <= batch_size for batch in batches)
        found += seen(batches)
        lengths |= {len(batches), len(loader)}
    assert Counter(found) == Counter(EVERY) and len(lengths) == 1


def test_more_ranks_than_patches_lose_none(load):
    loaders = [load(rank=rank, world_size=100) for rank in range(100)]
    assert [patch for loader in loaders for patch in seen(loader)] == EVERY
    assert sum(map(len, loaders)) == len(EVERY)


def test_the_rank_is_torchruns_unless_one_is_given(load, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert seen(load()) == EVERY[40:]
    assert seen(load(rank=0, world_size=1)) == EVERY


def test_without_coordinates_the_grid_is_used(many):
    loader = slidegate.Loader([m.path for m in many[:2]], 128, batch_size=16)
    grid = [[x, y] for y in range(0, 512, 128) for x in range(0, 640, 128)]
    assert [corners.tolist() for corners in loader.coordinates] == [grid, grid]
    assert seen(loader) == [(slide, x, y) for slide in (0, 1) for x, y in grid]
    assert list(slidegate.Loader([], 8, batch_size=4)) == []


def test_each_slide_can_be_given_its_scale(many):
    paths = [made.path for made in many[:2]]
    (batch,) = slidegate.Loader(paths, 256, batch_size=9, mpp=0.5, slide_mpp=[None, 0.5])
    assert batch.slides.tolist() == [0] * 2 + [1] * 4
    assert_array_equal(
        batch.pixels[:2], slidegate.open(paths[0]).read_patches([(0, 0), (0, 256)], 256, mpp=0.5)
    )
    assert_array_equal(batch.pixels[2:], many[1].patches(batch.coordinates[2:], 256))


def test_formats_can_be_mixed(fixture):
    paths = [fixture(name) for name in ("svs-33005-plain-rgb", "philips-padded", "dicom-pyramid")]
    slides = [slidegate.open(path) for path in paths]
    (batch,) = slidegate.Loader(paths, 32, batch_size=12, coordinates=[scatter(4) // 3] * 3, shuffle=True)
    assert [slide.format for slide in slides] == ["aperio", "philips", "dicom"] and len(batch) == 12
    for pixels, slide, corner in zip(batch.pixels, batch.slides, batch.coordinates, strict=True):
        assert_array_equal(pixels, slides[slide].read_patches([corner], 32)[0])


def test_a_bad_patch_raises_in_its_turn(damaged):
    batches = iter(
        slidegate.Loader([damaged.path], 32, batch_size=1, coordinates=[[(0, 0), (70, 5), (0, 99)]])
    )
    assert seen([next(batches)]) == [(0, 0, 0)]
    with pytest.raises(slidegate.SlideError, match=r"at \(70, 5\).*damaged.tiff"):
        next(batches)


def test_skipped_patches_are_listed_and_leave_no_gap(damaged, made, tmp_path):
    paths, corners = [damaged.path, tmp_path / "absent.svs", made.path], [(70, 5), (0, 0), (99, 9), (0, 99)]
    loader = slidegate.Loader(paths, 32, batch_size=3, coordinates=[corners] * 3, on_error="skip")
    for _ in range(2):
        batches = list(loader)
        right = [*damaged.patches(corners[1::2], 32), *made.patches(corners, 32)]
        assert_array_equal(np.concatenate([batch.pixels for batch in batches]), right)
        assert seen(batches) == [(0, 0, 0), (0, 0, 99), *((2, x, y) for x, y in corners)]
        lost = [(one.slide, one.coordinates) for one in loader.skipped]
        assert lost == [(1, None), (0, (70, 5)), (0, (99, 9))]
    assert "absent.svs" in loader.skipped[0].reason and "column 1, row 0" in loader.skipped[1].reason
    assert loader.skipped_coordinates(0).tolist() == [[70, 5], [99, 9]]
    assert pickle.loads(pickle.dumps(loader)).skipped == loader.skipped[:1]
    only_bad = slidegate.Loader(paths[:1], 32, batch_size=3, coordinates=[corners[:1]], on_error="skip")
    with pytest.raises(slidegate.SlideError, match=r"every patch of the epoch was skipped.*column 1, row 0"):
        list(only_bad)


def test_a_missing_folder_and_a_changed_file_are_not_skipped(made, tmp_path):
    with pytest.raises(FileNotFoundError, match="not-mounted"):
        slidegate.Loader([made.path, tmp_path / "not-mounted/a.svs"], 64, batch_size=8, on_error="skip")
    path = made_slides.write(tmp_path / "changing.tiff", made.levels[0]).path
    batches = iter(slidegate.Loader([path], 64, batch_size=1, on_error="skip", prefetch=1))
    next(batches)
    os.truncate(path, 100)
    with pytest.raises(slidegate.StorageError, match="truncated after the slide was opened"):
        list(batches)


def test_a_slide_that_gives_no_patch_is_warned_of_once_and_listed(made, tmp_path):
    blank = made_slides.write(tmp_path / "blank.tiff", np.full((512, 512, 3), 243, np.uint8))
    small = made_slides.write(tmp_path / "small.tiff", made.levels[0][:200, :200])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader = slidegate.Loader([made.path, blank.path, small.path], 256, batch_size=3)
        copy = pickle.loads(pickle.dumps(loader))
        assert {slide for one in (loader, loader, copy) for slide, _, _ in seen(one)} == {0}
    assert [warning.message for warning in caught] == loader.warnings and caught[0].filename == __file__
    assert [warning.slide for warning in copy.warnings] == [1, 2]
    assert "blank.tiff: it gives no patch, since no tissue" in str(loader.warnings[0])
    assert "small.tiff: it gives no patch, since it is smaller" in str(loader.warnings[1])


def test_a_slides_own_warnings_reach_the_user(fixture):
    loader = slidegate.Loader([fixture("tiff-jpeg-tagged-rgb")], 8, batch_size=1, coordinates=[[(0, 0)]])
    with pytest.warns(slidegate.SlideWarning, match="tagged RGB"):
        list(loader)


def test_ctrl_c_stops_the_making_of_grids(python, made):
    program = """
        import os, signal, sys, threading, slidegate
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for work in (
            lambda: slidegate.Loader([sys.argv[1]] * 100_000, 1, batch_size=1, min_tissue=1, mpp=0.125),
            lambda: slidegate.open(sys.argv[1]).tissue_grid(1, mpp=0.01, max_enlargement=50),
        ):
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                work()
            except KeyboardInterrupt:
                print("stopped")
    """
    assert python(program, made.path).split() == ["stopped"] * 2


def test_damage_is_not_lost_in_the_grid(damaged, tmp_path):
    loader = slidegate.Loader([damaged.path, tmp_path / "absent.svs"], 64, batch_size=50, on_error="skip")
    assert len(seen(loader)) == 79
    assert [(one.slide, one.coordinates) for one in loader.skipped] == [(1, None), (0, (64, 0))]
    with pytest.raises(FileNotFoundError):
        slidegate.Loader([damaged.path, tmp_path / "absent.svs"], 64, batch_size=50)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"coordinates": CORNERS[:2]}, "each of 5 slides"),
        ({"coordinates": [*CORNERS[:4], [(np.nan, 0)]]}, r"coordinates\[4\]"),
        ({"batch_size": 0}, "batch_size"),
        ({"prefetch": 0}, "prefetch"),
        ({"seed": -1}, "seed"),
        ({"on_error": "ignore"}, "on_error"),
        ({"rank": 2, "world_size": 2}, "rank must be from 0 to 1"),
        ({"coordinates": [*CORNERS[:4], [(0, 512)]], "on_error": "skip"}, "4.tiff: .*wholly off the slide"),
        ({"level": 2, "on_error": "skip"}, "0.tiff: there is no level 2"),
        ({"mpp": 0.1}, "max_enlargement"),
        ({"min_tissue": 2}, "min_tissue must be from 0 to 1"),
        ({"level": 2}, "0.tiff: there is no level 2"),
        ({"level": 2, "coordinates": None}, "0.tiff: there is no level 2"),
    ],
)
def test_a_bad_argument_is_named(load, options, words):
    with pytest.raises(ValueError, match=words):
        list(load(**options))


def open_files():
    return len(os.listdir("/proc/self/fd"))


def test_open_files_are_bounded(made):
    before, corners = open_files(), [scatter(2)] * 300
    options = {"shuffle": True, "shuffle_slides": 100, "prefetch": 2, "threads": 1}
    slidegate.set_max_open_files(6)
    try:
        with slidegate.Loader([made.path] * 300, 8, batch_size=100, coordinates=corners, **options) as loader:
            most = max(open_files() for _ in loader)
    finally:
        slidegate.set_max_open_files(0)
    # Each of the eight threads that open slides, and each that reads, may hold one more.
    assert 0 < most - before <= 6 + 8 + 2 + 1
    assert open_files() == before


def test_an_abandoned_epoch_ends_by_itself(load):
    loader = load()
    batch = next(iter(loader))
    epochs = list(slidegate._loader._running)
    while not all(epoch.is_finished() for epoch in epochs):
        os.sched_yield()
    assert epochs and seen([batch]) == EVERY[:8] and seen(loader) == EVERY


def test_an_epoch_that_was_closed_does_not_pass_for_complete(load):
    with load() as loader:
        batches = iter(loader)
        next(batches)
    with pytest.raises(RuntimeError, match="closed during this epoch"):
        next(batches)


def test_read_ahead_counts_the_batches_that_are_left_to_take(made):
    loader = slidegate.Loader([made.path], 16, batch_size=2, coordinates=[[(0, 0)] * 12], prefetch=3)
    assert loader.read_ahead == (0, 0)
    ready = []
    for _ in loader:
        while loader.read_ahead.reading:
            time.sleep(0.001)
        ready.append(loader.read_ahead.ready)
    assert ready == [3, 3, 3, 2, 1, 0]
