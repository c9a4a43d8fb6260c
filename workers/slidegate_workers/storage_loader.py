"""Times the package's loader on slides that a mirror serves, and counts what the mirror served meanwhile."""

import numpy as np

from .cohort_loader import LoaderReader, survey
from .cohort_rounds import Consumer, Contender, TimedTurn, Workload
from .protocol import Message
from .storage import Location


class StorageReader(LoaderReader):
    """`traffic` holds the counts of its latest turn."""

    def __init__(self, workload: Workload, location: Location, consumer: Consumer) -> None:
        location.set_environment()
        super().__init__(workload, workload.paths, consumer, location.addresses)
        self._location = location
        self.traffic: Message = {}

    def _patches_by_slide(self, first: int, batches: int) -> list[float]:
        """Which slides the epoch's batches from `first` on come from. Shuffled, they come evenly from all."""
        workload = self._workload
        if workload.shuffled:
            return [batches * workload.batch / len(workload.paths)] * len(workload.paths)
        grids = [survey(path, workload.patch, workload.mpp)[0] for path in workload.paths]
        ends = np.cumsum([len(grid) for grid in grids])
        patches = np.arange(first * workload.batch, (first + batches) * workload.batch) % ends[-1]
        counts: list[float] = np.bincount(ends.searchsorted(patches, "right"), minlength=len(ends)).tolist()
        return counts

    def turn(self, batches: int, keep: int) -> TimedTurn:
        self._location.set_environment()
        self._make_room(batches)
        first = len(self._loader) - self._left + self._wait_until_idle()
        self._location.evict()
        before = self._location.served()
        turn = super().turn(batches, keep)
        self.traffic = {
            "served": self._location.served(before),
            "patches_by_slide": self._patches_by_slide(first, turn.batches),
        }
        return turn


class StorageContender(Contender):
    def __init__(self, workload: Workload, location: Location, consumer: Consumer) -> None:
        self._reader = StorageReader(workload, location, consumer)
        super().__init__(workload, lambda _paths: self._reader)
        # The further away the storage, the longer the loader takes to find how far to read ahead.
        if location.latency_ms:
            self._round(workload.seconds, np.random.default_rng(workload.seed))

    def timed_round(self, seed: int, pixel_file: str) -> Message:
        answer = super().timed_round(seed, pixel_file)
        return answer | self._reader.traffic
