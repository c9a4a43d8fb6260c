"""`slidegate.openslide`, held against openslide-python."""

import inspect
import pickle
import shutil

import numpy as np
import pytest

import made_slides
import slidegate

Image = pytest.importorskip("PIL.Image")
ours = pytest.importorskip("slidegate.openslide")

SLIDES = [
    "svs-jpeg-420",
    "svs-icc",
    "svs-empty-tile",
    "philips-padded",
    "tiff-absent-tile",
    "leica-offset-scene",
    "leica-two-regions",
    "ndpi-columns",
]


@pytest.fixture(scope="module")
def theirs():
    pytest.importorskip("openslide.deepzoom", reason="openslide-python is not installed")
    return pytest.importorskip("openslide")


@pytest.fixture(scope="module", params=SLIDES)
def both(request, fixture, theirs):
    path = fixture(request.param)
    return ours.OpenSlide(path), theirs.OpenSlide(path)


def difference(one, other):
    """The largest, in alpha and in premultiplied colour."""
    assert (one.mode, one.size) == (other.mode, other.size)
    shown = [
        np.asarray(image.convert("RGBa") if image.mode == "RGBA" else image, int) for image in (one, other)
    ]
    return np.abs(shown[0] - shown[1]).max(initial=0)


def test_it_has_every_public_name(theirs):
    def public(owner):
        members = inspect.getmembers(owner)
        imported = lambda value: "openslide" not in str(getattr(value, "__module__", "openslide"))  # noqa: E731
        named = {name for name, value in members if not (inspect.ismodule(value) or imported(value))}
        return {name for name in named if not name.startswith("_")}

    assert "open_slide" in public(theirs) and public(theirs) <= set(dir(ours))
    for name in ("OpenSlide", "ImageSlide"):
        assert public(getattr(theirs, name)) <= set(dir(getattr(ours, name)))


def test_regions_at_any_corner_and_level(both):
    slide, oracle = both
    random = np.random.default_rng(0)
    for level, downsample in enumerate(oracle.level_downsamples):
        margin = int(150 * downsample)
        corners = random.integers(-margin, np.add(oracle.dimensions, margin // 4), (40, 2))
        for x, y in [*corners, (-1, -1), (-margin // 2, 3), (0, 0)]:
            arguments = (int(x), int(y)), level, (200, 131)
            assert difference(slide.read_region(*arguments), oracle.read_region(*arguments)) <= 4, arguments


@pytest.mark.parametrize("name", ["ndpi-columns", "leica-offset-scene", "leica-mixed-tiles"])
@pytest.mark.parametrize("device", [None, "cuda"])
def test_a_matched_patch_is_rounded_and_placed_as_by_openslide(request, fixture, theirs, name, device):
    if device:
        request.getfixturevalue("gpu")
    corners, path = [(201, 103), (203, 101), (202, 107)], fixture(name)
    slide, oracle = slidegate.open(path, match_openslide=True, device=device), theirs.OpenSlide(path)
    found = slide.read_patches(corners, 24, level=1)
    right = [np.asarray(oracle.read_region(corner, 1, (24, 24)).convert("RGB")) for corner in corners]
    assert ((found.numpy() if device else found) != right).mean() < 0.005


def test_a_matched_patch_that_starts_before_a_leica_region(fixture, theirs):
    path = fixture("leica-offset-scene")
    slide, oracle = slidegate.open(path, match_openslide=True), theirs.OpenSlide(path)
    left, top = (int(oracle.properties[f"openslide.bounds-{axis}"]) for axis in "xy")
    corners = [(left + x, top + y) for x, y in [(-13, -14), (-15, 5), (6, -13)]]
    assert min(map(min, corners)) > 0
    for corner, found in zip(corners, slide.read_patches(corners, 24, level=1), strict=True):
        right = np.asarray(oracle.read_region(corner, 1, (24, 24)))
        scanned = right[..., 3] == 255
        assert 0 < scanned.mean() < 1
        assert (found[scanned] != right[scanned][:, :3]).mean() < 0.005


def test_a_region_of_several_pieces(both):
    slide, oracle = both
    for corner in [(-4001 * 4, 7), (-4500 * 4, -9)]:
        arguments = corner, 1, (4700, 40)
        assert difference(slide.read_region(*arguments), oracle.read_region(*arguments)) <= 4


def test_metadata_thumbnails_and_associated_images(both):
    slide, oracle = both
    assert slide.level_dimensions == oracle.level_dimensions
    assert slide.level_downsamples == pytest.approx(oracle.level_downsamples)
    assert ours.OpenSlide.detect_format(slide._filename) == oracle.detect_format(slide._filename)
    for downsample in (0.5, 1, 3.9, 4.1, 1000):
        assert slide.get_best_level_for_downsample(downsample) == oracle.get_best_level_for_downsample(
            downsample
        )
    for name, value in oracle.properties.items():
        if not name.startswith(("openslide.quickhash", "openslide.associated")):
            assert slide.properties[name] == value or float(slide.properties[name]) == pytest.approx(
                float(value)
            )
    assert difference(slide.get_thumbnail((200, 150)), oracle.get_thumbnail((200, 150))) <= 4
    assert sorted(slide.associated_images) == sorted(oracle.associated_images)
    for name, image in oracle.associated_images.items():
        assert difference(slide.associated_images[name], image) <= 4


@pytest.mark.parametrize("settings", [(254, 1, False), (300, 0, True), (100, 20, True)])
def test_deep_zoom(both, theirs, settings):
    tiles = ours.deepzoom.DeepZoomGenerator(both[0], *settings)
    oracle = theirs.deepzoom.DeepZoomGenerator(both[1], *settings)
    for name in ("level_count", "level_dimensions", "level_tiles", "tile_count"):
        assert getattr(tiles, name) == getattr(oracle, name)
    assert tiles.get_dzi("jpeg") == oracle.get_dzi("jpeg")
    for level, (columns, rows) in enumerate(oracle.level_tiles):
        for address in np.ndindex(columns, rows):
            assert tiles.get_tile_coordinates(level, address) == oracle.get_tile_coordinates(level, address)
            assert tiles.get_tile_dimensions(level, address) == oracle.get_tile_dimensions(level, address)
        for address in {(columns // 2, rows // 2), (columns - 1, rows - 1)}:
            assert difference(tiles.get_tile(level, address), oracle.get_tile(level, address)) <= 4
    for level, address in [(-1, (0, 0)), (tiles.level_count, (0, 0)), (0, (1, 0)), (0, (0, -1))]:
        with pytest.raises(ValueError, match="there is no"):
            tiles.get_tile(level, address)


def test_the_outside_is_transparent_and_an_odd_request_is_answered_as_by_openslide(made):
    with ours.open_slide(made.path) as slide:
        region = np.asarray(slide.read_region((np.int64(-3), 500), 0, (20, 20)))
        assert (region[:12, 3:, :3] == made.levels[0][500:, :17]).all() and (region[:12, 3:, 3] == 255).all()
        assert not region[12:].any() and not region[:, :3].any()
        assert slide.read_region((0, 0), 0, (0, 5)).size == (0, 5)
        for corner, level in [((0, 0), 2), ((0, 0), -1), ((2**50, 0), 0), ((-(2**50), 0), 1)]:
            assert not np.asarray(slide.read_region(corner, level, (4, 4))).any()
        with pytest.raises(ours.OpenSlideError, match="negative"):
            slide.read_region((0, 0), 0, (-1, 5))
        copy = pickle.loads(pickle.dumps(slide))
    with pytest.raises(ValueError, match="closed"):
        slide.read_region((0, 0), 0, (4, 4))
    assert (np.asarray(copy.read_region((-3, 500), 0, (20, 20))) == region).all()


def test_errors(damaged, made, tmp_path):
    slide = ours.OpenSlide(damaged.path)
    with pytest.raises(ours.lowlevel.OpenSlideError, match="column 1, row 0"):
        slide.read_region((60, 0), 0, (9, 9))
    assert (np.asarray(slide.read_region((0, 0), 0, (9, 9)))[..., :3] == damaged.levels[0][:9, :9]).all()
    (text := tmp_path / "notes.svs").write_text("no slide")
    (cut := tmp_path / "cut.tiff").write_bytes(made.path.read_bytes()[:5000])
    for path in (text, cut, tmp_path / "missing.svs"):
        assert ours.OpenSlide.detect_format(path) is None
        with pytest.raises(ours.OpenSlideUnsupportedFormatError, match=path.name):
            ours.OpenSlide(path)
        with pytest.raises(OSError, match=path.name):
            ours.open_slide(path)


def test_a_plain_picture_is_an_image_slide(theirs, tmp_path):
    Image.fromarray(made_slides.stained(1, 90, 70)).save(path := tmp_path / "picture.png")
    slide, oracle = ours.open_slide(path), theirs.open_slide(path)
    assert isinstance(slide, ours.ImageSlide) and slide.level_dimensions == oracle.level_dimensions
    for corner in [(0, 0), (-7, 50), (80, -3)]:
        assert (
            difference(slide.read_region(corner, 0, (30, 30)), oracle.read_region(corner, 0, (30, 30))) == 0
        )
    assert difference(slide.get_thumbnail((40, 40)), oracle.get_thumbnail((40, 40))) == 0


def test_tiles_are_cached_unless_the_cache_is_empty(made, tmp_path):
    def bytes_read_again(slide):
        def so_far():
            with open("/proc/self/io") as counters:
                return int(counters.readline().split()[1])

        slide.read_region((0, 0), 0, (256, 256))
        before = so_far()
        slide.read_region((9, 9), 0, (200, 200))
        return so_far() - before

    slide = ours.OpenSlide(shutil.copy(made.path, tmp_path))
    assert bytes_read_again(slide) < 1000
    slide.set_cache(ours.OpenSlideCache(0))
    assert bytes_read_again(slide) > 100_000


def test_install_serves_code_that_imports_openslide(python, made):
    program = """
        import sys, slidegate.openslide
        slidegate.openslide.install()
        import openslide.lowlevel
        from openslide import open_slide
        from openslide.deepzoom import DeepZoomGenerator
        slide = open_slide(sys.argv[1])
        print(type(slide).__module__, DeepZoomGenerator(slide).get_tile(10, (0, 0)).size)
    """
    assert python(program, made.path) == "slidegate.openslide._slide (255, 255)"
