"""nvTIFF with device output, a peer for TIFF: a thread and a decoder for each core.

nvTIFF knows no slide format. So tifffile says which directories are levels, and gives the MPP and the
associated images.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

from tifffile import COMPRESSION

from .device import DeviceBuffer
from .host import HostWorker, timed
from .nvtiff import DecodeArguments, Decoder, FileBytes, MappedFile
from .protocol import Message, Open, Read, Region, Unavailable, Worker
from .reader import Pixels
from .tifffile_worker import JPEG_2000, TifffileReader

# JPEG and JPEG 2000 are bound by decoding, and may gain from small calls.
DECODING_SETTINGS = ["mapped", "mapped-in-eights"]
# The other codecs are bound by uploads, which run one at a time from memory that is not page-locked.
UPLOAD_SETTINGS = ["mapped", "path", "whole-file-pinned"]
MOST_PINNED_BYTES = 8 << 30
# Decoders are warmed on a batch this much larger than those to come, which may touch more tiles.
HEADROOM = 1.25


def split_evenly(count: int, batch: int, decoders: int) -> list[range]:
    """Cuts `count` regions into equal batches of at most `batch`, so that no decoder idles at the end."""
    parts = min(count, math.ceil(count / (batch * decoders)) * decoders)
    return [range(*ends) for ends in pairwise(count * index // parts for index in range(parts + 1))]


class NvtiffWorker(HostWorker[TifffileReader]):
    _file: MappedFile
    _pool: ThreadPoolExecutor

    def __init__(self) -> None:
        super().__init__(TifffileReader, DECODING_SETTINGS)
        self._output, self._scratch = DeviceBuffer(), DeviceBuffer()
        self._decoders: list[Decoder] = []
        self._pinned: FileBytes | None = None
        # For each decoder, the bytes of the largest batch that it has been warmed for on its source.
        self._warmed: dict[Decoder, int] = {}

    def open(self, request: Open) -> Message:
        if request.tile_cache_bytes:
            raise Unavailable("nvTIFF has no tile cache")
        self._close()
        try:
            answer = super().open(request)
        except Unavailable as error:
            raise Unavailable(f"nvTIFF is given only slides that tifffile lays out: {error}") from error
        self._file = MappedFile(request.slide)
        self._pool = ThreadPoolExecutor(request.threads, initializer=self._output.bind_thread)
        self._decoders += [Decoder(self._output) for _ in range(len(self._decoders), request.threads)]
        if self.reader.pages[0].compression in (COMPRESSION.JPEG, *JPEG_2000):
            self.settings = DECODING_SETTINGS
        else:
            fits = self._file.memory.size <= MOST_PINNED_BYTES
            self.settings = UPLOAD_SETTINGS if fits else UPLOAD_SETTINGS[:-1]
        return {**answer, "output": "device", "settings": self.settings, "takes_unchecked": True}

    def _close(self) -> None:
        for decoder in self._decoders:
            decoder.close()
        if self._pinned is not None:
            self._output.free_pinned(self._pinned.address)
            self._pinned = None

    def _source(self, setting: str) -> FileBytes | str:
        if setting == "path":
            return self.slide.slide
        mapped = self._file.memory
        if setting != "whole-file-pinned":
            return mapped
        if self._pinned is None:
            self._pinned = FileBytes(self._output.allocate_pinned(mapped.size), mapped.size)
            ctypes.memmove(self._pinned.address, mapped.address, mapped.size)
        return self._pinned

    def read(self, request: Read) -> Message:
        if request.workload != "decode":
            raise Unavailable(f"this reader has no `{request.workload}` workload")
        try:
            return super().read(request)
        finally:
            self._file.release_pages()

    def _batch(self, regions: Sequence[Region], address: int) -> DecodeArguments:
        return DecodeArguments(regions, [page.offset for page in self.reader.pages], address)

    def _run(self, decoders: Sequence[Decoder], queues: Sequence[Iterator[DecodeArguments]]) -> None:
        def drain(decoder: Decoder, queue: Iterator[DecodeArguments]) -> None:
            for batch in queue:
                decoder.decode(batch)

        jobs = [self._pool.submit(drain, *pair) for pair in zip(decoders, queues, strict=True)]
        for job in wait(jobs).done:
            job.result()

    def _warm(self, decoders: Sequence[Decoder], regions: Sequence[Region], batch: int) -> None:
        """A decoder's buffers grow with its batches, which stalls them all. A long job pays for that once."""
        sample = regions[: math.ceil(HEADROOM * batch)]
        size = sum(region.nbytes for region in sample)
        self._scratch.clear(size)
        cold = [decoder for decoder in decoders if HEADROOM * self._warmed[decoder] < size]
        self._run(cold, [iter([self._batch(sample, self._scratch.address)]) for _ in cold])
        self._warmed |= dict.fromkeys(cold, size)

    def decode(self, request: Read, setting: str, buffer: Pixels) -> Message:
        regions = request.regions + request.unchecked
        batch = min(request.batch, 8) if setting == "mapped-in-eights" else request.batch
        parts = split_evenly(len(regions), batch, self.slide.threads)
        decoders, source = self._decoders[: min(self.slide.threads, len(parts))], self._source(setting)
        for decoder in decoders:
            if decoder.source != source:
                decoder.open(source)
                self._warmed[decoder] = 0
        self._warm(decoders, regions, max(map(len, parts)))

        # Batches with a region to check are kept. The others overwrite each other, in the scratch buffer.
        kept = [part for part in parts if part.start < len(request.regions)]
        self._output.clear(sum(region.nbytes for region in regions[: kept[-1].stop]))
        self._scratch.clear(max(map(len, parts)) * max(region.nbytes for region in regions))
        batches, address = [], self._output.address
        for part in kept:
            batches.append(self._batch(regions[part.start : part.stop], address))
            address += sum(regions[index].nbytes for index in part)
        for part in parts[len(kept) :]:
            batches.append(self._batch(regions[part.start : part.stop], self._scratch.address))

        queue = iter(batches)
        answer = timed(lambda: self._run(decoders, [queue] * len(decoders)))
        self._output.download_into(buffer)
        return answer


def start() -> Worker:
    return NvtiffWorker()
