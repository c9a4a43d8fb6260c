"""Compares the features of `slidegate.embed` with those of OpenSlide, Pillow and timm's own preprocessing.

    python python/benchmarks/embed_match.py SLIDE... --mpp=0.75

Each slide is embedded by default and with --match-openslide. Other options go to both runs. It exits with 1
if a matched patch has a cosine under 0.999.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import openslide
import timm
import torch
from numpy.typing import NDArray

from slidegate import embed

SIDE, LEAST_COSINE = 256, 0.999


def cosines(path: Path, name: str, model: torch.nn.Module, options: list[str]) -> NDArray[np.float32]:
    """One for each patch of tissue. OpenSlide reads it as CLAM would, from what the file of features says."""
    with tempfile.TemporaryDirectory() as out:
        if embed.main([str(path), f"--model={name}", f"--out={out}", "--precision=fp32", *options]):
            sys.exit(f"{path} could not be embedded")
        written = next(Path(out).glob("*.h5"), None)
        if written is None:
            return np.zeros(0, np.float32)
        with h5py.File(written) as file:
            corners, ours, grid = file["coords"][:], file["features"][:], dict(file["coords"].attrs)

    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    level, side, theirs = int(grid["patch_level"]), int(grid["patch_size"]), []
    with openslide.OpenSlide(path) as slide, torch.inference_mode():
        for corner in corners.tolist():
            patch = slide.read_region(corner, level, (side, side)).convert("RGB").resize((SIDE, SIDE))
            theirs.append(model(preprocess(patch)[None])[0])
    return np.asarray(torch.cosine_similarity(torch.from_numpy(ours), torch.stack(theirs)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slides", nargs="+", type=Path)
    parser.add_argument("--model", default="resnet50.a1_in1k", help="a timm name")
    arguments, scale = parser.parse_known_args()

    model, missed = timm.create_model(arguments.model, pretrained=True, num_classes=0).eval(), False
    print("slide setting patches least-cosine median-cosine")
    for path in arguments.slides:
        for setting, options in (("default", []), ("matched", ["--match-openslide"])):
            found = cosines(path, arguments.model, model, [*scale, *options])
            figures = f"{found.min():.5f} {np.median(found):.5f}" if len(found) else "- -"
            print(path.name, setting, len(found), figures, flush=True)
            missed |= setting == "matched" and bool((found < LEAST_COSINE).any())
    sys.exit(missed)


if __name__ == "__main__":
    main()
