"""The command line, and the exit status. PyTorch is imported only once the slides have been found."""

import argparse
import math
from collections.abc import Sequence

from .. import DeviceError, _readers
from . import _cohort, _progress, _ranks
from ._settings import Refusal, Settings

_EXTRA = {"h5py", "huggingface_hub", "PIL", "timm", "torch", "torchvision", "transformers"}


def _positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return number


def _share(text: str) -> float:
    if not 0 <= (number := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not from 0 to 1")
    return number


def _tolerance(text: str) -> float:
    if (number := _share(text)) == 1:
        raise argparse.ArgumentTypeError("it must be less than 1")
    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m slidegate.embed",
        description="Writes one HDF5 file of features for each slide. The same command resumes.",
        epilog="Exit status: 0 done, 1 some slides failed, 2 the run could not go on.",
    )
    add = parser.add_argument
    add("slides", nargs="+", metavar="SLIDES", help="a slide, a folder, a bucket, or a .txt or .csv list")
    add(
        "--model", required=True, help="a timm or Hugging Face name or folder, or FILE.py:NAME or MODULE:NAME"
    )
    add("--out", required=True, metavar="DIR", help="the folder for the features of this model and grid")

    patches = parser.add_argument_group("patches")
    scale, add = patches.add_mutually_exclusive_group(), patches.add_argument
    scale.add_argument("--magnification", type=_positive, help="the default is 20, or 0.5 microns a pixel")
    scale.add_argument("--mpp", type=_positive, help="the scale in microns a pixel")
    add(
        "--tolerance",
        type=_tolerance,
        default=0.05,
        help="how far off a level may be, and be read as stored (0.05)",
    )
    add("--patch-size", type=int, default=256, help="a patch's side, before the model's own resizing (256)")
    add("--overlap", type=int, default=0, help="the pixels that neighbouring patches share (0)")
    add("--min-tissue", type=_share, default=0.15, help="the share of a patch that must be tissue (0.15)")
    add("--edges", action="store_true", help="also take patches that reach past the slide's edge")
    add("--masks", metavar="DIR", help="a folder with your own mask for each slide, as GeoJSON or a picture")
    add("--slide-mpp", type=_positive, help="the true scale of every slide that a list gives no `mpp` for")
    add("--match-openslide", action="store_true", help="make the pixels as OpenSlide and Pillow do")

    add = parser.add_argument_group("running").add_argument
    add("--device", help="cpu, cuda or cuda:N; the default is this rank's GPU, if there is one")
    add("--precision", choices=["fp32", "fp16", "bf16"], help="the default is fp16 on a GPU, else fp32")
    add("--batch-size", type=int, default=128, help="the patches that the model takes at once (128)")
    add("--policy", metavar="FILE", help="a trial's policy.json, which chooses each slide's reader")
    add("--shard", metavar="I/N", help="do part I of N, counting from 0; the default is the Slurm array's")
    return parser


def _check_policy(path: str | None) -> None:
    """A bad policy must stop the run, and not fail each slide."""
    try:
        _readers.Settings.check(None, None, None, 0, path, None, None).reader()
    except ValueError as error:
        raise Refusal(str(error)) from None


def _run(arguments: argparse.Namespace) -> int:
    if arguments.patch_size < 1 or arguments.batch_size < 1:
        raise Refusal("--patch-size and --batch-size must be 1 or more")
    if not 0 <= arguments.overlap < arguments.patch_size:
        raise Refusal(f"--overlap must be from 0 to {arguments.patch_size - 1}, not {arguments.overlap}")
    rank = _ranks.from_environment(arguments.shard)
    _check_policy(arguments.policy)
    slides = _cohort.find(arguments.slides, arguments.slide_mpp, arguments.masks)

    from . import _job, _libraries, _model

    device = _libraries.choose_device(arguments.device, rank.local)
    settings = Settings(
        patch_size=arguments.patch_size,
        magnification=None if arguments.mpp else arguments.magnification or 20.0,
        mpp=arguments.mpp,
        tolerance=arguments.tolerance,
        overlap=arguments.overlap,
        min_tissue=arguments.min_tissue,
        edges=arguments.edges,
        match_openslide=arguments.match_openslide,
        precision=arguments.precision or ("fp16" if device.type == "cuda" else "fp32"),
    )
    network = _libraries.load(arguments.model, settings.patch_size)
    model = _model.Model(arguments.model, network, settings, device)
    outcomes = _job.run(slides, model, settings, arguments.out, rank, arguments.batch_size, arguments.policy)
    _ranks.wait_for_others()
    return int(any(outcome.status == "failed" for outcome in outcomes))


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit status."""
    parsed = _parser().parse_args(arguments)
    try:
        return _run(parsed)
    except (Refusal, OSError, DeviceError, MemoryError) as error:
        _progress.tell(f"error: {error}")
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        _progress.tell(f"error: {error}: install the package's extra `embed`")
    except KeyboardInterrupt:
        _progress.tell("stopped; the same command resumes")
        return 130
    return 2
