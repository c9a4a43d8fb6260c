"""The values that the parts of a job hand to one another."""

from dataclasses import dataclass
from typing import Any, Literal


class Refusal(Exception):
    """What the user asked for cannot be done. The message says why."""


@dataclass(frozen=True)
class Settings:
    """What decides the features, besides the slide and the model. Each is the option of the same name."""

    patch_size: int
    magnification: float | None
    mpp: float | None
    tolerance: float
    overlap: int
    min_tissue: float
    edges: bool
    match_openslide: bool
    precision: str

    @property
    def scale(self) -> dict[str, Any]:
        """The arguments that say at which scale a slide is read."""
        return {"mpp": self.mpp, "magnification": self.magnification, "tolerance": self.tolerance}


@dataclass(frozen=True)
class Outcome:
    """A slide's row in the table."""

    name: str
    slide: str
    status: Literal["done", "empty", "failed", "pending"]
    patches: int = 0
    note: str = ""
    """Why it failed, or what is odd about its file."""
