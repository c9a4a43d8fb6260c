"""Labels from annotations, and random positions."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import made_slides
import slidegate


def box(name, left, top, right, bottom, *holes):
    def ring(left, top, right, bottom):
        return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]

    rings = [ring(left, top, right, bottom), *(ring(*hole) for hole in holes)]
    properties = {"classification": {"name": name}} if name else {}
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": rings},
        "properties": properties,
    }


# Over 5 by 4 patches of 128 pixels. The tumour lies inside the stroma, which has a hole.
OUTLINES = [
    box("Tumor", 0, 0, 128 + 96, 128),
    box("Stroma", 0, 0, 384 + 32, 384, (128, 256, 256, 384)),
    box(None, 512, 384, 700, 600),
]


def load(paths, size=128, **options):
    return slidegate.Loader(paths, size, **{"batch_size": 64, "min_tissue": 0, **options})


def joined(batches, field):
    return np.concatenate([getattr(batch, field) for batch in batches])


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ({}, "TTS.. SSS.. S.S.. ....U"),
        ({"unannotated": "Normal"}, "TTS.N SSS.N SNS.N NNNNU"),
        ({"min_annotated": 0.8}, "T.S.. SSS.. S.S.. ....U"),
        ({"min_annotated": 0.25}, "TTSS. SSSS. S.SS. ....U"),
        ({"classes": ["Stroma", "Normal"], "unannotated": "Normal"}, "..S.N SSS.N SNS.N NNNN."),
    ],
)
def test_a_patch_gets_the_class_that_covers_it(made, tmp_path, options, right):
    (tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": OUTLINES}))
    right = right.replace(" ", "")
    for annotations in (tmp_path / "a.geojson", OUTLINES):
        loader = pickle.loads(pickle.dumps(load([made.path], annotations=[annotations], **options)))
        initials = [name[0] for name in loader.classes] + ["."]
        assert "".join(initials[label] for label in loader.labels[0]) == right
        (batch,) = loader
        given = [(row, initials[label]) for row, label in zip(batch.rows, batch.labels, strict=True)]
        assert given == [(row, initial) for row, initial in enumerate(right) if initial != "."]


def test_annotations_label_a_table_and_are_balanced_with_slides_that_have_none(many):
    table = {"slide": [many[1].path] * 8 + [many[0].path] * 2, "x": [10] * 10, "y": [10] * 9 + [400]}
    loader = load(
        table, annotations=[None, OUTLINES[:1]], unannotated="Normal", balance="class", epoch_size=18
    )
    (batch,) = loader
    assert loader.classes == ("Normal", "Tumor") and np.bincount(batch.rows).tolist() == [1] * 8 + [9, 1]
    assert_array_equal(batch.labels, batch.rows == 8)


def test_annotations_that_cannot_be_used_are_named(many, tmp_path):
    paths = [made.path for made in many[:2]]
    (tmp_path / "bad.geojson").write_text("<ASAP_Annotations>")
    for second, options, error, words in [
        (tmp_path / "gone.geojson", {}, FileNotFoundError, "gone.geojson"),
        (tmp_path / "bad.geojson", {}, ValueError, "bad.geojson.*not GeoJSON"),
        ([box("Tumor", 9000, 0, 9900, 900)], {}, ValueError, "1.tiff.*cover nothing"),
        (np.ones((4, 5)), {}, TypeError, r"annotations\[1\]"),
        (None, {"classes": ["Tumour"]}, ValueError, "none of the classes"),
        (None, {"classes": ["Tumor"], "unannotated": "Normal"}, ValueError, "not among the classes"),
        (None, {"labels": [0, 1]}, ValueError, "not both"),
    ]:
        with pytest.raises(error, match=words):
            load(paths, annotations=[OUTLINES, second], on_error="skip", **options)
    with pytest.warns(
        slidegate.SlideWarning, match="1.tiff: it gives no patch, since its annotations label none"
    ):
        load(paths, annotations=[OUTLINES, None])


def test_random_positions_are_fresh_cover_the_tissue_evenly_and_stay_in_it(tmp_path):
    y, x = np.mgrid[:512, :640]
    is_tissue = np.hypot(x - 200, y - 250) < 220
    pixels = np.where(is_tissue[..., None], made_slides.stained(0, 640, 512), 243).astype(np.uint8)
    made = made_slides.write(tmp_path / "round.tiff", pixels, mpp=(2, 2))
    loader = load([made.path], 32, min_tissue=0.6, random_positions=True, batch_size=500)
    copy, epochs = pickle.loads(pickle.dumps(loader)), [next(iter(loader)) for _ in range(12)]
    assert_array_equal(epochs[0].pixels, made.patches(epochs[0].coordinates, 32))
    assert_array_equal(next(iter(copy)).coordinates, epochs[0].coordinates)
    assert (epochs[0].coordinates != epochs[1].coordinates).any(1).mean() > 0.97

    corners = joined(epochs, "coordinates")
    assert corners.min() == 0 and (corners <= (640 - 32, 512 - 32)).all()
    # The mask's edge may be a few pixels off.
    assert min(is_tissue[y : y + 32, x : x + 32].mean() for x, y in corners) > 0.45
    shifts = corners - loader.coordinates[0][joined(epochs, "rows")]
    assert shifts.min() == -16 and shifts.max() == 15
    assert np.abs(np.bincount((shifts.ravel() + 16) // 8) / shifts.size - 0.25).max() < 0.04


def test_random_positions_keep_to_a_mask_and_to_their_annotations(made):
    moved = {"random_positions": True, "epoch_size": 600}
    batches = list(
        load(
            [made.path],
            32,
            annotations=[OUTLINES[:1]],
            unannotated="Normal",
            min_annotated=1,
            balance="class",
            **moved,
        )
    )
    (x, y), is_tumour = joined(batches, "coordinates").T, joined(batches, "labels") == 1
    assert_array_equal(is_tumour, (x <= 224 - 32) & (y <= 128 - 32))
    assert_array_equal(~is_tumour, (x >= 224) | (y >= 128))
    assert len(set(zip(x[is_tumour], y[is_tumour], strict=True))) > 280

    masked = load(
        [made.path], 32, coordinates=[[(100, 100)]], masks=[box(None, 95, 0, 140, 512)], min_tissue=1, **moved
    )
    x, y = joined(list(pickle.loads(pickle.dumps(masked))), "coordinates").T
    assert (x.min(), x.max(), y.min(), y.max()) == (95, 140 - 32, 84, 115)
