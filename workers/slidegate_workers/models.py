"""Serves the model workloads, or says what they lack before anything slow is imported."""

import contextlib
import importlib
import os
import sys
from importlib.util import find_spec
from multiprocessing import forkserver, resource_tracker
from typing import TYPE_CHECKING

from .protocol import Message, Open, Unavailable, answer_requests, parse_open

if TYPE_CHECKING:
    from .model_worker import ModelWorker

QUEUES = "CUDA_DEVICE_MAX_CONNECTIONS"


def require_torch() -> None:
    if find_spec("torch") is None:
        raise Unavailable("PyTorch is not installed: run `pip install torch timm`, or set SLIDEGATE_PYTHON")


def require_package() -> None:
    """The package must have the same reading code as the harness."""
    code = os.environ["SLIDEGATE_TRIAL_CODE"]
    advice = "run `pip install .` in the checkout that this slidegate was built from"
    try:
        built = importlib.import_module("slidegate._native").CODE
    except ImportError as error:
        raise Unavailable(f"the slidegate package cannot be imported ({error}): {advice}") from error
    if built != code:
        raise Unavailable(
            f"the slidegate package has reading code {built}, and the trial has {code}: {advice}"
        )


def start_forkserver(preload: list[str]) -> None:
    """Starts the process that the DataLoader's workers are forked from."""
    # The harness kills our process group. The tracker must outlive that, to remove the workers' semaphores.
    group = os.getpgid(0)
    with contextlib.suppress(PermissionError):
        os.setpgid(0, os.getpgid(os.getppid()))
    sys.warnoptions.append("ignore")
    resource_tracker.ensure_running()
    sys.warnoptions.pop()
    with contextlib.suppress(PermissionError):
        os.setpgid(0, group)
    forkserver.set_forkserver_preload([f"{__package__}.{name}" for name in preload])
    # The DataLoader's workers decode on the CPU. Should one make a CUDA context, each queue would hold
    # page-locked memory.
    queues = os.environ.pop(QUEUES, None)
    forkserver.ensure_running()
    if queues:
        os.environ[QUEUES] = queues


def start(request: Message) -> "ModelWorker":
    """cuCIM chooses its plugin as it is imported, so its CPU path needs workers not forked from here."""
    start_forkserver(["cucim_first", "patch_pool"] if "cucim-cpu" in request["peers"] else ["patch_pool"])
    if "cucim-gpu" in request["peers"]:
        os.environ["ENABLE_CUSLIDE2"] = "1"
        # If it is missing, its own cells say so.
        with contextlib.suppress(ImportError):
            importlib.import_module(".cucim_first", __package__)
    try:
        from .model_worker import ModelWorker
    except (ImportError, OSError) as error:
        raise Unavailable(f"PyTorch cannot be imported: {error}") from error
    return ModelWorker(request)


def serve() -> None:
    worker: ModelWorker | None = None
    slide = Open("")

    def respond(message: Message) -> Message:
        nonlocal worker, slide
        if message["op"] == "open":
            require_torch()
            require_package()
            # Each contender opens the slide for itself, in its first round.
            slide = parse_open(message)
            return {"levels": [], "associated": [], "output": "device"}
        worker = worker or start(message)
        try:
            return worker.prepare(slide, message) if message["op"] == "prepare" else worker.feed(message)
        except Exception as error:
            worker.exit_if_broken(error)
            raise

    answer_requests(respond)
