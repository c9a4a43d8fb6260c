"""Labels, sampling, jitter and resuming, on the host. The Rust tests cover large cohorts."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import made_slides
import slidegate
from made_slides import scatter

COUNTS = [60, 25, 40, 3, 12]
CORNERS = [scatter(count, seed) for seed, count in enumerate(COUNTS)]
KINDS = ["normal", "normal", "normal", "tumour", "tumour"]
JITTER = slidegate.Jitter(stain=0.3, stain_shift=0.05, hue=0.05, saturation=0.2, contrast=0.2, brightness=0.1)


@pytest.fixture
def load(many):
    def make(paths=None, **options):
        options = {"batch_size": 8, "coordinates": CORNERS, **options}
        return slidegate.Loader(paths or [made.path for made in many], 8, **options)

    return make


def joined(batches, field):
    return np.concatenate([getattr(batch, field) for batch in batches])


def whole(batches):
    fields = ("pixels", "slides", "coordinates", "turns", "rows")
    return [[getattr(batch, field).tobytes() for field in fields] for batch in batches]


def test_the_released_order_stands_and_labels_do_not_change_it(load):
    options = {"shuffle": True, "shuffle_slides": 2, "seed": 7, "augment": True, "rank": 1, "world_size": 2}
    batches = list(load(**options))
    assert [batch.rows[0] for batch in batches] == [48, 30, 53, 44, 59, 47, 37, 127, 126]
    assert batches[-1].turns.tolist() == [5, 1, 2, 1, 2, 0]
    assert batches[0].labels is None and whole(load(**options, labels=KINDS)) == whole(batches)
    assert_array_equal(np.concatenate(CORNERS)[joined(batches, "rows")], joined(batches, "coordinates"))


@pytest.mark.parametrize(
    ("labels", "named", "classes", "given"),
    [
        (KINDS, None, ("normal", "tumour"), [0, 0, 0, 1, 1]),
        (KINDS, ["tumour", "other", "normal"], ("tumour", "other", "normal"), [2, 2, 2, 0, 0]),
        (np.array([7, -1, 7, 10, 2]), None, (-1, 2, 7, 10), [7, -1, 7, 10, 2]),
        ([1.0, 0.0, True, 1, 0], None, (0, 1), [1, 0, 1, 1, 0]),
        ([3, 5, 3, 3, 5], [5, 3], (5, 3), [1, 0, 1, 1, 0]),
    ],
)
def test_a_slides_label_goes_with_its_patches(load, labels, named, classes, given):
    loader = load(labels=labels, classes=named, shuffle=True)
    batches = list(loader)
    assert loader.classes == classes
    assert_array_equal(joined(batches, "labels"), np.array(given)[joined(batches, "slides")])
    assert_array_equal(np.concatenate(loader.labels), np.repeat(given, COUNTS))


def test_labels_and_weights_for_each_patch(load):
    labels = [np.where(corners[:, 0] < 300, "left", "right") for corners in CORNERS[:4]] + ["far"]
    weights = [0, np.arange(25) % 3, 0, 1, 2]
    loader = load(labels=labels, weights=weights, epoch_size=2 * (24 + 3 + 24))
    batches = list(loader)
    every = np.concatenate(
        [np.broadcast_to(weight, count) for weight, count in zip(weights, COUNTS, strict=True)]
    )
    assert_array_equal(np.bincount(joined(batches, "rows"), minlength=140), 2 * every)
    right = np.concatenate([*labels[:4], ["far"] * 12])[joined(batches, "rows")]
    assert_array_equal(np.array(loader.classes)[joined(batches, "labels")], right)


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ({"balance": "slide"}, [28] * 5),
        ({"balance": "slide", "weights": [3, 1, 1, 1, 1]}, [60, 20, 20, 20, 20]),
        ({"balance": "class", "epoch_size": 150}, [36, 15, 24, 15, 60]),
        ({"balance": "class-and-slide", "epoch_size": 120}, [20, 20, 20, 30, 30]),
        ({"class_shares": {"normal": 5, "tumour": 3}, "epoch_size": 120}, [36, 15, 24, 9, 36]),
        ({"class_shares": {"normal": 0, "tumour": 1}}, [0, 0, 0, 3, 12]),
        ({"max_per_slide": 20}, [20, 20, 20, 3, 12]),
        ({"max_per_slide": 12, "balance": "class"}, [5, 5, 5, 3, 12]),
    ],
)
@pytest.mark.parametrize("ranks", [1, 2])
def test_an_epoch_has_the_proportions_that_were_asked_for(load, many, options, right, ranks):
    loaders = [
        load(labels=KINDS, shuffle_slides=2, rank=n, world_size=ranks, **options) for n in range(ranks)
    ]
    epochs = [list(loader) for loader in loaders]
    assert {len(each) for each in epochs + loaders} == {len(epochs[0])}
    batches = [batch for epoch in epochs for batch in epoch]
    assert np.bincount(joined(batches, "slides"), minlength=5).tolist() == right
    for slide, corner, pixels in zip(
        batches[0].slides, batches[0].coordinates, batches[0].pixels, strict=True
    ):
        assert_array_equal(pixels, many[slide].patches([corner], 8)[0])


def test_a_cap_alone_keeps_the_order_and_balance_shuffles(load):
    capped = load(max_per_slide=20)
    first, second = (joined(capped, "rows") for _ in range(2))
    assert (np.diff(first) > 0).all() and (first != second).any()
    assert all(set(batch.labels) == {0, 1} for batch in load(labels=KINDS, balance="class"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"balance": "class"}, "without labels"),
        ({"balance": "label"}, "balance must be"),
        ({"labels": [*KINDS[:4], "Tumour "]}, "'Tumour ' and 'tumour' look like one class"),
        ({"labels": KINDS[:4]}, "one entry for each of 5"),
        ({"labels": [*KINDS[:4], None]}, r"labels\[4\] is missing"),
        ({"labels": [0, 1, 0, [0, 0.5, 1], 1]}, r"labels\[3\]\[1\] is 0.5"),
        ({"labels": [0, 1, 0, [0, 1], 1]}, "3.tiff: it has 3 patches, but 2 labels"),
        ({"labels": [0, 1, 0, [0, 1], 1], "coordinates": None}, "needs their coordinates"),
        ({"labels": KINDS, "classes": ["normal", "tumor"]}, "'tumour', which is not among"),
        ({"labels": KINDS, "class_shares": {"normal": 1, "tumor": 1}}, 'names "tumor"'),
        ({"labels": KINDS, "class_shares": {"normal": 1}}, 'lacks the class "tumour"'),
        ({"labels": KINDS, "class_shares": {"normal": 1, "tumour": -1}}, "is -1"),
        ({"weights": [1, 1, 1, [1, np.nan, 1], 1]}, "row 1 of its coordinates is NaN"),
        ({"weights": [1, -2, 1, 1, 1]}, "1.tiff: its weight is -2"),
        ({"weights": [1, "heavy", 1, 1, 1]}, r"weights\[1\], 'heavy', is not a number"),
        ({"weights": [0] * 5}, "no patch can be drawn"),
        ({"max_per_slide": 20, "epoch_size": 76}, "can be 75 at most"),
        ({"jitter": slidegate.Jitter(hue=0.6)}, "hue must be from 0 to 0.5"),
    ],
)
def test_a_mistake_is_named(load, options, words):
    with pytest.raises(ValueError, match=words):
        load(**options)


@pytest.mark.filterwarnings("ignore::slidegate.SlideWarning")
def test_rows_stay_right_past_a_slide_that_is_left_out_and_in_a_pickle(load, many):
    paths = [made.path for made in many]
    paths[1] = paths[1].with_name("missing.tiff")
    loader = load(paths, labels=KINDS, balance="class", on_error="skip", jitter=JITTER)
    copy, batches = pickle.loads(pickle.dumps(loader)), list(loader)
    assert_array_equal(np.concatenate(CORNERS)[joined(batches, "rows")], joined(batches, "coordinates"))
    assert whole(copy) == whole(batches)


def test_jitter_follows_from_the_seed_the_epoch_and_the_row(load):
    def by_row(*loaders):
        batches = [batch for loader in loaders for batch in loader]
        return joined(batches, "pixels")[np.argsort(joined(batches, "rows"))]

    loader = load(jitter=JITTER)
    first = by_row(loader)
    ranks = (load(jitter=JITTER, shuffle=True, batch_size=5, rank=n, world_size=2) for n in range(2))
    assert_array_equal(by_row(*ranks), first)
    for other in (loader, load(jitter=JITTER, seed=1), load()):
        assert (by_row(other) != first).any((1, 2, 3)).all()
    assert_array_equal(by_row(load(jitter=slidegate.Jitter())), by_row(load()))
    on_slide = np.concatenate(CORNERS).min(1) >= 0
    on_slide &= (np.concatenate(CORNERS) <= (632, 504)).all(1)
    assert_array_equal(by_row(load(jitter=JITTER, match_openslide=True))[on_slide], first[on_slide])

    repeated = joined(load(weights=[0, 0, 0, 1, 0], epoch_size=30, jitter=JITTER), "pixels")
    assert len(np.unique(repeated, axis=0)) == 30

    tensors = by_row(load(jitter=JITTER, transform=slidegate.Transform(8, mean=[0] * 3, std=[1] * 3)))
    assert_allclose(tensors.transpose(0, 2, 3, 1).astype(float) * 255, first, atol=0.57)


def test_jitter_spans_the_amounts_that_were_asked_for(tmp_path):
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    stains /= np.linalg.norm(stains, axis=1, keepdims=True)
    colour = np.round(256 * np.exp(-np.array([0.5, 0.4, 0.3]) @ stains) - 1)
    path = made_slides.write(tmp_path / "flat.tiff", np.full((64, 64, 3), colour, np.uint8)).path

    def colours(**amounts):
        plain = slidegate.Transform(1, mean=[0] * 3, std=[1] * 3)
        options = {"coordinates": [[(0, 0)] * 500], "transform": plain, "jitter": slidegate.Jitter(**amounts)}
        return 255 * joined(slidegate.Loader([path], 1, batch_size=500, **options), "pixels")[
            ..., 0, 0
        ].astype(float)

    def amounts(rgb):
        return -np.log((rgb + 1) / 256) @ np.linalg.inv(stains)

    def assert_spans(values, low, high):
        for quantile, right in ((0, low), (0.5, (low + high) / 2), (1, high)):
            slack = (high - low) * (0.08 if quantile == 0.5 else 0.02)
            assert_allclose(np.quantile(values, quantile, axis=0), right, atol=slack)

    scales = amounts(colours(stain=0.3)) / amounts(colour)
    assert_spans(scales, 0.7, 1.3)
    assert np.abs(np.corrcoef(scales.T) - np.eye(3)).max() < 0.15
    assert_spans(amounts(colours(stain_shift=0.1)) - amounts(colour), -0.1, 0.1)
    assert_spans(colours(brightness=0.2) / colour, 0.8, 1.2)
    assert_spans((colours(contrast=0.5)[:, 1] - 127.5) / (colour[1] - 127.5), 0.5, 1.5)
    assert_spans(np.ptp(colours(saturation=0.5), axis=1) / np.ptp(colour), 0.5, 1.5)
    plane = np.exp(2j * np.pi * np.arange(3) / 3)
    assert_spans(np.angle(colours(hue=0.1) @ plane / (colour @ plane)) / (2 * np.pi), -0.1, 0.1)


SETTINGS = {
    "in order": {},
    "shuffled": {"shuffle": True, "shuffle_slides": 2, "augment": True},
    "moved": {"max_per_slide": 30, "random_positions": True},
    "balanced": {"labels": KINDS, "balance": "class", "shuffle_slides": 2, "augment": True, "jitter": JITTER},
}


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(("rank", "ranks"), [(0, 1), (0, 2), (1, 2)])
def test_a_resumed_epoch_gives_exactly_the_remaining_batches(load, name, rank, ranks):
    options = {**SETTINGS[name], "batch_size": 16, "world_size": ranks}
    unbroken, saver = load(**options, rank=rank), load(**options, rank=0)
    unbroken.set_epoch(3)
    saver.set_epoch(3)
    this, following = whole(unbroken), whole(unbroken)
    states = [saver.state_dict(), *(saver.state_dict() for _ in saver), saver.state_dict()]
    for taken, state in enumerate(states[:-1]):
        resumed = load(**options, rank=rank, prefetch=1)
        resumed.load_state_dict(json.loads(json.dumps(state)))
        resumed.set_epoch(3)
        assert resumed.state_dict() == state and resumed.epoch == 3
        assert whole(resumed) == this[taken:]
    assert whole(resumed) == following
    resumed.load_state_dict(states[-1])
    assert resumed.epoch == 4 and whole(resumed) == following


def test_a_job_that_is_stopped_after_every_batch_loses_and_repeats_none(load):
    options = SETTINGS["balanced"]
    loader, batches = load(**options), []
    for _ in range(len(loader)):
        batches.append(next(iter(loader)))
        state, loader = loader.state_dict(), load(**options)
        loader.load_state_dict(state)
    assert whole(batches) == whole(load(**options)) and not list(loader)


def test_a_state_counts_the_batches_that_were_skipped_whole_and_not_one_that_failed(damaged):
    corners = [[(0, 0), (70, 0), (80, 0), (0, 70), (90, 0), (0, 90)]]
    skipping, raising = (
        slidegate.Loader([damaged.path], 8, batch_size=1, coordinates=corners, on_error=on_error)
        for on_error in ("skip", "raise")
    )
    states = [skipping.state_dict() for _ in skipping]
    for state, right in zip(states, ([3, 5], [5], []), strict=True):
        skipping.load_state_dict(state)
        assert [batch.rows[0] for batch in skipping] == right
    with pytest.raises(slidegate.SlideError):
        list(raising)
    skipping.load_state_dict(raising.state_dict())
    assert Counter(joined(skipping, "rows").tolist()) == {3: 1, 5: 1}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"batch_size": 4}, "batch_size was 8 and is 4"),
        ({"shuffle_slides": 3}, "shuffle_slides was 2 and is 3"),
        ({"balance": "slide"}, "balance by class was true and is false"),
        ({"max_per_slide": 9}, "max_per_slide was not set and is 9"),
        ({"jitter": None}, "jitter.hue was 0.05 and is 0"),
        ({"level": 1}, "scale was"),
        ({"match_openslide": True}, "match_openslide was false"),
        ({"random_positions": True}, "random_positions was false"),
        ({"labels": KINDS[::-1]}, "the labels differ"),
        ({"weights": [1, 1, 2, 1, 1]}, "the weights differ"),
        ({"coordinates": [corners[::-1] for corners in CORNERS]}, "the coordinates differ"),
        ({"rank": 0, "world_size": 2}, "world_size was 1 and is 2"),
    ],
)
def test_a_state_of_other_settings_is_refused(load, change, words):
    saver, other = load(**SETTINGS["balanced"]), load(**SETTINGS["balanced"] | change)
    next(iter(saver))
    with pytest.raises(ValueError, match=words):
        other.load_state_dict(saver.state_dict())
    assert other.state_dict()["batches"] == 0


def test_a_state_fits_moved_slides_and_between_epochs_other_ranks_but_no_other_slides(load, many, tmp_path):
    saver = load()
    list(saver)
    moved = [tmp_path / made.path.name for made in many]
    for link, made in zip(moved, many, strict=True):
        link.symlink_to(made.path)
    loader = load(moved, rank=1, world_size=3, threads=1)
    loader.load_state_dict(saver.state_dict())
    assert loader.epoch == 1
    with pytest.raises(ValueError, match="the slides differ"):
        load(moved[::-1]).load_state_dict(saver.state_dict())
    with pytest.raises(ValueError, match="not a loader's state_dict"):
        loader.load_state_dict({"loader": saver.state_dict()})
