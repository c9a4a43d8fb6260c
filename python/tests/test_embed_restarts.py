"""`slidegate.embed`, killed and started again on any number of ranks, gives the files of an unbroken run."""

import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import time

import pytest

from slidegate.embed import main
from test_embed import MODELS, statuses, write

SLIDES = 12


def files(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def arguments(slides, out):
    options = f"--model={MODELS}:slow --patch-size=64 --batch-size=5 --device=cpu"
    return [str(slides), f"--out={out}", *options.rsplit(" ", 3)]


def rank_main(command, rank, ranks):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks))
    sys.exit(main(command))


@pytest.fixture(scope="module")
def start():
    """Starts the ranks of a job, by forking a process that has imported PyTorch already."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "slidegate.embed._job"])

    def start(command, ranks):
        processes = [context.Process(target=rank_main, args=(command, rank, ranks)) for rank in range(ranks)]
        for process in processes:
            process.start()
        return processes

    return start


def finish(processes):
    for process in processes:
        process.join(120)
    return max(process.exitcode for process in processes)


@pytest.fixture(scope="module")
def unbroken(start, tmp_path_factory):
    """The slides, of which one is damaged, and the files of a run over them."""
    slides, out = tmp_path_factory.mktemp("slides"), tmp_path_factory.mktemp("unbroken")
    for index in range(SLIDES):
        write(slides / f"{index:02}.tiff", index, spoilt=[(5, 4)] if index == 1 else [])
    assert finish(start(arguments(slides, out), 1)) == 1
    assert list(statuses(out).values()) == ["done", "failed"] + ["done"] * (SLIDES - 2)
    return slides, files(out)


@pytest.mark.parametrize("ranks", [[1], [2], [2, 1, 1, 2, 3]], ids=["one", "two", "changing"])
def test_ten_kills_change_nothing(start, unbroken, tmp_path, ranks):
    (slides, expected), counts, chance = (
        unbroken,
        itertools.cycle(ranks),
        random.Random(len(ranks) + ranks[0]),
    )
    interrupted = 0
    for _ in range(10):
        previews = tmp_path / "previews"
        began = time.time_ns()
        processes = start(arguments(slides, tmp_path), next(counts))
        # The moment is counted from the job's first file, however long it has taken to start.
        while any(process.is_alive() for process in processes):
            if any(path.stat().st_mtime_ns >= began for path in previews.glob("*.jpg")):
                break
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.15))
        for process in processes:
            process.kill()
        interrupted += finish(processes) < 0
        whole = {name: content for name, content in files(tmp_path).items() if name.endswith((".h5", ".jpg"))}
        assert whole.items() <= expected.items()
    assert interrupted
    assert finish(start(arguments(slides, tmp_path), next(counts))) == 1
    assert files(tmp_path) == expected


def test_under_torchrun_a_bad_slide_stops_no_other_rank(unbroken, tmp_path):
    slides, expected = unbroken
    # The rank that has the damaged slide has nothing else left to do.
    for name in (f"{index:02}.h5" for index in range(3, SLIDES, 2)):
        (tmp_path / name).write_bytes(expected[name])
    run = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    run += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "slidegate.embed"]
    done = subprocess.run([*run, *arguments(slides, tmp_path)], capture_output=True, text=True, timeout=180)
    assert done.returncode == 1 and "rank 0: 6 done, 0 empty, 0 failed" in done.stderr, done.stderr
    features = lambda found: {name: content for name, content in found.items() if "previews" not in name}  # noqa: E731
    assert features(files(tmp_path)) == features(expected)
