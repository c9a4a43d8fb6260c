"""Import this before PyTorch, in a process that will use both it and cuCIM.

cuCIM's library starts cuFile as it loads, if it finds one. PyTorch brings one, whose start can hang.
"""

import ctypes
import sys
from pathlib import Path

from . import cucim_reader  # noqa: F401

# The wheel has a second copy of the library, which otherwise loads with the first slide's plugin.
for library in Path(sys.modules["cucim"].__path__[0]).parent.glob("cucim*.libs/libcucim-*"):
    ctypes.CDLL(str(library))

# The reader has hidden CuPy, which the user's model may want.
del sys.modules["cupy"]
