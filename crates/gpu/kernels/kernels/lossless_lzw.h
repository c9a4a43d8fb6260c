// TIFF's LZW (TIFF 6.0, section 13), one part at a time: the codes from one clear code to the next.
//
// A code's width follows from its place in its part, so all are unpacked at once. The code FIRST_STRING + n stands
// for the bytes that the part's code number n gave, and one more. So it is a copy, whose length is its depth in a tree.
#pragma once

#include "lossless.h"

enum { CLEAR = 256, END = 257, FIRST_STRING = 258 };
// A part and the code that ends it. This is as long as libtiff allows, which is past a full table.
enum { OWN_CODES = 19, PART_CODES = OWN_CODES * THREADS };
enum { LZW_LINKS = 2 * STEP };
// A report has 28 bits for the length, and a part gives less than 16 MiB.
enum { LONGEST_LZW = 1 << 27 };

typedef struct {
    u32 links[LZW_LINKS];
    // For each code, first its node, and then the position at which its bytes start.
    u32 places[PART_CODES];
    u16 codes[PART_CODES];
} Lzw;

// The bits of a part's first `count` codes. They widen when the table has 511, 1023 and 2047 entries.
DEVICE u32 bits_before(u32 count) {
    return 9 * count + (max(count, 254u) - 254) + (max(count, 766u) - 766) + (max(count, 1790u) - 1790);
}

DEVICE u32 code_at(Stream stream, u32 bit, u32 width) {
    const u32 high = __byte_perm(word_at(stream, bit / 32), 0, 0x0123);
    const u32 low = __byte_perm(word_at(stream, bit / 32 + 1), 0, 0x0123);
    return __funnelshift_l(low, high, bit) >> (32 - width);
}

// Unpacks the part that starts at `bit`. Gives the number of its strings, and how it ends.
DEVICE u32 unpack_part(Lzw *lzw, Stream stream, u32 bit, u32 *status) {
    UNROLL
    for (u32 i = 0; i < OWN_CODES; i++) {
        const u32 index = i * THREADS + threadIdx.x, before = bits_before(index);
        lzw->codes[index] = (u16)code_at(stream, bit + before, bits_before(index + 1) - before);
    }
    __syncthreads();
    u32 stop = NOBODY;
    for (u32 i = OWN_CODES; i-- > 0;) {
        const u32 index = threadIdx.x * OWN_CODES + i, code = lzw->codes[index];
        if (bit + bits_before(index + 1) > 8 * stream.length) stop = index << 4 | HAS_NO_END;
        else if (code == CLEAR) stop = index << 4 | GOES_ON;
        else if (code == END) stop = index << 4 | ENDED;
        else if (code >= FIRST_STRING + index) stop = index << 4 | BAD_CODE;
        else if (index == PART_CODES - 1) stop = index << 4 | TABLE_OVERFLOWS;
    }
    stop = first_offer(stop != NOBODY, stop);
    *status = stop & 15;
    return stop >> 4;
}

// A node's low half counts the bytes that a string has more than the one which its high half names, as a code.
// With nothing in the high half, that is its whole length.
DEVICE u32 node_of(u32 code) { return code < FIRST_STRING ? 1 : code << 16 | 1; }

// Finds where each of `count` strings starts, if the first does at `base`. Gives the position after the last.
DEVICE u32 place_strings(Lzw *lzw, u32 count, u32 base) {
    u32 *const own = lzw->places + threadIdx.x * OWN_CODES;
    u32 nodes[OWN_CODES];
    UNROLL
    for (u32 i = 0; i < OWN_CODES; i++) {
        const u32 index = threadIdx.x * OWN_CODES + i;
        nodes[i] = index < count ? node_of(lzw->codes[index]) : 0;
    }
    for (int is_open = 1; is_open;) {
        UNROLL
        for (u32 i = 0; i < OWN_CODES; i++) own[i] = nodes[i];
        __syncthreads();
        u32 open = 0;
        UNROLL
        for (u32 i = 0; i < OWN_CODES; i++) {
            if (nodes[i] >> 16) nodes[i] = (nodes[i] & 0xFFFF) + lzw->places[(nodes[i] >> 16) - FIRST_STRING];
            open |= nodes[i];
        }
        is_open = __syncthreads_or(open >> 16);
    }
    u32 length = 0, total;
    UNROLL
    for (u32 i = 0; i < OWN_CODES; i++) length += nodes[i];
    u32 at = base + sum_before(length, &total);
    UNROLL
    for (u32 i = 0; i < OWN_CODES; i++) own[i] = at, at += nodes[i];
    __syncthreads();
    return base + total;
}

// Makes the bytes of `count` strings, from position `base` up to `end`.
DEVICE void expand_strings(Lzw *lzw, u32 count, u8 *output, u32 base, u32 end) {
    Run run = {0, 0, 0};
    Sums unused = {0, 0};
    for (u32 index = threadIdx.x; base < end; base += LZW_LINKS) {
        const u32 limit = min(base + LZW_LINKS, end);
        for (;; index += THREADS) {
            write_links(&run, lzw->links, base, limit);
            if (run.at < run.end || index >= count) break;
            const u32 code = lzw->codes[index];
            run.at = lzw->places[index], run.end = lzw->places[index + 1];
            run.link = code < FIRST_STRING ? code : COPY + lzw->places[code - FIRST_STRING];
        }
        resolve(lzw->links, output, base, limit, &unused);
    }
}

// Bytes below the wanted rows are only counted.
DEVICE u32 decode_lzw(Lzw *lzw, const Tile *tile, Stream stream) {
    u32 status = GOES_ON, length = 0;
    if (stream.length >= 2 && code_at(stream, 0, 9) != CLEAR) status = BAD_START;
    for (u32 bit = 9, parts = 1; status == GOES_ON; parts++) {
        const u32 count = unpack_part(lzw, stream, bit, &status);
        const u32 base = length;
        length = place_strings(lzw, count, base);
        expand_strings(lzw, count, tile->output, base, min(length, tile->bottom * tile->row_bytes));
        bit += bits_before(count + 1);
        if (length > LONGEST_LZW) status = TOO_LONG;
        if (parts > tile->most_parts) status = TOO_MANY_PARTS;
    }
    return report_of(status, length);
}
