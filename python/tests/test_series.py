"""A folder that holds several DICOM series."""

import shutil

import pytest
from numpy.testing import assert_array_equal

import slidegate

NAMES = ["dicom-jpeg-ls", "dicom-rle", "dicom-pyramid"]


@pytest.fixture(params=["mixed", "nested"])
def folder(request, tmp_path, fixture):
    for name in NAMES:
        for file in fixture(name).iterdir():
            to = tmp_path / (f"{name}-{file.name}" if request.param == "mixed" else f"{name}/a/{file.name}")
            to.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, to)
    return tmp_path


def test_the_loader_takes_each_series_as_a_slide(folder, fixture):
    loader = slidegate.Loader([folder], 64, batch_size=7, min_tissue=0)
    names = [next(name for name in NAMES if name in str(path)) for path in loader.paths]
    assert sorted(names) == sorted(NAMES)
    slides, counts = [slidegate.open(fixture(name)) for name in names], [0] * 3
    for batch in loader:
        for pixels, slide, corner in zip(batch.pixels, batch.slides, batch.coordinates, strict=True):
            assert_array_equal(pixels, slides[slide].read_patches([corner], 64)[0])
            counts[slide] += 1
    assert counts == [len(slide.tissue_grid(64, min_tissue=0)) for slide in slides]


def test_opening_it_as_one_slide_lists_them(folder):
    with pytest.raises(ValueError) as refusal:
        slidegate.open(folder)
    assert all(name in str(refusal.value) for name in NAMES)
