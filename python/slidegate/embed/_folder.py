"""The output folder. Any number of processes may write to it and be killed at any moment, with no locks."""

import contextlib
import csv
import hashlib
import io
import json
import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import BinaryIO

from ._settings import Outcome


def _key(path: Path) -> str:
    return hashlib.sha256(os.fsencode(f"{path.parent.name}/{path.name}")).hexdigest()[:16]


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except FileNotFoundError:
        return False


class Folder:
    """Each rank records its slides' outcomes, a file for each, and the table is made from all the records."""

    def __init__(self, root: str) -> None:
        self.root = Path(root).resolve()
        self.table = self.root / "slides.csv"
        self._previews = self.root / "previews"
        self._records, self._partial = self.root / ".outcomes", self.root / ".partial"

    def create(self) -> None:
        for folder in (self._previews, self._records, self._partial):
            folder.mkdir(parents=True, exist_ok=True)

    def features(self, name: str) -> Path:
        return self.root / f"{name}.h5"

    def preview(self, name: str) -> Path:
        return self._previews / f"{name}.jpg"

    def _record(self, name: str) -> Path:
        return self._records / f"{name}.json"

    def any_features(self) -> Path | None:
        return next((path for path in self.root.glob("*.h5") if not path.name.startswith(".")), None)

    def write(self, path: Path, fill: Callable[[BinaryIO], object]) -> None:
        """The file appears whole, and on the disk, or not at all."""
        partial = self._partial / f"{_key(path)}.{uuid.uuid4().hex}"
        try:
            with open(partial, "x+b") as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        except OSError as error:
            # Another process has written the same file, and has swept ours away.
            if not (isinstance(error, FileNotFoundError) and path.exists()):
                raise OSError(f"cannot write {path}: {error.strerror or error}") from error
        finally:
            partial.unlink(missing_ok=True)

    def _keep(self, path: Path, content: Callable[[], bytes]) -> None:
        """Another process may put an older state in its place, so whoever writes last looks again."""
        while not _holds(path, wanted := content()):
            self.write(path, lambda file: file.write(wanted))

    def record(self, outcome: Outcome) -> None:
        self._keep(self._record(outcome.name), json.dumps(asdict(outcome)).encode)

    def update_table(self, pending: Iterable[Outcome]) -> None:
        """`pending` has a row for each slide of the job, which stands until a rank records its outcome."""
        unrecorded = {row.name: row for row in pending}

        def table() -> bytes:
            rows, files = dict(unrecorded), set(os.listdir(self.root))
            for record in self._records.glob("*.json"):
                # A record that another process replaces just now may be gone for a moment on a network mount.
                with contextlib.suppress(FileNotFoundError):
                    row = Outcome(**json.loads(record.read_bytes()))
                    if row.status != "done" or self.features(row.name).name in files:
                        rows[row.name] = row
            writer = csv.writer(text := io.StringIO(), lineterminator="\n")
            writer.writerow(field.name for field in fields(Outcome))
            writer.writerows(astuple(rows[name]) for name in sorted(rows))
            return text.getvalue().encode(errors="backslashreplace")

        self._keep(self.table, table)

    def sweep(self, names: Iterable[str]) -> None:
        """Deletes what killed processes left of the table and of these slides' files."""
        places = (self.features, self.preview, self._record)
        keys = {_key(self.table), *(_key(place(name)) for name in names for place in places)}
        for partial in self._partial.iterdir():
            if partial.stem in keys:
                partial.unlink(missing_ok=True)
