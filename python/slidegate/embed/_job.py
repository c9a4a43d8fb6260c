"""Takes a rank's slides through the model.

Other threads find the tissue of the next slides and start to read them, and one writes the files, so the
model does not wait between slides. No batch mixes slides, so a slide's features do not depend on which slide
came before it.
"""

import itertools
import time
import warnings
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import slidegate

from . import _features
from ._cohort import Entry
from ._folder import Folder
from ._model import Features, Model
from ._progress import Progress
from ._ranks import Rank
from ._settings import Outcome, Settings

_SLIDES_AHEAD = 3
_PREPARING_THREADS = 2
_BATCHES_ON_THE_GPU = 3
_FILES_WAITING = 2
_SECONDS_BETWEEN_TABLES = 60
_PROBE_KEPT = 1024
# These say that one slide cannot be done, for its file, its mask or its scale. Every run tries it again.
_SLIDE_ERRORS = (OSError, ValueError)


@dataclass
class _Started:
    """A slide whose patches are being read."""

    outcome: Outcome
    grid: _features.Grid
    loader: slidegate.Loader
    batches: Iterator[slidegate.Batch]
    features: NDArray[np.float32]
    filled: int = 0


def _outcome(entry: Entry, status: Literal["empty", "failed", "pending"], note: object = "") -> Outcome:
    return Outcome(entry.name, entry.shown, status, note=str(note))


class _Job:
    def __init__(
        self,
        slides: list[Entry],
        model: Model,
        settings: Settings,
        out: str,
        rank: Rank,
        batch_size: int,
        policy: str | None,
    ) -> None:
        self.policy = policy
        self.model, self.settings, self.rank, self.batch_size = model, settings, rank, batch_size
        recorded = {**asdict(settings), "weights": model.weights, "preprocessing": model.preprocessing}
        self.method = _features.Method(model.name, recorded, model.probe[:_PROBE_KEPT])
        self.folder = Folder(out)
        self.own = slides[rank.index :: rank.count]
        self.pending = [_outcome(entry, "pending") for entry in slides]
        self.outcomes: list[Outcome] = []
        self.table_written = 0.0

    def resume(self) -> list[Entry]:
        """Records the slides that have a file already, and gives the others."""
        _features.check_method(self.folder.any_features(), self.method)
        self.folder.create()
        left = []
        for entry in self.own:
            if (path := self.folder.features(entry.name)).exists():
                self.outcomes.append(_features.outcome_of(path, entry, self.method))
                self.folder.record(self.outcomes[-1])
            else:
                left.append(entry)
        self.update_table()
        return left

    def update_table(self) -> None:
        self.folder.update_table(self.pending)
        self.table_written = time.monotonic()

    def find_patches(self, entry: Entry) -> tuple[_features.Grid, NDArray[np.uint8], tuple[str, ...]]:
        """A slide's grid, its preview and its warnings."""
        settings, source = self.settings, _features.source_of(entry)
        with slidegate.open(
            entry.path,
            slide_mpp=entry.mpp,
            threads=self.rank.threads,
            match_openslide=settings.match_openslide,
        ) as slide:
            attributes = _features.attributes(slide, entry.name, settings)
            size, mask = settings.patch_size, entry.mask or slide.tissue_mask()
            coordinates = slide.tissue_grid(
                size,
                min_tissue=settings.min_tissue,
                overlap=settings.overlap,
                edges=settings.edges,
                # With a mask, 0 would keep only the patches that touch it.
                mask=mask if entry.mask or settings.min_tissue else None,
                **settings.scale,
            )
            preview = slide.tissue_preview(size, mask=mask, coordinates=coordinates, **settings.scale)
            return _features.Grid(coordinates, attributes, source), preview, slide.warnings

    def start(self, entry: Entry) -> _Started | Outcome:
        try:
            grid, preview, oddities = self.find_patches(entry)
        except _SLIDE_ERRORS as error:
            return _outcome(entry, "failed", error)
        picture = Image.fromarray(preview)
        self.folder.write(
            self.folder.preview(entry.name), lambda file: picture.save(file, "JPEG", quality=90)
        )
        count = len(grid.coordinates)
        if not count:
            return _outcome(entry, "empty", "; ".join(["no patch holds tissue", *oddities]))
        try:
            loader = slidegate.Loader(
                [entry.path],
                self.settings.patch_size,
                batch_size=self.batch_size,
                coordinates=[grid.coordinates],
                slide_mpp=[entry.mpp],
                match_openslide=self.settings.match_openslide,
                transform=self.model.transform,
                device=self.model.device if self.model.transform else None,
                policy=self.policy,
                threads=self.rank.threads,
                rank=0,
                world_size=1,
                **self.settings.scale,
            )
            batches = iter(loader)
            first = next(batches)
        except _SLIDE_ERRORS as error:
            return _outcome(entry, "failed", error)
        outcome = Outcome(entry.name, entry.shown, "done", count, "; ".join(oddities))
        features = np.empty((count, len(self.model.probe)), np.float32)
        return _Started(outcome, grid, loader, itertools.chain([first], batches), features)

    def started(self, slides: list[Entry]) -> Generator[_Started | Outcome, None, None]:
        """The slides in order, each started while those before it are embedded."""
        waiting, ahead = iter(slides), deque[Future[_Started | Outcome]]()
        pool = ThreadPoolExecutor(_PREPARING_THREADS)
        try:
            while True:
                room = _SLIDES_AHEAD + 1 - len(ahead)
                ahead.extend(pool.submit(self.start, entry) for entry in itertools.islice(waiting, room))
                if not ahead:
                    return
                yield ahead.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def settle(self, slide: _Started | Outcome, progress: Progress) -> None:
        """Writes a slide's file if it has all its features, and records its outcome."""
        outcome = slide if isinstance(slide, Outcome) else self.save(slide)
        self.folder.record(outcome)
        self.outcomes.append(outcome)
        progress.slide(outcome)
        if time.monotonic() - self.table_written >= _SECONDS_BETWEEN_TABLES:
            self.update_table()

    def save(self, slide: _Started) -> Outcome:
        slide.loader.close()
        if slide.outcome.status != "done":
            return slide.outcome
        if not np.isfinite(slide.features).all():
            note = f"the model gave features that are not finite, in {self.settings.precision}"
            return replace(slide.outcome, status="failed", patches=0, note=note)
        # A job with other settings may have been started beside this one.
        _features.check_method(self.folder.any_features(), self.method)
        self.folder.write(
            self.folder.features(slide.outcome.name),
            lambda file: _features.write(file, self.method, slide.grid, slide.features, slide.outcome),
        )
        return slide.outcome

    def steps(self, slides: Iterator[_Started | Outcome]) -> Iterator[tuple[Any, Features | None]]:
        """Queues the model's work. Gives each slide with each batch's features, and then once with None."""
        for slide in slides:
            while isinstance(slide, _Started):
                try:
                    batch = next(slide.batches)
                except StopIteration:
                    break
                except _SLIDE_ERRORS as error:
                    slide.outcome = replace(slide.outcome, status="failed", patches=0, note=str(error))
                    break
                yield slide, self.model.embed(batch.pixels)
            yield slide, None

    def embed(self, slides: list[Entry], progress: Progress) -> None:
        with ExitStack() as stack:
            writer = stack.enter_context(ThreadPoolExecutor(1))
            steps = self.steps(stack.enter_context(closing(self.started(slides))))
            queued, writes = deque(itertools.islice(steps, _BATCHES_ON_THE_GPU - 1)), deque[Future[None]]()
            while queued:
                queued.extend(itertools.islice(steps, 1))
                slide, features = queued.popleft()
                if features is None:
                    writes.append(writer.submit(self.settle, slide, progress))
                else:
                    rows = features.wait()
                    slide.features[slide.filled : slide.filled + len(rows)] = rows
                    slide.filled += len(rows)
                    progress.batch(slide.outcome.name, len(rows), slide.filled, len(slide.features))
                while writes and (writes[0].done() or len(writes) > _FILES_WAITING or not queued):
                    writes.popleft().result()


def run(
    slides: list[Entry],
    model: Model,
    settings: Settings,
    out: str,
    rank: Rank,
    batch_size: int,
    policy: str | None = None,
) -> list[Outcome]:
    """Does the rank's slides that have no file yet, and gives the outcomes of all its slides."""
    job = _Job(slides, model, settings, out, rank, batch_size, policy)
    left = job.resume()
    conflicts = [outcome for outcome in job.outcomes if outcome.status == "failed"]
    progress = Progress(rank, len(left) + len(conflicts), len(job.outcomes) - len(conflicts))
    for outcome in conflicts:
        progress.slide(outcome)
    with warnings.catch_warnings():
        # They go into the outcomes.
        warnings.simplefilter("ignore", slidegate.SlideWarning)
        job.embed(left, progress)
    job.update_table()
    job.folder.sweep(entry.name for entry in job.own)
    progress.end(job.outcomes, str(job.folder.table))
    return job.outcomes
