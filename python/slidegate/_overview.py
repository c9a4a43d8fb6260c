"""Small pictures of whole slides, read a block at a time, and the tissue that they show."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._form import Form

Pair = tuple[float, float]

# A block takes about this many pixels a side from its level, however few levels the slide has.
_BLOCK = 4096
# Tissue is looked for at this many points along each side of a patch.
_POINTS = 4


def _read(
    slide: _native.Slide, corners: NDArray[np.int64], size: tuple[int, int], step: Pair
) -> tuple[NDArray[np.uint8], list[tuple[int, str]]]:
    """Pictures in which a pixel spans `step` pixels of level 0, and the ones that failed."""
    form = Form(size, mpp=step, slide_mpp=1.0)
    pixels = np.empty(form.shape(len(corners)), np.uint8)
    return pixels, slide.read_to_host(form.native, corners.tobytes(), bytes(len(corners)), pixels.ctypes.data)


def _blocks(
    cells: tuple[int, int], cell: Pair, points: int, downsamples: Sequence[float]
) -> Iterator[tuple[slice, slice]]:
    """Cuts a grid of `cells`, each of `cell` level-0 pixels and `points` samples a side, into blocks."""
    level = max((downsample for downsample in downsamples if downsample <= min(cell) / points), default=1.0)
    side = max(1, min(int(_BLOCK * level / max(cell)), _BLOCK // points))
    for row, column in product(range(0, cells[1], side), range(0, cells[0], side)):
        yield slice(row, min(row + side, cells[1])), slice(column, min(column + side, cells[0]))


def _corners(rows: slice, columns: slice, cell: Pair) -> NDArray[np.int64]:
    """Each cell's (x, y), by row and column."""
    along = [
        np.rint(np.arange(part.start, part.stop) * side)
        for part, side in zip((columns, rows), cell, strict=True)
    ]
    return np.stack(np.meshgrid(*along), axis=-1).astype(np.int64)


def thumbnail(
    slide: _native.Slide, dimensions: tuple[int, int], downsamples: Sequence[float], bounds: tuple[int, int]
) -> NDArray[np.uint8]:
    shrink = max(dimensions[0] / bounds[0], dimensions[1] / bounds[1], 1.0)
    width, height = (max(1, round(side / shrink)) for side in dimensions)
    step = (dimensions[0] / width, dimensions[1] / height)
    picture = np.empty((height, width, 3), np.uint8)
    for rows, columns in _blocks((width, height), step, 1, downsamples):
        corner = np.rint([[columns.start * step[0], rows.start * step[1]]]).astype(np.int64)
        pixels, failures = _read(slide, corner, (columns.stop - columns.start, rows.stop - rows.start), step)
        if failures:
            raise _native.SlideError(failures[0][1])
        picture[rows, columns] = pixels[0]
    return picture


def _is_tissue(rgb: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Stained or dark, but not the black of an area that was not scanned."""
    red, green, blue = np.moveaxis(rgb, -1, 0)
    darkest, brightest = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    found: NDArray[np.bool_] = (brightest > 24) & (
        (brightest - darkest >= 16) & (darkest < 225) | (brightest < 200)
    )
    return found


def _cover(slide: _native.Slide, corners: NDArray[np.int64], cell: Pair) -> NDArray[np.float64]:
    """The share of each cell of a block that is tissue."""
    rows, columns = corners.shape[:2]
    step = (cell[0] / _POINTS, cell[1] / _POINTS)
    pixels, failures = _read(slide, corners[0, :1], (columns * _POINTS, rows * _POINTS), step)
    if failures:
        # A cell that cannot be seen is kept, so that a read reports the damage and it never passes for glass.
        pixels, failures = _read(slide, corners.reshape(-1, 2), (_POINTS, _POINTS), step)
        cover = _is_tissue(pixels).mean(axis=(1, 2))
        cover[[index for index, _ in failures]] = 1.0
    else:
        cover = _is_tissue(pixels).reshape(rows, _POINTS, columns, _POINTS).mean(axis=(1, 3))
    return np.reshape(cover, (rows, columns))


def tissue_grid(
    slide: _native.Slide, cells: tuple[float, float], cell: Pair, downsamples: Sequence[float], least: float
) -> NDArray[np.int64]:
    """The corners, row by row, of the whole cells in which tissue has at least the share `least`."""
    columns, rows = (math.floor(count + 1e-9) for count in cells)
    corners = _corners(slice(0, rows), slice(0, columns), cell)
    kept = np.ones((rows, columns), bool)
    if least > 0:
        for block in _blocks((columns, rows), cell, _POINTS, downsamples):
            kept[block] = _cover(slide, corners[block], cell) >= least
    return corners[kept]
