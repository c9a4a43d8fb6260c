"""Writes small tiled TIFF slides whose pixels are known. Only JPEG needs more than NumPy."""

import io
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TILE = 64


@dataclass
class Made:
    path: Path
    levels: list

    def patches(self, coordinates, size, level=0):
        """The true pixels at corners of the level's own, with white around the slide."""
        width, height = (size, size) if np.isscalar(size) else size
        padded = np.pad(self.levels[level], ((512, 512), (512, 512), (0, 0)), constant_values=255)
        return np.stack([padded[y + 512 :, x + 512 :][:height, :width] for x, y in coordinates])


def stained(seed, width, height):
    """Pink, with smooth waves and some noise, so that no two patches are alike."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width]
    waves = np.stack([np.sin(x / (9 + c) + seed) + np.cos(y / (13 - c)) for c in range(3)], -1)
    return ([200, 110, 170] + 15 * waves + random.integers(-9, 10, (height, width, 3))).astype(np.uint8)


def encode(tile, codec):
    if codec == "deflate":
        return zlib.compress(tile.tobytes(), 1)
    from PIL import Image

    Image.fromarray(tile).save(stream := io.BytesIO(), "JPEG", quality=90, subsampling="4:2:0")
    return stream.getvalue()


def write(path, pixels, *, levels=2, mpp=(0.25, 0.5), codec="deflate", spoilt=(), tile=TILE):
    """Each level is a quarter of the one before. `spoilt` lists the (column, row) of bad tiles on level 0."""
    pyramid = [pixels]
    for _ in range(levels - 1):
        height, width = (side // 4 for side in pyramid[-1].shape[:2])
        blocks = pyramid[-1][: 4 * height, : 4 * width].reshape(height, 4, width, 4, 3)
        pyramid.append(blocks.mean((1, 3)).astype(np.uint8))
    file, link = bytearray(b"II*\0\0\0\0\0"), 4

    def put(data):
        file.extend(bytes(len(file) % 2) + data)
        return len(file) - len(data)

    for level, image in enumerate(pyramid):
        height, width, _ = image.shape
        padded = np.pad(image, ((0, -height % tile), (0, -width % tile), (0, 0)), "edge")
        tiles = []
        for row, column in np.ndindex(len(padded) // tile, padded.shape[1] // tile):
            data = encode(padded[row * tile :, column * tile :][:tile, :tile], codec)
            tiles.append(data[:20] if level == 0 and (column, row) in spoilt else data)
        compression, colour = (8, 2) if codec == "deflate" else (7, 6)
        tags = {254: ("I", [min(level, 1)]), 256: ("I", [width]), 257: ("I", [height]), 258: ("H", [8] * 3)}
        tags |= {259: ("H", [compression]), 262: ("H", [colour]), 277: ("H", [3]), 284: ("H", [1])}
        tags |= {322: ("I", [tile]), 323: ("I", [tile])}
        tags |= {324: ("I", [put(data) for data in tiles]), 325: ("I", [len(data) for data in tiles])}
        if mpp:
            across, down = (("R", [10_000_000, round(1000 * side * 4**level)]) for side in mpp)
            tags |= {282: across, 283: down, 296: ("H", [3])}
        entries = b""
        for tag, (kind, values) in sorted(tags.items()):
            data = struct.pack(f"<{len(values)}{kind.replace('R', 'I')}", *values)
            value = data.ljust(4, b"\0") if len(data) <= 4 else struct.pack("<I", put(data))
            count = 1 if kind == "R" else len(values)
            entries += struct.pack("<HHI", tag, {"H": 3, "I": 4, "R": 5}[kind], count) + value
        directory = put(struct.pack("<H", len(tags)) + entries + bytes(4))
        struct.pack_into("<I", file, link, directory)
        link = len(file) - 4
    path.write_bytes(file)
    return Made(path, pyramid)


def scatter(count, seed=0):
    """Different corners of patches that lie on a slide of 640 by 512, or across its edge."""
    places = np.random.default_rng(seed).choice(647 * 519, count, replace=False)
    return np.stack([places % 647 - 7, places // 647 - 7], -1)


def turned(patch, turn):
    """What a turn means, for one (H, W, 3) patch."""
    patch = patch[:, ::-1] if turn & 1 else patch
    patch = patch[::-1] if turn & 2 else patch
    return patch.transpose(1, 0, 2) if turn & 4 else patch
