"""Magnifications, tolerances, filters, and the setting that matches OpenSlide and Pillow."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import made_slides
import slidegate

Image = pytest.importorskip("PIL.Image", reason="Pillow is not installed")
FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos": Image.LANCZOS}
# Between pixels, negative, and across each edge of level 1.
CORNERS = [(101, 54), (202, 131), (-7, 33), (41, -90), (563, 441), (700, 0)]


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """Its second level is 1.2% coarser than one micron a pixel."""
    pixels = made_slides.stained(3, 640, 512)
    pixels[::24], pixels[:, ::28] = 255, 0
    return made_slides.write(tmp_path_factory.mktemp("odd") / "odd.tiff", pixels, mpp=(0.253, 0.253))


def test_a_level_within_the_tolerance_is_read_as_stored(odd):
    slide, stored = slidegate.open(odd.path), odd.patches([(10, 20)], 32, level=1)
    for scale in ({"magnification": 10}, {"mpp": 1.0, "tolerance": 0.02}):
        assert_array_equal(slide.read_patches([(40, 80)], 32, **scale), stored)
        geometry = slide.patch_geometry(32, **scale)
        assert geometry == slidegate.PatchGeometry(1, (128, 128), pytest.approx((1.012, 1.012)), False)
        assert slide.tissue_grid(32, min_tissue=0, **scale)[1].tolist() == [128, 0]
        loader = slidegate.Loader([odd.path], 32, batch_size=1, coordinates=[[(40, 80)]], **scale)
        assert_array_equal(next(iter(pickle.loads(pickle.dumps(loader)))).pixels, stored)
    for scale in ({"mpp": 1.0}, {"magnification": 10, "tolerance": 0.01}):
        geometry = slide.patch_geometry(32, **scale)
        assert (geometry.level, geometry.resampled, geometry.mpp) == (0, True, pytest.approx((1, 1)))
    assert_array_equal(*(slide.read_patches([(9, 9)], 8, **s) for s in ({"magnification": 20}, {"mpp": 0.5})))


def test_a_magnification_goes_by_the_objective_when_matching(fixture):
    path = fixture("svs-gt450")
    power = float(slidegate.open(path).properties["openslide.objective-power"])
    matching = slidegate.open(path, match_openslide=True)
    assert matching.patch_geometry(32, magnification=power / 2).extent == (64, 64)
    corrected = slidegate.open(path, match_openslide=True, slide_mpp=0.1)
    assert corrected.patch_geometry(32, magnification=50).extent == (64, 64)


@pytest.mark.parametrize(
    ("scale", "error", "words"),
    [
        ({"magnification": 20, "mpp": 0.5}, ValueError, "magnification or mpp"),
        ({"magnification": 20, "level": 1}, ValueError, "magnification or level"),
        ({"magnification": 0}, ValueError, "positive"),
        ({"magnification": "20x"}, TypeError, "must be a number"),
        ({"mpp": 1, "tolerance": 5}, ValueError, "0.05 for 5%"),
        ({"interpolation": "cubic"}, ValueError, "'bicubic'"),
    ],
)
def test_a_wrong_scale_is_refused(slide, scale, error, words):
    with pytest.raises(error, match=words):
        slide.read_patches([(0, 0)], 8, **scale)


@pytest.mark.parametrize("name", FILTERS)
def test_the_filters_are_pillows(made, name):
    slide = slidegate.open(made.path, slide_mpp=0.25)
    right = Image.fromarray(made.levels[0]).resize((40, 40), FILTERS[name], box=(50, 60, 150, 160))
    found = slide.read_patches([(50, 60)], 40, mpp=0.625, interpolation=name)[0]
    assert_allclose(found.astype(int), np.asarray(right), atol=1)


def region(level, corner, downsample, side):
    """OpenSlide's `read_region(...).convert("RGB")`: blends are of the slide alone, and the rest is black."""
    pixels = level.astype(np.float64)
    for axis, at in ((1, corner[0] / downsample), (0, corner[1] / downsample)):
        first, last = int(at) + np.arange(side), pixels.shape[axis] - 1
        one, other = (np.take(pixels, np.clip(first + n, 0, last), axis) for n in (0, 1))
        inside = np.expand_dims((first >= 0) & (first <= last), (1 - axis, 2))
        pixels = (one + (other - one) * max(at - int(at), 0)) * inside
    return Image.fromarray(np.minimum(pixels * 256 / 255, 255).astype(np.uint8))


@pytest.fixture(params=["cpu", "cuda"])
def matching(request, odd):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    slide = slidegate.open(odd.path, match_openslide=True, device=request.param)

    def read(*arguments, **options):
        patches = slide.read_patches(*arguments, **options)
        return patches if request.param == "cpu" else patches.numpy()

    return read


def assert_nearly_all_equal(found, right):
    """A blend that lies exactly between two levels is rounded either way by Pillow's fixed-point weights."""
    difference = np.abs(found.astype(np.float64) - np.stack([np.asarray(one) for one in right]))
    assert difference.max() < 2.5 and (difference > 0.5).mean() < 0.02


@pytest.mark.parametrize(
    ("scale", "level", "side"),
    [({"level": 1}, 1, 32), ({"mpp": 1.01}, 0, 128), ({"mpp": 1.5}, 1, 47), ({"mpp": 0.2}, 0, 25)],
)
def test_matching_gives_openslides_region_resized_by_pillow(odd, matching, scale, level, side):
    right = [region(odd.levels[level], corner, 4**level, side).resize((32, 32)) for corner in CORNERS]
    assert_nearly_all_equal(matching(CORNERS, 32, **scale), right)


@pytest.mark.parametrize("name", [None, "bicubic"])
def test_matching_resizes_again_for_a_transform(odd, matching, name):
    transform = slidegate.Transform(24, resize=29, interpolation=name, mean=[0] * 3, std=[1] * 3)
    patches = [region(odd.levels[1], corner, 4, 47).resize((32, 32), Image.LANCZOS) for corner in CORNERS]
    cropped = [one.resize((29, 29), FILTERS[name or "bilinear"]).crop((2, 2, 26, 26)) for one in patches]
    found = matching(CORNERS, 32, mpp=1.5, interpolation="lanczos", transform=transform, turns=range(6))
    right = [made_slides.turned(np.asarray(one), turn) for turn, one in enumerate(cropped)]
    assert_nearly_all_equal(found.transpose(0, 2, 3, 1).astype(np.float64) * 255, right)


def test_a_loader_matches_as_a_slide_does(odd):
    loader = slidegate.Loader([odd.path], 32, batch_size=9, mpp=1.5, edges=True, match_openslide=True)
    slide = slidegate.open(odd.path, match_openslide=True)
    for batch in loader:
        assert_array_equal(batch.pixels, slide.read_patches(batch.coordinates, 32, mpp=1.5))
    assert len(loader.coordinates[0]) == 12
