"""Which of the slides are this process's, under torchrun, srun and Slurm arrays."""

import os
import re
from dataclasses import dataclass
from datetime import timedelta

from ._settings import Refusal


@dataclass(frozen=True)
class Rank:
    """The process takes every `count`th slide, from `index`."""

    index: int
    count: int
    local: int
    """Its number among the processes of its machine."""
    threads: int
    """Its share of the cores."""


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, str(default))
    if not text.isdecimal():
        raise Refusal(f"{variable} must be a whole number, not {text!r}")
    return int(text)


def _shard(given: str | None) -> tuple[int, int]:
    if given is not None:
        found = re.fullmatch(r"([0-9]+)/([0-9]+)", given)
        if not found or int(found[1]) >= int(found[2]):
            raise Refusal(f"--shard must be I/N, with I from 0 to N - 1, not {given!r}")
        return int(found[1]), int(found[2])
    first, count = _number("SLURM_ARRAY_TASK_MIN", 0), _number("SLURM_ARRAY_TASK_COUNT", 1)
    step = max(_number("SLURM_ARRAY_TASK_STEP", 1), 1)
    task, last = _number("SLURM_ARRAY_TASK_ID", first), first + (count - 1) * step
    if _number("SLURM_ARRAY_TASK_MAX", last) != last or not first <= task <= last:
        raise Refusal("the Slurm array's tasks are not evenly spaced: give each its part with --shard I/N")
    return (task - first) // step, count


def from_environment(shard: str | None) -> Rank:
    """Each task of an array, or each shard, divides its part among its ranks."""
    part, parts = _shard(shard)
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        rank, ranks, local = _number("RANK", 0), _number("WORLD_SIZE", 1), _number("LOCAL_RANK", 0)
    # Only srun sets this. The script of sbatch is one process, however many tasks it has asked for.
    elif "SLURM_STEP_NUM_TASKS" in os.environ:
        rank, ranks = _number("SLURM_PROCID", 0), _number("SLURM_STEP_NUM_TASKS", 1)
        local = _number("SLURM_LOCALID", 0)
    else:
        rank, ranks, local = 0, 1, 0
    if rank >= ranks:
        raise Refusal(f"the environment makes this process rank {rank}, and there are only {ranks}")
    threads = max(len(os.sched_getaffinity(0)) // max(_number("LOCAL_WORLD_SIZE", 1), 1), 1)
    return Rank(part + parts * rank, parts * ranks, local, threads)


def wait_for_others() -> None:
    """torchrun ends every rank as soon as one exits with a failure, so one bad slide would stop them all."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    import torch.distributed

    patience = timedelta(days=14)
    store, rank, ranks = next(torch.distributed.rendezvous("env://", timeout=patience))
    prefix = f"slidegate.embed/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
    store.set(f"{prefix}/{rank}", "done")
    store.wait([f"{prefix}/{other}" for other in range(ranks)], patience)
