"""Python slide readers behind the worker protocol of docs/contenders.md.

`protocol` speaks to the harness, `host` times a reader that returns host memory, and each `*_worker`
module drives one library. `models` serves the model workloads, and `cohort` times the package's loader.
"""

import importlib
import os
import sys
from pathlib import Path

from . import cohort, models
from .protocol import Unavailable, Worker, serve

MODULES = {
    "tifffile": "tifffile_worker",
    "wsidicom": "wsidicom_worker",
    "tiffslide": "tiffslide_worker",
    "cucim-cpu": "cucim_cpu_worker",
    "cucim-gpu": "cucim_gpu_worker",
    "nvtiff": "nvtiff_worker",
    "fastslide": "fastslide_worker",
}


def main() -> None:
    """Serves the reader that the first argument names, until standard input ends."""
    if len(sys.argv) != 2 or sys.argv[1] not in (*MODULES, "models", "cohort", "storage-tiffslide"):
        sys.exit(f"name one reader: {', '.join(MODULES)}")
    # No reader does linear algebra, and NumPy would otherwise start a spinning thread on every core.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Importing cuCIM starts cuFile, through which it reads no slide. cuFile's threads would each take a CUDA
    # context, in a CPU reader too, and abort the process if the GPU has room for no more.
    os.environ.setdefault("CUFILE_ENV_PATH_JSON", str(Path(__file__).with_name("cufile.json")))
    # cuCIM reads this as it is imported.
    os.environ.pop("ENABLE_CUSLIDE2", None)
    if sys.argv[1] == "cucim-gpu":
        os.environ["ENABLE_CUSLIDE2"] = "1"
    if sys.argv[1] == "models":
        models.serve()
    if sys.argv[1] == "cohort":
        cohort.serve()
    if sys.argv[1] == "storage-tiffslide":
        importlib.import_module(".storage_tiffslide", __name__).serve()

    def start() -> Worker:
        try:
            worker: Worker = importlib.import_module(f".{MODULES[sys.argv[1]]}", __name__).start()
        except ImportError as error:
            raise Unavailable(f"{sys.argv[1]} cannot be imported: {error}") from error
        return worker

    serve(start)
