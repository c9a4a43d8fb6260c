"""Writes a model's features for each patch of tissue, for every slide of a cohort.

Run it as `python -m slidegate.embed SLIDES --model NAME --out DIR`, or call `main` with those arguments.
"""

from ._command import main

__all__ = ["main"]
