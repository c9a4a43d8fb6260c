// LZW and Deflate, with one block of threads for each tile, and TIFF's predictor.

#include "lossless_deflate.h"
#include "lossless_lzw.h"

KERNEL(lzw, THREADS, Batch, batch) {
    __shared__ Lzw shared;
    const Tile tile = batch.tiles[blockIdx.x];
    const Stream stream = {batch.streams + tile.stream, tile.stream_bytes};
    const u32 report = decode_lzw(&shared, &tile, stream);
    if (threadIdx.x == 0) batch.reports[blockIdx.x] = report;
}

KERNEL(deflate, THREADS, Batch, batch) {
    __shared__ Deflate shared;
    const Tile tile = batch.tiles[blockIdx.x];
    const Stream stream = {batch.streams + tile.stream, tile.stream_bytes};
    const u32 report = decode_deflate(&shared, &tile, stream);
    if (threadIdx.x == 0) batch.reports[blockIdx.x] = report;
}

// Adds each of four bytes to its fellow, with no carry from one to the next.
DEVICE u32 add_bytes(u32 a, u32 b) { return ((a & 0x7F7F7F7F) + (b & 0x7F7F7F7F)) ^ ((a ^ b) & 0x80808080); }

// Undoes horizontal differencing in the wanted rows. A warp takes a row, and a lane a pixel.
KERNEL(predictor, THREADS, Batch, batch) {
    const Tile tile = batch.tiles[blockIdx.x];
    const u32 lane = threadIdx.x % 32, warps = THREADS / 32;
    if (!tile.has_predictor) return;
    for (u32 y = tile.top + blockIdx.y * warps + threadIdx.x / 32; y < tile.bottom; y += gridDim.y * warps) {
        u32 left = 0;
        for (u32 first = 0; first < tile.right; first += 32) {
            u8 *const samples = tile.output + y * tile.row_bytes + (first + lane) * tile.samples;
            const u32 count = first + lane < tile.right ? tile.samples : 0;
            u32 pixel = 0;
            UNROLL
            for (u32 i = 0; i < 4; i++)
                if (i < count) pixel |= (u32)samples[i] << 8 * i;
            UNROLL
            for (u32 by = 1; by < 32; by *= 2) {
                const u32 before = __shfl_up_sync(ALL_LANES, pixel, by);
                if (lane >= by) pixel = add_bytes(pixel, before);
            }
            pixel = add_bytes(pixel, left);
            left = __shfl_sync(ALL_LANES, pixel, 31);
            UNROLL
            for (u32 i = 0; i < 4; i++)
                if (i < count) samples[i] = (u8)(pixel >> 8 * i);
        }
    }
}
