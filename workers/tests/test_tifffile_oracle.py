"""The TIFF oracle against source pixels, one trait at a time."""

import base64

import imagecodecs
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from slides import crops, noise, write_aperio

TILED = {"tile": (32, 48), "metadata": None}
WHOLE = [(0, 0, 0, 100, 70)]
# A colour and its full-range BT.601 form.
RGB, YCBCR = (200, 100, 50), (124, 86, 182)


@pytest.fixture
def oracle(worker):
    return worker("tifffile")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "slide.tif"


def whole(oracle, path):
    assert "error" not in (answer := oracle.open(path)), answer
    return oracle.read(WHOLE).reshape(70, 100, 3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "lzw", "predictor": True, "byteorder": ">"},
        {"compression": "zlib", "bigtiff": True},
        {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
        {"compression": "zlib", "planarconfig": "separate"},
    ],
)
def test_lossless_layouts(oracle, path, options):
    source = noise(100, 70)
    stored = np.moveaxis(source, -1, 0) if "planarconfig" in options else source
    tifffile.imwrite(path, stored, photometric="rgb", **TILED, **options)
    assert_array_equal(whole(oracle, path), source)


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_grey(oracle, path, photometric):
    grey = noise(100, 70, 1)
    tifffile.imwrite(path, grey[..., 0], photometric=photometric, **TILED)
    assert_array_equal(
        whole(oracle, path), (grey if photometric == "minisblack" else 255 - grey).repeat(3, -1)
    )


@pytest.mark.parametrize(
    ("kind", "expected"),
    [("unassalpha", (214, 208, 204)), ("assocalpha", (254, 224, 204)), ("unspecified", (50, 20, 0))],
)
def test_alpha_goes_over_white(oracle, path, kind, expected):
    source = np.full((70, 100, 4), (50, 20, 0, 51), np.uint8)
    tifffile.imwrite(path, source, photometric="rgb", extrasamples=[kind], **TILED)
    assert (whole(oracle, path) == expected).all()


@pytest.mark.parametrize(
    ("colour", "options"),
    [
        (YCBCR, {"photometric": "ycbcr"}),
        (RGB, {"photometric": "rgb", "compression": "jpeg", "compressionargs": {"level": 100}}),
    ],
)
def test_ycbcr_is_converted_once(oracle, path, colour, options):
    tifffile.imwrite(path, np.full((96, 144, 3), colour, np.uint8), subsampling=(1, 1), **TILED, **options)
    assert_allclose(whole(oracle, path), np.full((70, 100, 3), RGB), atol=1)


@pytest.mark.parametrize(
    ("description", "mct", "colour"), [("Aperio", False, YCBCR), ("Aperio", True, RGB), ("other", False, RGB)]
)
def test_33003_is_ycbcr_only_from_aperio_and_without_a_transform(oracle, path, description, mct, colour):
    tile = np.full((32, 48, 3), colour, np.uint8)
    stream = imagecodecs.jpeg2k_encode(tile, codecformat="j2k", reversible=True, mct=mct)
    options = {"shape": (70, 100, 3), "dtype": np.uint8, "photometric": "rgb", "description": description}
    tifffile.imwrite(path, iter([stream] * 9), compression=33003, **options, **TILED)
    assert_allclose(whole(oracle, path), np.full((70, 100, 3), RGB), atol=1)


def test_absent_tiles_and_the_outside_are_white(oracle, path):
    tile = noise(48, 32)
    tiles = iter([tile, None])
    tifffile.imwrite(path, tiles, shape=(32, 96, 3), dtype=np.uint8, compression="zlib", **TILED)
    expected = np.full((40, 110, 3), 255)
    expected[3:35, 5:53] = tile
    oracle.open(path)
    assert_array_equal(oracle.read([(0, -5, -3, 110, 40)]), expected.ravel())
    assert (oracle.read([(0, 500, 0, 4, 4)]) == 255).all()


@pytest.mark.parametrize("ome", [False, True])
def test_levels_and_unequal_mpp(oracle, path, ome):
    levels = [noise(100, 70), noise(50, 35), noise(25, 17)]
    with tifffile.TiffWriter(path, ome=ome) as tiff:
        if ome:
            sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
            tiff.write(levels[0], tile=(32, 48), subifds=2, metadata=sizes)
        else:
            tiff.write(levels[0], resolution=(40_000, 20_000), resolutionunit="centimeter", **TILED)
        for level in levels[1:]:
            tiff.write(level, subfiletype=1, **TILED)
    answer = oracle.open(path)
    assert answer["levels"] == [[100, 70], [50, 35], [25, 17]]
    assert answer["mpp"] == pytest.approx([0.25, 0.5])
    regions = [(2, 3, 1, 20, 16), (1, 1, 2, 49, 33), (0, 40, 30, 60, 40)]
    assert_array_equal(oracle.read(regions), crops(levels, regions))


def test_philips_levels_lose_their_padding(oracle, path):
    def spacing(factor):
        return f'<Attribute Name="DICOM_PIXEL_SPACING">"{0.0005 * factor}" "{0.00025 * factor}"</Attribute>'

    def scan(kind, content):
        kind = f'<Attribute Name="PIM_DP_IMAGE_TYPE">{kind}</Attribute>'
        return f'<DataObject ObjectType="DPScannedImage">{kind}{content}</DataObject>'

    label = base64.b64encode(imagecodecs.jpeg_encode(np.full((8, 16, 3), RGB, np.uint8), 100)).decode()
    sizes = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(n)}</DataObject>' for n in (1, 2)
    )
    scans = scan("WSI", spacing(1) + sizes)
    scans += scan("LABELIMAGE", f'<Attribute Name="PIM_DP_IMAGE_DATA">{label}</Attribute>')
    levels = [noise(144, 96), noise(96, 64)]
    with tifffile.TiffWriter(path) as tiff:
        xml = f'<DataObject ObjectType="DPUfsImport">{scans}</DataObject>'
        tiff.write(levels[0], software="Philips DP v1.0", description=xml, **TILED)
        tiff.write(levels[1], subfiletype=1, **TILED)
    answer = oracle.open(path)
    assert (answer["levels"], answer["associated"]) == ([[144, 96], [72, 48]], ["label"])
    assert answer["mpp"] == pytest.approx([0.25, 0.5])
    levels[1][:, 72:] = levels[1][48:] = 255
    assert_array_equal(oracle.read([(1, 0, 0, 96, 64)]), levels[1].ravel())
    assert_allclose(oracle.associated("label"), np.full((8, 16, 3), RGB), atol=1)


def test_sixteen_bits_are_refused(oracle, path):
    tifffile.imwrite(path, noise(100, 70).astype(np.uint16), photometric="rgb", **TILED)
    assert oracle.open(path) == {
        "error": "the samples are 16-bit uint16, not 8-bit unsigned",
        "unavailable": True,
    }


def test_a_file_cut_short_names_the_tile(oracle, path):
    write_aperio(path)
    oracle.open(path)
    path.write_bytes(path.read_bytes()[:2000])
    assert "tile 0 at byte" in oracle.ask_read([(0, 0, 0, 8, 8)])["error"]
