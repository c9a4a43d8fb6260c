"""Holds the rate of `slidegate.embed` against its model's ceiling: the rate on a batch that is in place.

    taskset -c 0-3 python python/benchmarks/embed_rate.py SLIDES

The clock runs from the first slide's opening to the last file's writing. The model has timm's preprocessing
and random weights, which take as long as trained ones.
"""

import argparse
import os
import tempfile
import time

import timm
import torch

from slidegate.embed import _cohort, _job, _libraries, _model, _ranks
from slidegate.embed._settings import Settings


def ceiling(module: torch.nn.Module, inputs: torch.Tensor, seconds: float) -> float:
    """The batches are queued ten at a time, so the GPU hardly waits."""
    started, patches = time.perf_counter(), 0
    with torch.inference_mode():
        while time.perf_counter() - started < seconds:
            torch.stack([module(inputs) for _ in range(10)]).cpu()
            patches += 10 * len(inputs)
    return patches / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slides", nargs="+")
    parser.add_argument("--model", default="vit_large_patch16_224", help="a timm name")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument(
        "--seconds", type=float, default=3, help="for the ceiling, before the job and after it"
    )
    arguments = parser.parse_args()

    slides, device = _cohort.find(arguments.slides, None, None), _libraries.choose_device(None, 0)
    settings = Settings(
        256, 20.0, None, 0.05, 0, 0.15, False, False, "fp16" if device.type == "cuda" else "fp32"
    )
    with device:
        module = timm.create_model(arguments.model, num_classes=0)
    model = _model.Model(arguments.model, _libraries.from_timm(module, 256), settings, device)
    shape = timm.data.resolve_model_data_config(module)["input_size"]
    inputs = torch.randn(arguments.batch_size, *shape).to(next(module.parameters()))

    ceiling(module, inputs, arguments.seconds / 10)
    before = ceiling(module, inputs, arguments.seconds)
    with tempfile.TemporaryDirectory() as out:
        started, used = time.perf_counter(), time.process_time()
        outcomes = _job.run(slides, model, settings, out, _ranks.from_environment(None), arguments.batch_size)
        seconds, used = time.perf_counter() - started, time.process_time() - used
    after = ceiling(module, inputs, arguments.seconds)

    patches = sum(outcome.patches for outcome in outcomes)
    rate = patches / seconds
    done = sum(outcome.status == "done" for outcome in outcomes)
    print(f"{arguments.model} on {device} and {len(os.sched_getaffinity(0))} cores; {model.preprocessing}")
    print(f"ceiling: {before:,.0f} patches a second before the job, and {after:,.0f} after it")
    print(f"embed: {patches:,} patches of {done} of {len(slides)} slides, {seconds:.1f} s, {used:.1f} CPU s")
    print(f"{rate:,.0f} patches a second, which is {rate / max(before, after):.1%} of the higher ceiling")


if __name__ == "__main__":
    main()
