"""Runs the `slidegate` command, whose code is in the package's extension.

It lies outside the package, and loads the extension alone. Importing the package would bring NumPy and its
threads into every worker of a trial, whose memory and CPU time are measured.
"""

import os
import signal
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def main() -> int:
    package = os.path.join(os.path.dirname(os.path.dirname(__file__)), "slidegate")
    spec = PathFinder.find_spec("slidegate._native", [package])
    if spec is None or spec.loader is None:
        sys.exit(f"error: {package} lacks its extension: install slidegate again")
    native = module_from_spec(spec)
    spec.loader.exec_module(native)
    native.search_sites([folder for folder in sys.path if os.path.isabs(folder)])

    # A trial times the package with this interpreter, which has it.
    os.environ["SLIDEGATE_PYTHON"] = os.environ.get("SLIDEGATE_PYTHON") or sys.executable
    # Python's own handler only takes a note, which no Python code would be running to read.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return int(native._run_command(os.path.abspath(sys.argv[0]), spec.origin, sys.argv))
