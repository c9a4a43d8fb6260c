"""A table of patches: one row for each, with its slide, its corner and any other columns."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _checks, _columns
from ._csv import CsvFile, folded


def is_table(value: object) -> bool:
    """Whether a loader's first argument is something other than a list of slides."""
    if _checks.is_path(value):
        return os.fsdecode(value).lower().endswith((".csv", ".tsv"))
    if isinstance(value, Mapping):
        return not {"slide", "x", "y"}.isdisjoint(map(folded, value))
    return isinstance(value, PatchTable) or _column_names(value) is not None


def _column_names(source: Any) -> list[Any] | None:
    if isinstance(source, Mapping):
        return list(source)
    # Arrow's tables, and the frames of pandas and Polars.
    names = getattr(source, "column_names", getattr(source, "columns", None))
    return None if names is None else list(names)


def numbers(
    values: NDArray[Any], describe: Callable[[int], str], decimals: str = "."
) -> NDArray[np.float64 | np.int64]:
    """The values as numbers, with NaN for those that are missing. `describe` names one for an error."""
    if values.dtype.kind in "biuf":
        return values
    found, codes = _columns.distinct(values)
    try:
        texts = ["" if _columns.is_missing(value) else str(value).strip() for value in found]
        return _columns.parse_numbers(texts, decimals)[codes]
    except _columns.BadValue as bad:
        row = int(np.argmax(codes == bad.index))
        raise ValueError(f"{describe(row)}, {found[bad.index]!r}, {bad}") from None


class PatchTable:
    """Patches for a `Loader`, from a DataFrame, a dict of columns or the path of a CSV file.

    `slide`, `x` and `y` name the columns that hold each patch's slide and its corner in level-0 pixels. A
    slide's path is `folder`, its name in the table, and `suffix`. `encoding` and `decimal` are for a file.
    `table[name]` is a column as an array, and so `table[name][batch.rows]` has the values for a batch.
    """

    def __init__(
        self,
        source: Any,
        *,
        slide: str = "slide",
        x: str = "x",
        y: str = "y",
        folder: _checks.PathLike = "",
        suffix: str = "",
        encoding: str = "utf-8-sig",
        decimal: Literal[".", ","] | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
        self._file = None
        self._decimals: str = decimal or "."
        if _checks.is_path(source):
            self._file = CsvFile(_checks.path(source), (slide, x, y), encoding, decimal)
            self._columns, self._decimals = self._file.read(as_text=slide), self._file.decimals
        elif (names := _column_names(source)) is not None:
            self._columns = {name: _columns.column(source[name]) for name in names}
        else:
            raise TypeError(
                f"a table is a DataFrame, a dict of columns or a CSV file, not {type(source).__name__}"
            )
        lengths = {name: len(values) if values.ndim else 1 for name, values in self._columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the table's columns must be of one length, not {lengths}")
        self._corner = (x, y)
        self._paths, self._slides = self._find_slides(slide, os.fsdecode(folder), suffix)
        self._corners()

    def _find_slides(self, name: str, folder: str, suffix: str) -> tuple[tuple[str, ...], NDArray[np.int32]]:
        found, codes = _columns.distinct(self[name])
        if not found:
            raise ValueError(f"{self._file.path if self._file else 'the table'} has no rows")
        paths = []
        for code, value in enumerate(found):
            if _columns.is_missing(value):
                raise ValueError(f"{self._describe(name, int(np.argmax(codes == code)))} is missing")
            text = os.fsdecode(value) if _checks.is_path(value) else str(value)
            paths.append(_checks.path(os.path.join(folder, text + suffix)))
        # Two spellings can give one path.
        numbering = _columns.Distinct()
        slides = numbering.encode(paths)[codes]
        return tuple(numbering.values), slides

    def _describe(self, name: str, row: int) -> str:
        place = self._file.describe_row(row) if self._file else f"row {row} of the table"
        return f"the {name} in {place}"

    def _numbers(self, name: str) -> NDArray[Any]:
        """A column that must have a number in every row."""
        values = numbers(self[name], lambda row: self._describe(name, row), self._decimals)
        if (missing := np.isnan(values)).any():
            raise ValueError(f"{self._describe(name, int(np.argmax(missing)))} is missing")
        return values

    def _corners(self) -> NDArray[np.int64]:
        axes = []
        for name in self._corner:
            values = self._numbers(name)
            if not (sound := _checks.is_coordinate(values)).all():
                row = int(np.argmin(sound))
                raise ValueError(
                    f"{self._describe(name, row)}, {values[row]}, is not a whole number of level-0 pixels"
                )
            axes.append(values.astype(np.int64))
        return np.stack(axes, axis=1)

    def _rows_by_slide(self) -> list[NDArray[np.intp]]:
        ends = np.cumsum(np.bincount(self._slides))
        return np.split(np.argsort(self._slides, kind="stable"), ends[:-1])

    @property
    def paths(self) -> tuple[str, ...]:
        """The distinct slides. A loader's `paths` are in this order."""
        return self._paths

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self._columns)

    def __len__(self) -> int:
        return len(self._slides)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self._columns:
            return self._columns[name]
        alike = [known for known in self._columns if folded(known) == folded(name)]
        if len(alike) != 1:
            raise ValueError(f"the table has no column {name!r}; its columns are {list(self._columns)}")
        return self._columns[alike[0]]

    def __repr__(self) -> str:
        return f"<PatchTable of {len(self)} patches on {len(self._paths)} slides, with {list(self._columns)}>"
