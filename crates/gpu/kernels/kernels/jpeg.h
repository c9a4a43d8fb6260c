// The tables that the JPEG kernels work through, and their Huffman lookup.
#pragma once

#include "simt.h"

// These three mirror those in src/jpeg/tables.rs. Offsets count from the start of the streams or of the work area.

typedef struct {
    u32 counts; // The offset of a DHT segment's 16 counts, which its symbols follow.
    u32 is_dc;
} Code;

typedef struct {
    u32 plane, stride;
    u32 quantisers; // The offset of 64 bytes, in zigzag order.
    u32 first, across, down;             // Its blocks in a coding unit.
    u32 left, top, columns, rows;        // The blocks of its plane that are wanted.
    u32 side;                            // Of a decoded block: 8, or 4, 2 or 1 where the tile is reduced.
    u32 cropped;                         // The columns of blocks that lie left of its plane.
} Component;

typedef struct {
    u8 *output;
    u32 scan, scan_bytes;
    u32 words, restarts, blocks; // Offsets of this tile's parts of the work area.
    u32 units, units_across;
    u32 interval;    // Coding units from one restart to the next; all of them, if there is no restart.
    u32 unit_blocks;
    u32 period;      // Blocks after which the choice of codes repeats.
    u32 dc, ac;      // Three bits for each block of a unit: its index into `codes`.
    u32 component_count, code_count;
    u32 codes[6];    // Indices into the batch's.
    Component components[3];
} Tile;

typedef struct {
    const u8 *streams;
    const Tile *tiles;
    const Code *codes;
    u16 *lookups;
    u8 *work;
    u32 *statuses;
} Batch;

// Where a block's AC coefficients start, and its DC difference, which becomes a running sum.
typedef struct __align__(8) {
    u32 bit, dc;
} Block;

// A tile's status. Of several, the largest is kept.
enum { SURPLUS_DATA = 1, ENDS_EARLY, PAST_BLOCK, BAD_CODE, BAD_RESTART };

// A symbol, as looked up: the bits that it takes with its value, the bits of that value, and how far it
// moves through the block. A symbol that takes no bits has a code too long for the lookup.
#define SYMBOL(bits, size, advance) ((bits) | (size) << 5 | (advance) << 9)
#define BITS(symbol) ((symbol) & 31)
#define SIZE(symbol) ((symbol) >> 5 & 15)
#define ADVANCE(symbol) ((symbol) >> 9)
enum { END_OF_BLOCK = 64, NO_CODE = 127 };

// The lookup goes by the next 10 bits. Long codes begin with many ones, so after seven it goes by all 16.
enum { SHORT_BITS = 10, LONG_FROM = 0xFE00, LONG_INDEX = LONG_FROM >> (16 - SHORT_BITS), LOOKUP = 1536 };

DEVICE u32 lookup_index(u32 next) {
    return (u32)max((int)(next >> (32 - SHORT_BITS)), (int)(next >> 16) - (LONG_FROM - LONG_INDEX));
}

// The symbol that 16 bits start with, or 0 if its code is longer than `known` bits (T.81, annexes C and F).
DEVICE_COLD u32 search_code(const u8 *counts, u32 is_dc, u32 next, u32 known) {
    u32 first = 0, index = 16;
    NO_UNROLL
    for (u32 length = 1; length <= known; length++) {
        u32 count = counts[length - 1], rank = (next >> (16 - length)) - first;
        if (rank < count) {
            u32 run = counts[index + rank] >> 4, size = counts[index + rank] & 15;
            if (is_dc) return run ? SYMBOL(length, 0, NO_CODE) : SYMBOL(length + size, size, 1);
            return SYMBOL(length + size, size, size || run == 15 ? run + 1 : END_OF_BLOCK);
        }
        first = (first + count) * 2, index += count;
    }
    return known < 16 ? 0 : SYMBOL(16, 0, NO_CODE);
}

DEVICE u32 long_symbol(const Batch *batch, u32 code, u32 next) {
    return search_code(batch->streams + batch->codes[code].counts, batch->codes[code].is_dc, next >> 16, 16);
}

// The signed value that follows a symbol's code in `next`.
DEVICE int value_of(u32 symbol, u32 next) {
    u32 size = SIZE(symbol), top = next << (BITS(symbol) - size);
    int magnitude = (int)__funnelshift_l(top, 0, size);
    return (int)top < 0 ? magnitude : magnitude - (1 << size) + 1;
}

// Reads unstuffed bits. `peek` asks for the word that `skip` may need, so that its wait overlaps the lookup's.
typedef struct {
    const u32 *words;
    u32 bit, high, low, ahead, moved;
} Bits;

// The words that may be read past the one that holds the last bit of a scan.
enum { SPARE_WORDS = 2 };

DEVICE Bits bits_at(const u32 *words, u32 bit) {
    Bits bits = {words, bit, words[bit / 32], words[bit / 32 + 1], 0, 1};
    return bits;
}

// The next 32 bits.
DEVICE u32 peek(Bits *bits) {
    if (bits->moved) bits->ahead = bits->words[bits->bit / 32 + 2];
    return __funnelshift_l(bits->low, bits->high, bits->bit);
}

// Moves past fewer than 32 bits, once after each `peek`.
DEVICE void skip(Bits *bits, u32 count) {
    bits->moved = ((bits->bit + count) ^ bits->bit) & 32, bits->bit += count;
    if (bits->moved) bits->high = bits->low, bits->low = bits->ahead;
}
