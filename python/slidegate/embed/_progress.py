"""What a job prints. It is whole lines, which suit a log and several ranks as well as a terminal."""

import contextlib
import sys
import threading
import time
from collections import Counter
from datetime import timedelta

from ._ranks import Rank
from ._settings import Outcome

_SECONDS_BETWEEN_LINES = 10


def tell(message: str) -> None:
    """A slide's name cannot drive the terminal, and a log that cannot be written does not stop the job."""
    line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)
    with contextlib.suppress(OSError):
        sys.stderr.write(line + "\n")
        sys.stderr.flush()


class Progress:
    """Any thread may report to it."""

    def __init__(self, rank: Rank, slides: int, done_before: int) -> None:
        self._prefix = f"rank {rank.index}: " if rank.count > 1 else ""
        self._slides, self._settled, self._patches = slides, 0, 0
        self._started = self._last_line = time.monotonic()
        self._lock = threading.Lock()
        self._tell(f"slides to do: {slides:,}; done before: {done_before:,}")

    def _tell(self, message: str) -> None:
        self._last_line = time.monotonic()
        tell(self._prefix + message)

    def _rate(self) -> str:
        return f"{self._patches / (time.monotonic() - self._started):,.0f} patches a second"

    def batch(self, name: str, patches: int, done: int, total: int) -> None:
        """`patches` more have been embedded, which makes `done` of the slide's `total`."""
        with self._lock:
            self._patches += patches
            if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
                self._tell(f"{name}: {done:,} of {total:,} patches; {self._rate()}")

    def slide(self, outcome: Outcome) -> None:
        with self._lock:
            self._settled += 1
            said = f"{outcome.status}: {outcome.note}"
            if outcome.status == "done":
                each = (time.monotonic() - self._started) / self._settled
                left = timedelta(seconds=round(each * (self._slides - self._settled)))
                said = f"{outcome.patches:,} patches; {self._rate()}, {left} left"
                said += f"; warning: {outcome.note}" if outcome.note else ""
            self._tell(f"[{self._settled}/{self._slides}] {outcome.name}: {said}")

    def end(self, outcomes: list[Outcome], table: str) -> None:
        counts = Counter(outcome.status for outcome in outcomes)
        self._tell(
            f"{counts['done']:,} done, {counts['empty']:,} empty, {counts['failed']:,} failed; see {table}"
        )
