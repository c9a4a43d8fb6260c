// Decodes the wanted blocks of each component to samples, one block to a thread.
//
// The inverse DCT is that of Loeffler, Ligtenberg and Moschytz (1989) with 13-bit constants and two extra
// bits between its passes. Those choices, and where it rounds, make it equal libjpeg's accurate one. The reduced
// transforms are those of the codec crate's jpeg_reduced_idct.rs.

#include "jpeg.h"

enum { THREADS = 128 };

// The place in the scan of the coefficient at a row and column (T.81, figure A.6).
DEVICE int zigzag(int row, int column) {
    int diagonal = row + column, mirrored = diagonal > 7;
    if (mirrored) diagonal = 14 - diagonal, row = 7 - row, column = 7 - column;
    int place = diagonal * (diagonal + 1) / 2 + (diagonal % 2 ? row : column);
    return mirrored ? 63 - place : place;
}

// Transforms eight values that lie `step` apart. `bias` is added to each result before it loses `drop` bits.
DEVICE void inverse_dct(int *v, const int step, const int bias, const int drop) {
    int turned = (v[2 * step] + v[6 * step]) * 4433;
    int outer = turned + v[2 * step] * 6270, inner = turned - v[6 * step] * 15137;
    int sum = (v[0] + v[4 * step]) * 8192 + bias, difference = (v[0] - v[4 * step]) * 8192 + bias;
    int even[4] = {sum + outer, difference + inner, difference - inner, sum - outer};

    int a = v[step], b = v[3 * step], c = v[5 * step], d = v[7 * step], all = (a + b + c + d) * 9633;
    int ac = all - (a + c) * 3196, bd = all - (b + d) * 16069, ad = (a + d) * -7373, bc = (b + c) * -20995;
    int odd[4] = {a * 12299 + ac + ad, b * 25172 + bd + bc, c * 16819 + ac + bc, d * 2446 + bd + ad};
    UNROLL
    for (int i = 0; i < 4; i++) v[i * step] = (even[i] + odd[i]) >> drop, v[(7 - i) * step] = (even[i] - odd[i]) >> drop;
}

DEVICE u32 pack(const int *samples) {
    u32 word = 0;
    UNROLL
    for (int i = 0; i < 4; i++) word |= (u32)min(max(samples[i], 0), 255) << 8 * i;
    return word;
}

// Transforms eight values that lie `step` apart into the first `side` of them, which are rounded to lose `drop` bits.
DEVICE void reduced_dct(int *v, const int step, const int side, int drop) {
    const int extra = side == 4 ? 1 : side == 2 ? 2 : 3, level = v[0] * (8192 << extra) + (1 << (drop + extra - 1));
    const int a = v[step], b = v[3 * step], c = v[5 * step], d = v[7 * step];
    drop += extra;
    if (side == 4) {
        int even = v[2 * step] * 15137 - v[6 * step] * 6270;
        int outer = a * 20995 + b * 7373 - c * 4926 - d * 4176, inner = a * 8697 - b * 17799 + c * 11893 - d * 1730;
        v[0] = (level + even + outer) >> drop, v[step] = (level - even + inner) >> drop;
        v[2 * step] = (level - even - inner) >> drop, v[3 * step] = (level + even - outer) >> drop;
    } else if (side == 2) {
        int odd = a * 29692 - b * 10426 + c * 6967 - d * 5906;
        v[0] = (level + odd) >> drop, v[step] = (level - odd) >> drop;
    } else {
        v[0] = level >> drop;
    }
}

DEVICE void write_reduced(int *v, const int side, u8 *out, u32 stride) {
    UNROLL
    for (int column = 0; column < 8; column++) reduced_dct(v + column, 8, side, 11);
    UNROLL
    for (int row = 0; row < side; row++) {
        reduced_dct(v + 8 * row, 1, side, 18);
        UNROLL
        for (int i = 0; i < side; i++) out[row * stride + i] = (u8)min(max(v[8 * row + i] + 128, 0), 255);
    }
}

DEVICE void write_whole(int *v, u8 *out, u32 stride) {
    UNROLL
    for (int column = 0; column < 8; column++) inverse_dct(v + column, 8, 1 << 10, 11);
    UNROLL
    for (int row = 0; row < 8; row++) {
        inverse_dct(v + 8 * row, 1, (1 << 17) + (128 << 18), 18);
        *(uint2 *)(out + row * stride) = make_uint2(pack(v + 8 * row), pack(v + 8 * row + 4));
    }
}

// A column of the grid is a tile. Its rows take turns among the three components, and share their blocks.
KERNEL(jpeg_blocks, THREADS, Batch, batch) {
    __shared__ __align__(16) u16 lookup[LOOKUP];
    __shared__ __align__(16) int quantisers[64];
    __shared__ i16 coefficients[64][THREADS];
    const Tile *tile = &batch.tiles[blockIdx.x];
    const Component component = tile->components[blockIdx.y % 3];
    const u32 thread = threadIdx.x, wanted = component.columns * component.rows, first = blockIdx.y / 3 * THREADS;
    if (first >= wanted || batch.statuses[blockIdx.x]) return;

    const u32 code = tile->codes[tile->ac >> 3 * component.first & 7];
    for (u32 at = thread; at < LOOKUP / 8; at += THREADS) ((uint4 *)lookup)[at] = ((const uint4 *)batch.lookups)[code * (LOOKUP / 8) + at];
    if (thread < 64) quantisers[thread] = batch.streams[component.quantisers + zigzag(thread / 8, thread % 8)];
    __syncthreads();

    const Block *blocks = (const Block *)(batch.work + tile->blocks) + component.first;
    for (u32 index = first + thread; index < wanted; index += gridDim.y / 3 * THREADS) {
        u32 column = component.left + index % component.columns, x = component.cropped + column;
        u32 y = component.top + index / component.columns;
        u32 unit = y / component.down * tile->units_across + x / component.across;
        Block block = blocks[unit * tile->unit_blocks + y % component.down * component.across + x % component.across];
        u32 restart = unit - unit % tile->interval;
        if (restart) block.dc -= blocks[(restart - 1) * tile->unit_blocks + component.across * component.down - 1].dc;

        Bits bits = bits_at((const u32 *)(batch.work + tile->words), block.bit);
        UNROLL
        for (int place = 0; place < 64; place++) coefficients[place][thread] = place ? 0 : (i16)block.dc;
        // The scan kernel has walked these very bits, and found the block whole.
        for (u32 place = 0; place < 63;) {
            u32 next = peek(&bits), symbol = lookup[lookup_index(next)];
            if (!symbol) symbol = long_symbol(&batch, code, next);
            skip(&bits, BITS(symbol));
            place += ADVANCE(symbol);
            if (place < 64) coefficients[place][thread] = (i16)value_of(symbol, next);
        }

        int v[64];
        UNROLL
        for (int at = 0; at < 64; at++) v[at] = coefficients[zigzag(at / 8, at % 8)][thread] * quantisers[at];
        u8 *out = tile->output + component.plane + ((u64)y * component.stride + column) * component.side;
        if (component.side == 8) write_whole(v, out, component.stride);
        else if (component.side == 4) write_reduced(v, 4, out, component.stride);
        else if (component.side == 2) write_reduced(v, 2, out, component.stride);
        else write_reduced(v, 1, out, component.stride);
    }
}
