"""Metadata, and reads to the host."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import made_slides
import slidegate
from made_slides import scatter, turned


def test_metadata_has_openslides_names(slide):
    assert (slide.format, slide.dimensions, slide.level_count) == ("generic-tiff", (640, 512), 2)
    assert (slide.level_dimensions, slide.level_downsamples) == (((640, 512), (160, 128)), (1, 4))
    assert slide.mpp == (0.25, 0.5)
    assert [slide.get_best_level_for_downsample(d) for d in (0.5, 3.9, 4, 99)] == [0, 0, 1, 1]
    assert slide.properties[slidegate.PROPERTY_NAME_MPP_Y] == "0.5"
    assert slide.properties[slidegate.PROPERTY_NAME_VENDOR] == "generic-tiff"
    assert slide.properties["openslide.level[1].width"] == "160"
    assert (dict(slide.associated_images), slide.icc_profile, slide.warnings) == ({}, None, ())


def test_a_scanners_images_and_profile_are_there(fixture):
    slide = slidegate.open(fixture("svs-jpeg-rgb"))
    assert list(slide.associated_images) == ["label", "macro", "thumbnail"]
    assert slide.associated_images["label"].shape[2] == 3 and slide.associated_images["label"].std() > 1
    assert slide.associated_images.get("other") is None
    assert slide.properties[slidegate.PROPERTY_NAME_OBJECTIVE_POWER] == slide.properties["aperio.AppMag"]
    assert slidegate.open(fixture("svs-icc")).icc_profile[36:40] == b"acsp"


def test_the_route_says_why(slide):
    assert (slide.route.name, slide.route.decoder, slide.route.codec) == ("pinned-cpu", None, "deflate")
    assert "not tiff-cuda" in str(slide.route) and slide.route.rejected[0].reason in str(slide.route)
    assert slide.level_route(1).name == "pinned-cpu"


def test_patches_are_the_slides_pixels_with_white_outside(slide, made):
    patches = slide.read_patches(scatter(40), (50, 30))
    assert (type(patches), patches.dtype, patches.shape) == (np.ndarray, np.uint8, (40, 30, 50, 3))
    assert_array_equal(patches, made.patches(scatter(40), (50, 30)))
    assert (slide.read_patches([(-(2**40), 2**40)], 4) == 255).all()
    assert slide.read_patches([], 8).shape == (0, 8, 8, 3)


def test_coordinates_are_level_0s_and_go_to_the_nearest_pixel(slide, made):
    found = slide.read_patches([(40, 80), (41, 83), (-7, -5)], 16, level=1)
    assert_array_equal(found, made.patches([(10, 20), (10, 21), (-2, -1)], 16, level=1))
    assert_array_equal(slide.read_region((40, 80), 1, (16, 9)), found[0, :9])


@pytest.mark.parametrize("dtype", [np.float32, np.uint16, np.uint64, ">i4"])
def test_coordinates_may_be_any_whole_numbers(slide, made, dtype):
    corners = np.array([[3, 200, 9], [70, 1, 400]], dtype).T
    assert_array_equal(slide.read_patches(corners, np.int64(8)), made.patches(corners.astype(int), 8))


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"coordinates": [(0, 0), (0.5, 1)]}, ValueError, "row 1"),
        ({"coordinates": [(np.nan, 1)]}, ValueError, "whole numbers"),
        ({"coordinates": [(np.inf, 1)]}, ValueError, "whole numbers"),
        ({"coordinates": np.array([(2**64 - 1, 1)], np.uint64)}, ValueError, "2\\*\\*40"),
        ({"coordinates": (0, 0)}, ValueError, "shape \\(N, 2\\)"),
        ({"coordinates": [("0", "0")]}, TypeError, "integers"),
        ({"size": 0}, ValueError, "size must be from 1"),
        ({"size": 8.0}, TypeError, "size must be an integer"),
        ({"size": (1, 2, 3)}, ValueError, "width, height"),
        ({"size": 100_000}, ValueError, "over the limit"),
        ({"level": 2}, ValueError, "no level 2"),
        ({"level": -1}, ValueError, "level must be from 0"),
        ({"level": 1, "mpp": 1}, ValueError, "not both"),
        ({"mpp": np.nan}, ValueError, "positive"),
        ({"mpp": -1}, ValueError, "positive"),
        ({"turns": [8]}, ValueError, "0 to 7"),
        ({"turns": [1, 2]}, ValueError, "each of 1 patches"),
        ({"turns": [4], "size": (8, 9)}, ValueError, "cannot be transposed"),
        ({"transform": abs}, TypeError, "slidegate.Transform"),
        ({"device": "gpu"}, ValueError, "'cuda:N'"),
        ({"device": -1}, ValueError, "device must be from 0"),
        ({"device": True}, TypeError, "device must be an integer"),
        ({"stream": 0}, ValueError, "to the host"),
        ({"out": np.empty((2, 8, 8, 3), np.uint8)}, ValueError, "shape \\(1, 8, 8, 3\\)"),
        ({"out": np.empty((1, 8, 8, 3), np.int8)}, ValueError, "dtype uint8"),
        ({"out": np.empty((1, 8, 8, 4), np.uint8)[..., :3]}, ValueError, "contiguous"),
        ({"out": np.frombuffer(bytes(192), np.uint8).reshape(1, 8, 8, 3)}, ValueError, "writable"),
        ({"out": np.empty((1, 8, 8, 3), np.uint8), "device": 0}, ValueError, "out is on the host"),
        ({"out": bytearray(192)}, TypeError, "not bytearray"),
    ],
)
def test_a_bad_argument_is_named(slide, arguments, kind, words):
    with pytest.raises(kind, match=words):
        slide.read_patches(**{"coordinates": [(0, 0)], "size": 8, **arguments})


def test_out_is_filled_in_place(slide, made):
    room = np.zeros((7, 20, 20, 3), np.uint8)
    part = room[1:6]
    assert slide.read_patches(scatter(5), 20, out=part) is part
    assert_array_equal(part, made.patches(scatter(5), 20))
    assert not room[0].any() and not room[6].any()


def test_turns_are_the_eight_of_a_square(slide, made):
    right = [turned(patch, turn) for turn, patch in enumerate(made.patches(scatter(8), 21))]
    assert_array_equal(slide.read_patches(scatter(8), 21, turns=range(8)), right)
    right = [turned(patch, turn) for turn, patch in enumerate(made.patches(scatter(4), (21, 9)))]
    assert_array_equal(slide.read_patches(scatter(4), (21, 9), turns=range(4)), right)


def test_a_transform_turns_mixes_and_normalises(slide, made):
    mean, std = np.array([0.1, 0.5, 0.9]), np.array([0.3, 0.5, 2])
    transform = slidegate.Transform(24, mean=mean, std=std, colour=np.eye(3)[::-1])
    found = slide.read_patches(scatter(8), 24, transform=transform, turns=range(8))
    right = np.stack([turned(patch, turn) for turn, patch in enumerate(made.patches(scatter(8), 24))])
    assert found.dtype == np.float16
    assert_allclose(found, ((right[..., ::-1] / 255 - mean) / std).transpose(0, 3, 1, 2), atol=0.002)
    for bad in ({"std": (1, 0, 1)}, {"mean": (0, np.nan, 0)}, {"mean": (0, 0)}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            slidegate.Transform(24, **bad)


def test_an_mpp_scales_x_and_y_apart(slide, made):
    # Halving x weighs four columns 1, 3, 3, 1, and the rows are at the target already.
    source = made.patches([(99, 60)], (42, 20))[0].astype(float)
    right = (source[:, :-3:2] + 3 * source[:, 1:-2:2] + 3 * source[:, 2:-1:2] + source[:, 3::2]) / 8
    assert_allclose(slide.read_patches([(100, 60)], 20, mpp=0.5)[0], right, atol=0.51)
    assert_array_equal(slide.read_patches([(40, 8)], 20, mpp=(1, 2)), made.patches([(10, 2)], 20, level=1))
    plain = slidegate.Transform(20, mean=[0] * 3, std=[1] * 3)
    tensor = slide.read_patches([(100, 60)], 10, mpp=1, transform=plain, turns=[5])
    assert_allclose(tensor[0].transpose(1, 2, 0) * 255.0, turned(right, 5), atol=0.2)


@pytest.mark.parametrize(("width", "height"), [(403, 400), (400, 403)])
def test_white_does_not_bleed_in_from_a_level_that_was_rounded_down(tmp_path, width, height):
    pixels = np.full((height, width, 3), 60, np.uint8)
    slide = slidegate.open(made_slides.write(tmp_path / "a.tiff", pixels, mpp=(1, 1)).path)
    assert [side for side in range(1, 140) if (slide.get_thumbnail(side) != 60).any()] == []
    for mpp in (5, 8):
        assert (slide.read_patches([(width - 4 * mpp, height - 4 * mpp)], 4, mpp=mpp) == 60).all()
        assert (slide.read_patches([(width - 3, height - 3)], 1, mpp=5) == 60).all()
        beyond = slide.read_patches([(width - 4 * mpp, height - 4 * mpp)], 6, mpp=mpp)[0]
        assert (beyond[:3, :3] == 60).all() and (beyond[5] == 255).all() and (beyond[:, 5] == 255).all()


def test_a_read_of_more_source_pixels_than_one_pass_takes(tmp_path):
    made = made_slides.write(tmp_path / "a.tiff", made_slides.stained(0, 640, 512), levels=1, mpp=(1, 1))
    slide, corners = slidegate.open(made.path), [(-n * 300, -n * 100) for n in range(5)]
    found = slide.read_patches(corners, 40, mpp=100)
    assert_array_equal(found, [slide.read_patches([corner], 40, mpp=100)[0] for corner in corners])
    assert len({patch.tobytes() for patch in found}) == 5


def test_a_slide_without_a_scale_needs_one(tmp_path):
    made = made_slides.write(tmp_path / "a.tiff", made_slides.stained(0, 128, 128), mpp=None)
    with pytest.raises(ValueError, match="does not state its MPP"):
        slidegate.open(made.path).read_patches([(0, 0)], 8, mpp=0.5)
    slide = slidegate.open(made.path, slide_mpp=0.5)
    assert slide.mpp == (0.5, 0.5)
    assert_array_equal(slide.read_patches([(3, 4)], 8, mpp=0.5), made.patches([(3, 4)], 8))


def test_the_grid_keeps_tissue_and_leaves_glass(tmp_path):
    pixels = np.full((512, 660, 3), 243, np.uint8)
    pixels[128:256, 64:192] = made_slides.stained(0, 128, 128)
    pixels[384:, :128] = 0
    slide = slidegate.open(made_slides.write(tmp_path / "a.tiff", pixels).path)
    assert slide.tissue_grid(64, min_tissue=0.5).tolist() == [[64, 128], [128, 128], [64, 192], [128, 192]]
    assert slide.tissue_grid(32, level=1, min_tissue=0.5).tolist() == [[0, 128], [128, 128]]
    assert slide.tissue_grid(64, mpp=0.5, min_tissue=0.5).tolist() == [
        [0, 128],
        [128, 128],
        [0, 192],
        [128, 192],
    ]
    assert len(slide.tissue_grid(64, min_tissue=0)) == 10 * 8
    assert slide.tissue_grid(1000).shape == (0, 2)


def test_a_thumbnail_is_the_slide_shrunk(slide, made):
    assert_array_equal(slide.get_thumbnail((160, 160)), made.levels[1])
    assert slide.get_thumbnail((320, 999)).shape == (256, 320, 3)


def test_a_grid_is_refused_where_it_would_be_wrong(slide, damaged):
    with pytest.raises(slidegate.SlideError, match=r"finding tissue.*column 1, row 0"):
        slidegate.open(damaged.path).tissue_grid(64)
    with pytest.raises(ValueError, match=r"0.tiff: .*enlarged 5.0 times.*max_enlargement"):
        slide.tissue_grid(256, mpp=0.1)
    assert len(slide.tissue_grid(256, mpp=0.1, max_enlargement=5)) == 6 * 10


def test_a_bad_tile_is_named_and_spoils_no_other(damaged):
    slide = slidegate.open(damaged.path)
    with pytest.raises(slidegate.SlideError, match=r"1 of 2 .* at \(60, 0\).*damaged.tiff.*column 1, row 0"):
        slide.read_patches([(0, 0), (60, 0)], 32)
    assert_array_equal(slide.read_patches([(0, 0)], 32), damaged.patches([(0, 0)], 32))


def test_what_cannot_be_opened_says_why(tmp_path, made):
    with pytest.raises(FileNotFoundError):
        slidegate.open(tmp_path / "absent.svs")
    (tmp_path / "text.svs").write_text("not a slide")
    with pytest.raises(slidegate.SlideError, match=r"text\.svs.*neither a TIFF nor a DICOM"):
        slidegate.open(tmp_path / "text.svs")
    with pytest.raises(ValueError, match="no route `fast`; choose from"):
        slidegate.open(made.path, route="fast")


def test_closing_closes_the_file(tmp_path):
    path = made_slides.write(tmp_path / "é\udcff.tiff", made_slides.stained(0, 64, 64), levels=1).path
    before = len(os.listdir("/proc/self/fd"))
    with slidegate.open(path) as slide:
        assert len(os.listdir("/proc/self/fd")) == before + 1
    assert len(os.listdir("/proc/self/fd")) == before
    with pytest.raises(ValueError, match="is closed"):
        slide.read_patches([(0, 0)], 8)


def test_threads_get_their_own_pixels(slide, made):
    with ThreadPoolExecutor(4) as pool:
        for seed, found in enumerate(
            pool.map(lambda seed: slide.read_patches(scatter(9, seed), 40), range(16))
        ):
            assert_array_equal(found, made.patches(scatter(9, seed), 40))


def test_a_read_releases_the_gil(slide):
    """Python sees the array half written, which it could not if the read held the GIL."""
    out, half_written = np.zeros((400, 256, 256, 3), np.uint8), False
    read = threading.Thread(target=slide.read_patches, args=(scatter(400), 256), kwargs={"out": out})
    read.start()
    while read.is_alive() and not half_written:
        # One call, during which this thread holds the GIL.
        probes = out[:, 0, 0, 0].tobytes()
        half_written = 0 < probes.count(0) < len(probes)
    read.join()
    assert half_written


def test_nearest_invents_no_class_in_a_mask(tmp_path):
    classes = np.random.default_rng(1).choice([0, 100, 200], (256, 320, 1)).astype(np.uint8).repeat(3, -1)
    made_slides.write(tmp_path / "mask.tif", classes, levels=1, mpp=(0.25, 0.25))
    mask = slidegate.open(tmp_path / "mask.tif")
    assert len(np.unique(mask.read_patches([(7, 9)], 40, mpp=0.75))) > 3
    nearest = mask.read_patches([(7, 9)], 40, mpp=0.75, interpolation="nearest")
    assert_array_equal(nearest[0], classes[10:130:3, 8:128:3])
    with pytest.raises(ValueError, match="interpolation"):
        mask.read_patches([(0, 0)], 8, interpolation="cubic")
    for choice in ("series", "focal_plane"):
        with pytest.raises(ValueError, match="1 does not exist"):
            slidegate.open(tmp_path / "mask.tif", **{choice: 1})
