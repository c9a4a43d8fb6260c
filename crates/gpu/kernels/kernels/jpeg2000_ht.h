// The HT block decoder of T.814, with one lane for each block.
//
// A quad is 2 x 2 samples, numbered down each column. Every block of a size has the same quads, so the lanes
// of a warp stay together.
#pragma once

#include "jpeg2000_ht_bits.h"
#include "../../../codecs/codec/src/htj2k/codes.h"

// Mirrors `WIDEST_HT_BLOCK` in src/jpeg2000/tile.rs.
enum { WIDEST_HT_BLOCK = 128 };

typedef struct {
    // By row kind, context and the next seven bits: the codeword's length in bits 0 to 2, whether an exponent
    // offset follows in bit 3, and then four bits each for the samples that are significant, that have a top
    // bit of one, and whose top bit is known.
    u16 quads[2][8][128];
    // For each thread, the exponents of the two bottom samples of each quad of the last row.
    u16 exponents[WIDEST_HT_BLOCK / 2 + 2][BLOCK_THREADS];
} HtTables;

DEVICE void fill_ht_tables(HtTables *tables) {
    for (u32 index = threadIdx.x; index < sizeof ht_codes / sizeof *ht_codes; index += BLOCK_THREADS) {
        u32 code = ht_codes[index], len = code & 7;
        u32 entry = len | (code >> 20 & 1) << 3 | (code >> 24 & 15) << 4 | (code >> 12 & 255) << 8;
        for (u32 bits = code >> 4 & 127; bits < 128; bits += 1u << len)
            tables->quads[index >= FIRST_ROW_CODES][code >> 28][bits] = (u16)entry;
    }
}

// A block during its cleanup pass.
typedef struct {
    Block block;
    Runs runs;
    Reader codes, magnitudes;
    // The next 32 bits of `codes`, and how many of them a pair of quads has used.
    u32 code_bits, used;
    u32 *work;
    u32 faulty;
} Ht;

DEVICE u32 peek_codes(const Ht *ht) { return ht->code_bits >> ht->used; }

// A quad's entry. `left` is the entry of the quad before it; `west` and `east` are the larger exponents above
// its left and right edges.
DEVICE u32 quad_entry(Ht *ht, const HtTables *tables, int y, u32 left, u32 west, u32 east) {
    u32 context = y ? (west != 0) | (left & 0xC0 ? 2 : 0) | (east ? 4 : 0) : (left & 0x30 ? 1 : 0) | (left >> 5 & 6);
    u32 entry = tables->quads[y != 0][context][peek_codes(ht) & 127];
    if (!context && !run_symbol(&ht->runs)) entry = 0;
    ht->used += entry & 7;
    return entry;
}

// The prefixes 1, 01, 001 and 000 stand for 1, 2, 3 and 5.
DEVICE u32 offset_prefix(Ht *ht, u32 entry) {
    u32 prefix = entry & 8 ? 0x12131215u >> 4 * (peek_codes(ht) & 7) & 7 : 0;
    ht->used += min(prefix, 3u);
    return prefix;
}

// An offset that needs an extension is above 32, which the bound on exponents refuses anyway.
DEVICE u32 offset_suffix(Ht *ht, u32 prefix) {
    u32 len = 0x501000u >> 4 * prefix & 7, suffix = peek_codes(ht) & ((1u << len) - 1);
    ht->used += len;
    return suffix;
}

// Decodes and stores the quad at (x, y), and gives the exponents of its bottom samples.
DEVICE u32 quad_samples(Ht *ht, u32 entry, u32 offset, u32 above, int x, int y) {
    const Block *block = &ht->block;
    u32 significant = entry >> 4 & 15, exponents = 0, negative = 0;
    if (!significant) return 0;
    u32 bound = offset + (significant & (significant - 1) ? max(above, 2u) - 1 : 1);
    u32 outside = (x + 1 < block->width ? 0 : 12) | (y + 1 < block->height ? 0 : 10);
    ht->faulty |= (bound > block->detail) | (significant & outside);
    bound = min(bound, (u32)block->detail);
    significant &= ~outside;
    if (ht->magnitudes.count <= 32) refill_forward(&ht->magnitudes, ~0u);
    u32 *out = ht->work + (block->out + y * block->stride + x);
    UNROLL
    for (int sample = 0; sample < 4; sample++) {
        u32 present = significant >> sample & 1, len = present ? bound - (entry >> (12 + sample) & 1) : 0;
        if (sample && ht->magnitudes.count < (int)len) refill_forward(&ht->magnitudes, ~0u);
        // The sign, and above it the magnitude less one.
        u32 bits = ((u32)ht->magnitudes.bits & ((1u << len) - 1)) | (entry >> (8 + sample) & 1) << len;
        drop_bits(&ht->magnitudes, len);
        u32 value = ((bits | 1) + 2) << block->plane;
        if (present && block->stride) out[sample % 2 * block->stride + sample / 2] = bits & 1 ? 0 - value : value;
        if (sample % 2) exponents |= (present ? 32 - __clz(bits | 1) : 0) << sample / 2 * 8;
        negative |= (bits & 1) << sample;
    }
    if (block->passes > 1) {
        u32 *cell = (u32 *)(first_cell(block, ht->work) + y / 4 * cell_pitch(block) + x / 8), shift = x % 8 * 4 + y % 4;
        atomicOr(cell, ((significant & 3) | (significant & 12) << 2) << shift);
        atomicOr(cell + 1, ((negative & 3) | (negative & 12) << 2) << shift);
    }
    return exponents;
}

DEVICE void ht_cleanup_pass(Ht *ht, HtTables *tables) {
    const Block *block = &ht->block;
    for (int quad = 0; quad < (block->width + 3) / 4 * 2 + 1; quad++) tables->exponents[quad][threadIdx.x] = 0;
    for (int y = 0; y < block->height; y += 2) {
        u32 above = tables->exponents[0][threadIdx.x], west = above & 255, second = 0;
        NO_UNROLL
        for (int x = 0; x < block->width; x += 4) {
            u32 next = tables->exponents[x / 2 + 1][threadIdx.x], beyond = tables->exponents[x / 2 + 2][threadIdx.x];
            u32 between = max(above >> 8, next & 255), east = max(next >> 8, beyond & 255);
            // A pair takes at most 30 bits.
            while (ht->codes.count < 32) refill_backward(&ht->codes);
            ht->code_bits = (u32)ht->codes.bits;
            ht->used = 0;
            u32 first = quad_entry(ht, tables, y, second, west, between);
            second = x + 2 < block->width ? quad_entry(ht, tables, y, first, between, east) : 0;

            // In the first row, a pair with two offsets says whether both are above 2.
            u32 paired = y == 0 && first & second & 8, base = paired && run_symbol(&ht->runs) ? 2 : 0;
            u32 first_offset = offset_prefix(ht, first), second_offset;
            if (paired && !base && first_offset > 2) {
                second_offset = 1 + (peek_codes(ht) & 1);
                ht->used++;
            } else {
                second_offset = offset_prefix(ht, second);
            }
            first_offset += base + offset_suffix(ht, first_offset);
            second_offset += base + offset_suffix(ht, second_offset);
            drop_bits(&ht->codes, ht->used);

            tables->exponents[x / 2][threadIdx.x] = (u16)quad_samples(ht, first, first_offset, max(west, between), x, y);
            tables->exponents[x / 2 + 1][threadIdx.x] =
                (u16)quad_samples(ht, second, second_offset, max(between, east), x + 2, y);
            above = beyond;
            west = east;
        }
    }
}

// The coefficient that is `sample` of the cell at (column, stripe).
DEVICE u32 *coefficient(const Block *block, u32 *work, int column, int stripe, u32 sample) {
    u32 place = 31 - __clz(sample);
    return work + (block->out + (4 * stripe + place % 4) * block->stride + 8 * column + place / 4);
}

DEVICE u32 forward_bit(Reader *reader) {
    if (!reader->count) refill_forward(reader, 0);
    u32 bit = (u32)reader->bits & 1;
    drop_bits(reader, 1);
    return bit;
}

// SigProp and, with a third pass, MagRef. They share a segment from its two ends, and no sample, so one scan
// serves both.
DEVICE void ht_refinement_passes(const Block *block, const u32 *segment, u32 *work) {
    Reader found = forward(segment, segment[0]), refined = backward(segment, 0, segment[0], 0xFF);
    Scan scan = start_scan(block, work);
    u32 half = 1u << (block->plane - 1);
    for (int stripe = 0; stripe < stripe_count(block); stripe++) {
        NO_UNROLL
        for (int column = 0; column < scan.pitch; column++) {
            advance(&scan);
            for (u32 waiting = block->passes > 2 ? scan.middle.significant.own : 0; waiting; waiting &= waiting - 1) {
                if (!refined.count) refill_backward(&refined);
                u32 sample = lowest(waiting), rises = ((u32)refined.bits & 1) != ((scan.middle.negative.own & sample) != 0);
                drop_bits(&refined, 1);
                atomicAdd(coefficient(block, work, column, stripe, sample), rises ? half : 0 - half);
            }
            u32 open = inside(block, column, stripe) & ~scan.middle.significant.own;
            u32 waiting = open & near_significant(&scan);
            // The signs of four columns follow their magnitude bits.
            NO_UNROLL
            for (u32 group = 0xFFFF; group; group <<= 16) {
                u32 fresh = 0;
                while (waiting & group) {
                    u32 sample = lowest(waiting);
                    waiting ^= sample;
                    if (forward_bit(&found)) {
                        fresh |= sample;
                        waiting |= open & later_neighbours(sample);
                    }
                }
                scan.middle.significant.own |= fresh;
                for (; fresh; fresh &= fresh - 1)
                    *coefficient(block, work, column, stripe, lowest(fresh)) = forward_bit(&found) ? 0 - 3 * half : 3 * half;
            }
            scan.at->x = scan.middle.significant.own;
        }
    }
}

KERNEL(jpeg2000_ht, BOUNDS(BLOCK_THREADS, 5), Blocks, all) {
    __shared__ HtTables tables;
    fill_ht_tables(&tables);
    __syncthreads();
    const Block *own = own_block(&all);
    if (!own) return;

    Ht ht = {*own};
    const u32 *segment = all.data + ht.block.data;
    const u8 *bytes = (const u8 *)(segment + 1);
    int len = segment[0], suffix = len < 2 ? 0 : bytes[len - 1] << 4 | (bytes[len - 2] & 15);
    if (suffix < 2 || suffix > min(len, 4079)) {
        atomicMax(all.statuses + ht.block.tile, (u32)BAD_SUFFIX_LENGTH);
        return;
    }
    Runs runs = {bytes, len - suffix, len};
    ht.runs = runs;
    ht.magnitudes = forward(segment, len - suffix);
    // The codes start in the half byte that the suffix's length leaves free.
    u32 start = bytes[len - 2] | 15;
    ht.codes = backward(segment, len - suffix, len - 2, start);
    ht.codes.count = (start & 0x70) == 0x70 ? 3 : 4;
    ht.codes.bits = start >> 4 & ((1u << ht.codes.count) - 1);
    ht.work = all.work;
    ht_cleanup_pass(&ht, &tables);
    if (ht.faulty) atomicMax(all.statuses + ht.block.tile, (u32)BAD_QUAD);
    if (ht.block.passes > 1) ht_refinement_passes(&ht.block, next_segment(segment), all.work);
}
