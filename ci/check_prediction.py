#!/usr/bin/env python3
"""Holds the time that `slidegate trial cohort --slide` predicts for embedding an archive against a real run.

It writes an archive of three kinds of slide into FOLDER/archive, unless that exists, and the report into
FOLDER/report. The real run is the report's line of Python with the same model, from a cold page cache.
It needs a GPU, PyTorch, timm and the slidegate package, and exits 1 if a target is missed.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KINDS = {"svs-jpeg-420": "svs", "svs-33003": "svs", "tiff-jpeg": "tif"}
FULL_SIZE = (100_000, 80_000)
MOST_TRIAL_SECONDS = 600
MOST_ERROR = 0.25


def write_archive(command: str, archive: Path, slides: int, full_size: int) -> None:
    sizes = random.Random(1)
    jobs = []
    for index in range(slides):
        fixture, suffix = list(KINDS.items())[index % len(KINDS)]
        width, height = FULL_SIZE if index < full_size else (sizes.randrange(3000, 7000) for _ in range(2))
        out = archive / f"batch-{index % 10}" / f"{index:04}.{suffix}"
        jobs.append(
            [command, "setup", "slide", fixture, f"--out={out}", f"--width={width}", f"--height={height}"]
        )
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda job: subprocess.run(job, check=True, stdout=subprocess.DEVNULL), jobs))


def embed(paths: list[Path], name: str, mpp: float, policy: Path) -> tuple[int, float, float]:
    """Gives the patches, the seconds in all, and those of them that went into finding tissue."""
    import timm
    import torch

    import slidegate

    torch.backends.cudnn.benchmark = True
    model = (
        timm.create_model(name, num_classes=0)
        .to("cuda", torch.float16, memory_format=torch.channels_last)
        .eval()
    )

    def features_of(pixels: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode():
            return model(pixels.contiguous(memory_format=torch.channels_last))

    # The prediction leaves out starting PyTorch and the model, which takes as long for any archive.
    features_of(torch.zeros(128, 3, 224, 224, dtype=torch.float16, device="cuda"))
    torch.backends.cudnn.benchmark = False
    for path in paths:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    began, transform = time.perf_counter(), slidegate.Transform(224)
    loader = slidegate.Loader(
        paths,
        256,
        mpp=mpp,
        batch_size=128,
        transform=transform,
        device="cuda",
        policy=policy,
        on_error="skip",
    )
    finding = time.perf_counter() - began
    features = torch.cat([features_of(torch.from_dlpack(batch.pixels)) for batch in loader]).cpu()
    return len(features), time.perf_counter() - began, finding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="it needs about 20 GB")
    parser.add_argument("--command", default="slidegate", help="the slidegate program")
    parser.add_argument("--slides", type=int, default=1000)
    parser.add_argument(
        "--full-size", type=int, default=3, help="how many of them are 100,000 by 80,000 pixels"
    )
    parser.add_argument("--write-only", action="store_true", help="stop once the archive is written")
    arguments = parser.parse_args()
    archive, report = arguments.folder / "archive", arguments.folder / "report"
    if not archive.exists():
        began = time.perf_counter()
        write_archive(arguments.command, archive, arguments.slides, arguments.full_size)
        print(f"Writing the archive took {time.perf_counter() - began:.0f} s.", flush=True)
    if arguments.write_only:
        return

    began = time.perf_counter()
    subprocess.run([arguments.command, "trial", "cohort", "--slide", archive, "--out", report], check=True)
    trial_seconds = time.perf_counter() - began
    results = json.loads((report / "results.json").read_text())
    estimates = [kind["estimates"][0] for kind in results["recommendations"]]
    predicted = 3600 * sum(estimate["recommended"]["hours"] for estimate in estimates)
    finding = (
        sum(kind["tissue_cpu_s"] for kind in results["archive"]["kinds"]) / estimates[0]["point"]["threads"]
    )
    print(f"\nThe trial took {trial_seconds:.0f} s.")
    patches = sum(estimate["patches"] for estimate in estimates)
    print(
        f"Predicted: {patches:,} patches in {predicted:.1f} s, of which {finding:.1f} s find tissue.",
        flush=True,
    )

    paths, model = sorted(archive.glob("*/*")), estimates[0]["point"]["model"]
    patches, seconds, finding = embed(paths, model, results["archive"]["mpp"], report / "policy.json")
    print(f"Real:      {patches:,} patches in {seconds:.1f} s, of which {finding:.1f} s find tissue.")
    print(f"The prediction is off by {predicted / seconds - 1:+.0%}.")
    sys.exit(trial_seconds > MOST_TRIAL_SECONDS or abs(predicted / seconds - 1) > MOST_ERROR)


if __name__ == "__main__":
    main()
