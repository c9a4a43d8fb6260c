"""Reads a table from a CSV file, as programs and spreadsheets save it."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._columns import BadValue, Distinct, objects, parse_numbers

_DELIMITERS = ",;\t|"
# A title, a note or empty lines may come before the header.
_LINES_SEARCHED = 100
_LONGEST_HEADER = 100_000
_ROWS_AT_ONCE = 512
# As a number, such an identifier would lose its zeros or its last digits.
_is_identifier = re.compile(r"0\d+|\d{19,}").fullmatch


def folded(name: object) -> str:
    """A column's name, as it is compared when there is no exact match."""
    return str(name).strip().casefold()


def _is_blank(row: list[str]) -> bool:
    return not "".join(row).strip()


class CsvFile:
    """A file whose header is the first line that has all the `wanted` names."""

    def __init__(self, path: str, wanted: Sequence[str], encoding: str, decimal: str | None) -> None:
        self.path, self._encoding = path, encoding
        with self._lines() as lines:
            first_lines = list(itertools.islice(lines, _LINES_SEARCHED))
            self._header_line, self._delimiter, self._names = self._find_header(first_lines, wanted)
        # The marks that a number may have before its fraction.
        self.decimals = decimal or ("." if self._delimiter == "," else ".,")

    @contextlib.contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        try:
            with open(self.path, encoding=self._encoding, newline="") as file:
                yield file
        except UnicodeError as error:
            raise ValueError(
                f"{self.path} is not text in {self._encoding}: save it as CSV in UTF-8, or give its encoding"
            ) from error

    def _find_header(self, lines: list[str], wanted: Sequence[str]) -> tuple[int, str, list[str]]:
        for (number, line), delimiter in itertools.product(enumerate(lines, 1), _DELIMITERS):
            names = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True), [])
            if set(map(folded, wanted)) <= set(map(folded, names)):
                return number, delimiter, [name.strip() for name in names]
        start = next((line.strip()[:200] for line in lines if line.strip()), "")
        raise ValueError(
            f"{self.path} has no header with the columns {', '.join(map(repr, wanted))}, and starts with "
            f"{start!r}; give other names as PatchTable(path, slide=, x=, y=)"
        )

    @contextlib.contextmanager
    def _rows(self) -> Iterator[Any]:
        with self._lines() as lines:
            body = itertools.islice(lines, self._header_line, None)
            # Unless it is strict, a quotation mark that is never closed swallows the rows after it.
            yield csv.reader(body, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def describe_row(self, row: int | None) -> str:
        """Names the line on which a row starts, or without `row`, the first row that cannot be read."""
        lines_before = rows_before = 0
        with self._rows() as rows, contextlib.suppress(csv.Error):
            for cells in rows:
                if not _is_blank(cells):
                    if rows_before == row:
                        break
                    rows_before += 1
                lines_before = rows.line_num
        return f"line {self._header_line + lines_before + 1} of {self.path}"

    def _chunks(self) -> Iterator[list[list[str]]]:
        with self._rows() as rows:
            filled = itertools.filterfalse(_is_blank, rows)
            try:
                while chunk := list(itertools.islice(filled, _ROWS_AT_ONCE)):
                    yield chunk
            except csv.Error as error:
                raise ValueError(f"{self.describe_row(None)} has a stray quotation mark: {error}") from None

    def _fit(self, row: list[str], number: int) -> list[str]:
        """The row with one cell for each name."""
        width = len(self._names)
        if not _is_blank(row[width:]):
            raise ValueError(f"{self.describe_row(number)} has {len(row)} cells, but the header has {width}")
        return row[:width] + [""] * (width - len(row))

    def read(self, as_text: str) -> dict[str, NDArray[Any]]:
        """Every column that has a name: as numbers if all its cells are, but for the column `as_text`."""
        numberings = [Distinct() for _ in self._names]
        codes: list[list[NDArray[np.int32]]] = [[np.empty(0, np.int32)] for _ in self._names]
        count = 0
        for chunk in self._chunks():
            if set(map(len, chunk)) != {len(self._names)}:
                chunk = [self._fit(row, number) for number, row in enumerate(chunk, count)]
            for numbering, parts, cells in zip(numberings, codes, zip(*chunk, strict=True), strict=True):
                parts.append(numbering.encode(cells))
            count += len(chunk)

        columns = {}
        for name, numbering, parts in zip(self._names, numberings, codes, strict=True):
            if name in columns:
                raise ValueError(f"{self.path} has two columns named {name!r}")
            if name:
                texts = [text.strip() for text in numbering.values]
                values = objects(texts) if folded(name) == folded(as_text) else self._typed(texts)
                columns[name] = values[np.concatenate(parts)]
        return columns

    def _typed(self, texts: list[str]) -> NDArray[Any]:
        if not any(map(_is_identifier, texts)):
            with contextlib.suppress(BadValue):
                return parse_numbers(texts, self.decimals)
        return objects(texts)
