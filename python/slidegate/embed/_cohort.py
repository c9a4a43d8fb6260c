"""Finds the slides that the command was given, and names their files."""

import csv
import io
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .. import _checks, _native
from .._readers import Settings
from ._settings import Refusal

_LISTS = (".txt", ".csv", ".tsv")
# The second is TRIDENT's, and the third is that of the command's own table.
_PATH_COLUMNS = ("path", "wsi", "slide")
_MASKS = (".geojson", ".json", ".png", ".jpg", ".jpeg", ".tif", ".tiff")


@dataclass(frozen=True)
class Entry:
    """One slide of the cohort."""

    path: str
    name: str = ""
    mpp: float | None = None
    mask: str | None = None

    @property
    def shown(self) -> str:
        """The path, or the address without its secrets."""
        return _native.without_secrets(self.path)


def _slides_under(entry: Entry) -> list[Entry]:
    reader = Settings.check(None, None, None, 0, None, None, None).reader()
    return [replace(entry, path=path) for path in reader.find_slides(entry.path)]


def _resolve(path: str, listing: Path) -> str:
    """A relative path starts at the list's folder, unless it exists only from the working folder."""
    if _native.is_address(path):
        return path
    beside = listing.parent / os.path.expanduser(path)
    return os.path.abspath(path if os.path.exists(path) and not beside.exists() else beside)


def _rows(listing: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row that is not blank, with its line's number. A .txt list is a table of paths with no header."""
    text = listing.read_text("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise Refusal(f"{listing} is not UTF-8 text: save it as that")
    if listing.suffix.lower() == ".txt":
        lines = enumerate(map(str.strip, text.split("\n")), 1)
        yield from ((number, {"path": line}) for number, line in lines if line and not line.startswith("#"))
        return
    table = csv.reader(io.StringIO(text), delimiter=max(",;\t", key=text.partition("\n")[0].count))
    header = [column.strip().lower() for column in next(table, [])]
    paths = next((column for column in _PATH_COLUMNS if column in header), None)
    if paths is None:
        raise Refusal(f"{listing}: its first line must name the columns, and one of them must be `path`")
    for cells in table:
        row = dict(zip(header, map(str.strip, cells), strict=False))
        if any(cell.strip() for cell in cells[len(header) :]):
            raise Refusal(f"{listing}, line {table.line_num}: it has more cells than the first line")
        if any(row.values()):
            yield table.line_num, row | {"path": row.get(paths, "")}


def _entry(row: dict[str, str], listing: Path) -> Entry:
    name, mask, scale = row.get("name", ""), row.get("mask"), row.get("mpp")
    if not row["path"]:
        raise ValueError("it has no path")
    if "/" in name or name.startswith("."):
        raise ValueError(f"the name {name!r} must not hold a slash or start with a dot")
    if mask and _native.is_address(mask):
        raise ValueError("a mask must be a local file, and not an address")
    mpp = float(scale.replace(",", ".")) if scale else None
    if mpp is not None and not 0 < mpp < math.inf:
        raise ValueError(f"the mpp must be a positive number, not {scale}")
    return Entry(_resolve(row["path"], listing), name, mpp, _resolve(mask, listing) if mask else None)


def _listed(listing: Path) -> Iterator[Entry]:
    """A listed slide that is missing is one bad slide, and so is kept."""
    for line, row in _rows(listing):
        try:
            entry = _entry(row, listing)
        except ValueError as error:
            raise Refusal(f"{listing}, line {line}: {error}") from None
        is_folder = os.path.isdir(entry.path) or entry.path.endswith("/")
        yield from (is_folder and _slides_under(entry)) or [entry]


def _name(entry: Entry, depth: int = 0, with_extension: bool = False) -> str:
    """A slide's file name, with `depth` of its folders in front."""
    *folders, name = Path(entry.shown).parts[1:]
    stem, extension = os.path.splitext(name)
    # DICOM's files and folders are often named by identifiers that differ only after the last dot.
    if not (with_extension or extension[1:].isdecimal() or os.path.isdir(entry.path)):
        name = stem
    return "__".join([*folders[max(len(folders) - depth, 0) :], name])


def _told_apart(namesakes: list[Entry]) -> list[Entry]:
    """Puts as many folders in front of their names as it takes, and keeps their extensions if need be."""
    deepest = max(len(Path(entry.shown).parts) for entry in namesakes)
    for with_extension in (False, True):
        for depth in range(deepest):
            names = [_name(entry, depth, with_extension) for entry in namesakes]
            if len(set(names)) == len(names):
                return [replace(entry, name=name) for entry, name in zip(namesakes, names, strict=True)]
    return [replace(entry, name=_name(entry)) for entry in namesakes]


def _named(entries: list[Entry]) -> list[Entry]:
    named, by_name = [entry for entry in entries if entry.name], defaultdict(list)
    for entry in entries:
        if not entry.name:
            by_name[_name(entry)].append(entry)
    for namesakes in by_name.values():
        named += _told_apart(namesakes)
    name, count = Counter(entry.name for entry in named).most_common(1)[0]
    if count > 1:
        first, second, *_ = (entry.shown for entry in named if entry.name == name)
        raise Refusal(
            f"{first} and {second} would both be {name}.h5: give them a `name` each, in a .csv list"
        )
    return sorted(named, key=lambda entry: entry.name)


def _with_masks(entries: list[Entry], folder: str) -> list[Entry]:
    """A slide that has no mask there is given the path of a missing one, and so fails when its turn comes."""
    folder = os.path.abspath(folder)
    files = set(os.listdir(folder))

    def mask(entry: Entry) -> str:
        # QuPath names an export after the whole of the slide's file name.
        names = [stem + kind for kind in _MASKS for stem in (entry.name, Path(entry.shown).name)]
        paths = (os.path.join(folder, name) for name in names if name in files)
        return next((path for path in paths if path != entry.path), os.path.join(folder, names[0]))

    return [replace(entry, mask=entry.mask or mask(entry)) for entry in entries]


def find(given: Sequence[str], slide_mpp: float | None, masks: str | None) -> list[Entry]:
    """The slides in order of name, which is the same for every rank."""
    entries: list[Entry] = []
    for path in map(_checks.path, given):
        is_address = _native.is_address(path)
        if not is_address and path.lower().endswith(_LISTS):
            found = list(_listed(Path(path)))
        else:
            found = _slides_under(Entry(path if is_address else os.path.abspath(path)))
        if not found:
            raise Refusal(f"there is no slide in {_native.without_secrets(path)}")
        entries += found
    entries = _named([replace(entry, mpp=entry.mpp or slide_mpp) for entry in dict.fromkeys(entries)])
    return entries if masks is None else _with_masks(entries, masks)
