"""The messages to and from the harness: one JSON object a line, each way."""

import ctypes
import errno
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

Message = dict[str, Any]

PR_SET_PDEATHSIG = 1

SYSTEM_ERRNOS = {
    errno.EIO,
    errno.ESTALE,
    errno.ENOMEM,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOSPC,
    errno.ETIMEDOUT,
}


class Unavailable(Exception):
    """The reader cannot do this at all, as opposed to having failed at it."""


class SystemFailure(RuntimeError):
    """The machine failed a child process, which says nothing of the reader."""


class Region(NamedTuple):
    """A rectangle in the level's own pixels."""

    level: int
    x: int
    y: int
    width: int
    height: int

    @property
    def corner(self) -> tuple[int, int]:
        return self.x, self.y

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def nbytes(self) -> int:
        return self.width * self.height * 3


@dataclass(frozen=True)
class Open:
    """An `open` request."""

    slide: str
    threads: int = 1
    tile_cache_bytes: int = 0


@dataclass(frozen=True)
class Read:
    """A `read` request for the `decode` or `viewer` workload."""

    workload: str
    batch: int
    setting: str | None
    pixels: str
    regions: list[Region]
    # Read after `regions`, on the clock, and not handed over. Only a worker that `takes_unchecked` gets any.
    unchecked: list[Region]


class Worker(Protocol):
    """Answers the three requests. `read` and `associated` come only after an `open` that succeeded."""

    def open(self, request: Open) -> Message: ...

    def read(self, request: Read) -> Message: ...

    def associated(self, name: str, pixels: str) -> Message: ...


def parse_regions(message: Message, name: str = "regions") -> list[Region]:
    return [Region(*(region[key] for key in Region._fields)) for region in message.get(name, [])]


def parse_read(message: Message) -> Read:
    workload = message.get("workload", "decode")
    if workload not in ("decode", "viewer"):
        raise Unavailable(f"this reader has no `{workload}` workload")
    return Read(
        workload,
        batch=max(1, message.get("batch", 1)),
        setting=message.get("setting"),
        pixels=message["pixels"],
        regions=parse_regions(message),
        unchecked=parse_regions(message, "unchecked"),
    )


def write_pixels(path: str, pixels: memoryview) -> None:
    """Writes from the start of an existing file, without truncating it."""
    with open(path, "r+b") as file:
        file.write(pixels)


def failure(error: Exception) -> Message:
    """The answer that reports `error`."""
    if isinstance(error, Unavailable):
        return {"error": str(error), "unavailable": True}
    traceback.print_exception(error)
    relayed = type(error) in (RuntimeError, SystemFailure)
    # PyTorch follows a CUDA error with lines of advice on debugging, which the traceback has kept.
    cause = str(error).strip().partition("\n")[0]
    answer: Message = {"error": str(error) if relayed else f"{type(error).__name__}: {cause}"}
    if isinstance(error, MemoryError | SystemFailure) or getattr(error, "errno", None) in SYSTEM_ERRNOS:
        answer["class"] = "system"
    return answer


def checked(answer: Message) -> Message:
    """Undoes `failure`, for an answer that came from a child process."""
    if answer.get("class") == "system":
        raise SystemFailure(answer["error"])
    if "error" in answer:
        raise (Unavailable if answer.get("unavailable") else RuntimeError)(answer["error"])
    return answer


def die_with_parent() -> None:
    """Keeps a child from outliving a worker that the harness kills."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))


def answer_requests(respond: Callable[[Message], Message]) -> None:
    """Answers requests until standard input ends, then exits."""
    # Libraries print to descriptor 1, from C too, so the answers move to a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        try:
            answer = respond(json.loads(line))
        except Exception as error:
            answer = failure(error)
        print(json.dumps(answer), file=answers, flush=True)
    # Nothing is left to save, and the readers' exit handlers are slow and wait for their threads.
    sys.stderr.flush()
    os._exit(0)


def parse_open(message: Message) -> Open:
    return Open(message["slide"], max(1, message.get("threads", 1)), message.get("tile_cache_bytes", 0))


def serve(start: Callable[[], Worker]) -> None:
    """Serves a reader. The first `open` calls `start`."""
    worker: Worker | None = None
    is_open = False

    def respond(message: Message) -> Message:
        nonlocal worker, is_open
        if message["op"] == "open":
            is_open = False
            worker = worker or start()
            answer = worker.open(parse_open(message))
            is_open = True
            return answer
        if message["op"] not in ("read", "associated"):
            raise Unavailable(f"unknown request `{message['op']}`")
        if worker is None or not is_open:
            raise RuntimeError("no slide is open")
        if message["op"] == "read":
            return worker.read(parse_read(message))
        return worker.associated(message["name"], message["pixels"])

    answer_requests(respond)
