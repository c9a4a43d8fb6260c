"""Serves the cohort workloads. The harness's protocol/cohort.rs is the other side of these messages.

Nothing slow is imported before it is needed: timing the loader alone takes no PyTorch.
"""

from typing import TYPE_CHECKING

from .models import require_package, require_torch, start_forkserver
from .protocol import Message, Unavailable, answer_requests

if TYPE_CHECKING:
    from .cohort_model import Models
    from .cohort_rounds import Consumer, Contender


class CohortWorker:
    """Every contender reads in this one process, and is idle while another is timed."""

    _consumer: "Consumer"

    def __init__(self) -> None:
        self._models: Models | None = None
        self._contenders: dict[int, Contender] = {}

    def begin(self, request: Message) -> Message:
        """Closes the last unit's readers, and readies what takes the batches in this one."""
        require_package()
        from .cohort_loader import NoModel

        while self._contenders:
            self._contenders.popitem()[1].close()
        if request["model"] is None:
            self._consumer = NoModel(request["device"])
            return {"libraries": []}
        models = self._load_models()
        self._consumer = models.consumer(request)
        return {"libraries": models.libraries()}

    def _load_models(self) -> "Models":
        if self._models is None:
            require_torch()
            start_forkserver(["patch_pool"])
            try:
                from .cohort_model import Models
            except (ImportError, OSError) as error:
                raise Unavailable(f"PyTorch cannot be imported: {error}") from error
            self._models = Models()
        return self._models

    def load(self, request: Message) -> Message:
        """One timed round of one contender, after a warm-up if it is the first."""
        from .cohort_archive import BadData

        try:
            if request["id"] not in self._contenders:
                self._contenders[request["id"]] = self._contender(request)
            return self._contenders[request["id"]].timed_round(request["seed"], request["pixels"])
        except BadData as bad:
            return {"patches": 0, "wall_s": 0, "cpu_s": 0, "sample": [], "skipped": bad.patches}

    def _contender(self, request: Message) -> "Contender":
        from .cohort_archive import SampleContender
        from .cohort_loader import LoaderReader
        from .cohort_rounds import Contender, GroupReader, Workload
        from .storage import Location
        from .storage_loader import StorageContender

        workload = Workload(**request["workload"])
        if "location" in request:
            return StorageContender(workload, Location(**request["location"]), self._consumer)
        if request["reader"] == "loader" and workload.surveys:
            return SampleContender(workload, self._consumer)

        def reader(paths: list[str]) -> GroupReader:
            if request["reader"] == "loader":
                return LoaderReader(workload, paths, self._consumer)
            return self._load_models().reader(request["reader"], workload, paths)

        return Contender(workload, reader)


def serve() -> None:
    worker = CohortWorker()
    answer_requests(
        lambda message: worker.begin(message) if message["op"] == "begin" else worker.load(message)
    )
