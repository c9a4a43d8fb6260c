"""Masks, grids and previews. What counts as tissue is tested in the reader crate."""

import json
import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import made_slides
import slidegate

Image = pytest.importorskip("PIL.Image", reason="Pillow is not installed")


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def feature(kind, coordinates):
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": None}


FEATURES = [
    feature("Polygon", [box(0, 0, 384, 384), box(128, 128, 256, 256)]),
    feature("MultiPolygon", [[box(0, 0, 128, 128)], [box(512, 384, 900, 900)]]),
    feature("LineString", [[0, 0], [600, 500]]),
]
# What they cover, in patches of 128 pixels.
COVERED = np.array([[1, 1, 1, 0, 0], [1, 0, 1, 0, 0], [1, 1, 1, 0, 0], [0, 0, 0, 0, 1]], np.uint8)
CORNERS = np.argwhere(COVERED)[:, ::-1] * 128


@pytest.fixture(scope="module")
def specimen(tmp_path_factory):
    """Tissue from (384, 128) to the right edge, and down to row 320."""
    pixels = np.full((512, 660, 3), 200, np.uint8)
    pixels[128:320, 384:] = made_slides.stained(0, 276, 192) * 0.8
    return made_slides.write(tmp_path_factory.mktemp("specimen") / "a.tiff", pixels).path


def test_the_mask_spans_the_slide_and_gives_its_grid(specimen):
    slide = slidegate.open(specimen)
    right = np.zeros((128, 165), bool)
    right[32:80, 96:] = True
    assert_array_equal(slide.tissue_mask(), right)
    assert_array_equal(slide.tissue_grid(50, mask=right), slide.tissue_grid(50))


def test_patches_may_overlap_and_reach_past_the_edge(specimen):
    slide = slidegate.open(specimen)
    for options, columns, rows in [
        ({}, [384, 512], [128]),
        ({"edges": True}, [384, 512, 640], [128]),
        ({"overlap": 64}, [384, 448, 512], [128, 192]),
        ({"overlap": 64, "edges": True}, [384, 448, 512, 576], [128, 192]),
    ]:
        right = [[x, y] for y in rows for x in columns]
        assert slide.tissue_grid(128, min_tissue=1, **options).tolist() == right
        loader = slidegate.Loader([specimen], 128, batch_size=4, min_tissue=1, **options)
        assert [corner for batch in loader for corner in batch.coordinates.tolist()] == right
    assert slide.tissue_grid(32, level=1, min_tissue=1, edges=True, overlap=16)[-1].tolist() == [576, 192]
    assert slide.tissue_grid(1000, edges=True, min_tissue=0.1).tolist() == [[0, 0]]
    with pytest.raises(ValueError, match="overlap of 128 pixels must be less"):
        slide.tissue_grid(128, overlap=128)
    with pytest.raises(TypeError, match="overlap, in pixels"):
        slide.tissue_grid(128, overlap=0.5)


def test_a_mask_may_be_geojson(slide, tmp_path):
    collection = {"type": "FeatureCollection", "features": FEATURES}
    masks = [collection, FEATURES, [one["geometry"] for one in FEATURES]]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        masks.append(tmp_path / f"{encoding}.GeoJSON")
        masks[-1].write_text(json.dumps(collection), encoding)
    for mask in masks:
        for share in (0, 1):
            assert_array_equal(slide.tissue_grid(128, mask=mask, min_tissue=share), CORNERS)
    triangle = {"type": "Polygon", "coordinates": np.array([[[0, 0], [128, 0], [0, 128]]])}
    assert [len(slide.tissue_grid(128, mask=triangle, min_tissue=share)) for share in (0.49, 0.51)] == [1, 0]
    assert len(slide.tissue_grid(128, mask={"type": "FeatureCollection", "features": []})) == 0


def test_a_mask_may_be_a_picture(slide, tmp_path):
    large = np.kron(COVERED, np.ones((21, 21), np.uint8))
    clear = np.dstack([np.full((*large.shape, 3), 255, np.uint8), large * 255])
    pictures = {
        "1.png": large,
        "bits.png": large > 0,
        "clear.png": clear,
        "a.jpg": large * 255,
        "a.tif": large,
    }
    for name, pixels in pictures.items():
        Image.fromarray(pixels).save(tmp_path / name)
    for mask in [COVERED, COVERED > 0, large * 3.0, Image.fromarray(large), *tmp_path.iterdir()]:
        assert_array_equal(slide.tissue_grid(128, mask=mask, min_tissue=0.05), CORNERS, str(mask))


def test_each_slide_of_a_loader_has_its_mask(made, specimen):
    with pytest.warns(slidegate.SlideWarning, match="its mask covers too little"):
        masks = [FEATURES, None, COVERED * 0]
        loader = slidegate.Loader([made.path, specimen, made.path], 128, batch_size=4, masks=masks)
    assert_array_equal(loader.coordinates[0], CORNERS)
    assert_array_equal(loader.coordinates[1], slidegate.open(specimen).tissue_grid(128))


def test_a_wrong_mask_is_refused_and_never_skipped(slide, made, tmp_path):
    (tmp_path / "cut.geojson").write_text(json.dumps(FEATURES)[:50])
    (tmp_path / "outline.xml").write_text("<Annotations/>")
    Image.fromarray(slide.get_thumbnail(80)).save(tmp_path / "thumbnail.png")
    for mask, error, words in [
        (tmp_path / "absent.geojson", FileNotFoundError, "absent.geojson"),
        (tmp_path / "absent.png", FileNotFoundError, "absent.png"),
        (tmp_path / "cut.geojson", ValueError, "cut.geojson: it is not GeoJSON.*line 1"),
        (tmp_path / "outline.xml", ValueError, "a mask is a picture, or a .geojson.*outline.xml"),
        (tmp_path / "thumbnail.png", ValueError, "no black or transparent pixel"),
        (FEATURES[2], ValueError, "no polygon"),
        ([FEATURES[0], feature("Polygon", box(0, 0, 9, 9))], ValueError, r"feature 1: .*\[x, y\]"),
        (feature("Polygon", [box(700, 0, 800, 99)]), ValueError, "cover nothing of the slide"),
        (np.ones((80, 64)), ValueError, "must show the whole slide"),
        (np.full((64, 80), 0.3), ValueError, "threshold"),
        (np.ones((64, 80, 3)), TypeError, "2-D array"),
    ]:
        with pytest.raises(error, match=words):
            slide.tissue_grid(128, mask=mask)
        with pytest.raises(error, match=words):
            slidegate.Loader([made.path], 128, batch_size=1, masks=[mask], on_error="skip")


def test_a_preview_shows_the_mask_and_the_grid(specimen, tmp_path):
    slide = slidegate.open(specimen)
    preview = slide.tissue_preview(128, min_tissue=1, bounds=165, path=tmp_path / "a.png")
    assert_array_equal(Image.open(tmp_path / "a.png"), preview)
    plain = slide.get_thumbnail(165)
    assert_array_equal(preview[33:64, 97:128], plain[33:64, 97:128])
    assert (preview[:31] < plain[:31]).all() and (preview[80, 96:] == (0, 200, 60)).all()
    assert (preview[33:64, 128, 2] > plain[33:64, 128, 2]).all()
    bare = slide.tissue_preview(128, coordinates=[], bounds=165)
    assert_array_equal(bare[32:80, 96:], plain[32:80, 96:])
    with pytest.raises(ValueError, match="must end in"):
        slide.tissue_preview(128, path=specimen)


def write_one_level(path, kinds, tiles):
    """A slide whose tiles of 256 pixels are `tiles[kind]`, each of which is stored once."""
    starts = np.cumsum([8, *map(len, tiles)])
    data = b"".join(tiles) + bytes(starts[-1] % 2)
    tables = np.stack([starts[kinds], np.diff(starts)[kinds]]).astype("<u4").tobytes()
    tags = {256: kinds.shape[1] * 256, 257: len(kinds) * 256, 258: 8, 259: 8, 262: 1, 322: 256, 323: 256}
    entries = [struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items()]
    entries += [
        struct.pack("<HHII", 324 + n, 4, kinds.size, 8 + len(data) + n * 4 * kinds.size) for n in (0, 1)
    ]
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data) + len(tables)) + data + tables + directory)


def test_a_large_slide_with_no_small_level_is_sampled_and_loses_nothing(tmp_path):
    texture = np.kron(np.random.default_rng(0).integers(60, 200, (8, 8)), np.ones((32, 32))).astype(np.uint8)
    glass = zlib.compress(bytes([240]) * 256 * 256)
    y, x = np.mgrid[:48, :56]
    kinds = (np.hypot(x - 17, y - 19) < 11).astype(int)
    # A fragment between the tiles that are sampled, and tiles far from tissue that fail if they are read.
    kinds[35:38, 35:38] = 1
    kinds[3:6, 43:46] = kinds[43:46, 7:10] = 2
    write_one_level(tmp_path / "a.tiff", kinds, [glass, zlib.compress(texture.tobytes()), bytes(len(glass))])
    found = slidegate.open(tmp_path / "a.tiff", slide_mpp=0.25).tissue_grid(256, min_tissue=0.5)
    assert_array_equal(found, np.argwhere(kinds == 1)[:, ::-1] * 256)
