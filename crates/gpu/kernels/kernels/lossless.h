// What LZW and Deflate share: the table of tiles, and the making of bytes from literals and copies.
//
// In both, a byte of the output is a literal or a copy of an earlier byte. Threads write which as a link, in any
// order, and `resolve` then follows all the links at once.
#pragma once

#include "sums.h"

// Mirrors `Tile` in src/lossless.rs, as `Batch` does its namesake.
typedef struct {
    u8 *output;
    u32 stream, stream_bytes; // The offset is a multiple of 4.
    u32 room;                 // The bytes that `output` has.
    u32 row_bytes, samples, has_predictor;
    u32 top, bottom, right; // Of the pixels that are wanted.
    u32 most_parts;         // Deflate's blocks, or LZW's runs between clear codes.
} Tile;

typedef struct {
    const u8 *streams;
    const Tile *tiles;
    u32 *reports;
} Batch;

// How a stream ended. Mirrors `verdict` in src/lossless.rs.
enum {
    GOES_ON,
    ENDED,
    HAS_NO_END,
    TOO_LONG,
    TOO_MANY_PARTS,
    BAD_START,
    BAD_CODE,
    TABLE_OVERFLOWS,
    BAD_BLOCK,
    BAD_CODE_LENGTHS,
    BAD_DISTANCE,
    BAD_CHECKSUM,
};

// A tile's report: how its stream ended, and how many bytes it gave until then.
DEVICE u32 report_of(u32 status, u32 length) { return length << 4 | status; }

enum { THREADS = 256 };
#define NOBODY 0xFFFFFFFFu

typedef struct {
    const u8 *bytes;
    u32 length;
} Stream;

// Four bytes of a stream, the first lowest. Past its end they are zero.
DEVICE u32 word_at(Stream stream, u32 index) {
    if (4 * index + 4 <= stream.length) return ((const u32 *)stream.bytes)[index];
    u32 word = 0;
    NO_UNROLL
    for (u32 at = 4 * index; at < stream.length; at++) word |= (u32)stream.bytes[at] << 8 * (at % 4);
    return word;
}

// The value of the first thread that offers one, or NOBODY. The whole block must call it.
DEVICE u32 first_offer(int offers, u32 value) {
    __shared__ u32 firsts[THREADS / 32];
    const u32 votes = __ballot_sync(ALL_LANES, offers);
    if (threadIdx.x % 32 == (votes ? __ffs(votes) - 1u : 0u)) firsts[threadIdx.x / 32] = offers ? value : NOBODY;
    __syncthreads();
    u32 first = NOBODY;
    UNROLL
    for (u32 warp = 0; warp < THREADS / 32; warp++) first = first == NOBODY ? firsts[warp] : first;
    __syncthreads();
    return first;
}

// A link below COPY is a literal. Any other is COPY plus the position of an earlier byte.
enum { COPY = 256 };

// What is left to write of a literal or a copy: its next byte's position and link, and the position after its last.
typedef struct {
    u32 at, link, end;
} Run;

// Writes the run's links up to position `limit`. The first of `links` is for position `base`.
DEVICE void write_links(Run *run, u32 *links, u32 base, u32 limit) {
    NO_UNROLL
    for (const u32 end = min(run->end, limit); run->at < end; run->at++) links[run->at - base] = run->link++;
}

// A thread's share of the sums that Adler-32 is made from: of the bytes, and of each times its position.
typedef struct {
    u64 plain, weighted;
} Sums;

DEVICE void put_byte(u8 *output, u32 at, u32 byte, Sums *sums) {
    output[at] = (u8)byte;
    sums->plain += byte, sums->weighted += (u64)byte * at;
}

enum { STEP_LINKS = 8, STEP = STEP_LINKS * THREADS, HOPS = 3 };

// Makes up to STEP bytes, from position `base` on. Those before it are in `output`.
DEVICE void resolve_step(u32 *links, u8 *output, u32 base, u32 count, Sums *sums) {
    const u32 inside = COPY + base;
    u32 found[STEP_LINKS];
    UNROLL
    for (u32 i = 0; i < STEP_LINKS; i++) {
        const u32 own = i * THREADS + threadIdx.x;
        found[i] = own < count ? links[own] : 0;
    }
    // Each round shortens every chain of copies to a quarter.
    for (;;) {
        UNROLL
        for (u32 hop = 0; hop < HOPS; hop++) {
            UNROLL
            for (u32 i = 0; i < STEP_LINKS; i++)
                if (found[i] >= inside) found[i] = links[found[i] - inside];
        }
        int is_open = 0;
        UNROLL
        for (u32 i = 0; i < STEP_LINKS; i++) is_open |= found[i] >= inside;
        if (!__syncthreads_or(is_open)) break;
        UNROLL
        for (u32 i = 0; i < STEP_LINKS; i++) links[i * THREADS + threadIdx.x] = found[i];
        __syncthreads();
    }
    // The loads come before any store, so that their waits overlap.
    UNROLL
    for (u32 i = 0; i < STEP_LINKS; i++)
        if (found[i] >= COPY) found[i] = output[found[i] - COPY];
    UNROLL
    for (u32 i = 0; i < STEP_LINKS; i++) {
        const u32 own = i * THREADS + threadIdx.x;
        if (own < count) put_byte(output, base + own, found[i], sums);
    }
}

// Makes the bytes from position `base` to `end` out of `links`, whose room is a multiple of STEP. The whole block
// must call it, and may write new links straight afterwards.
DEVICE void resolve(u32 *links, u8 *output, u32 base, u32 end, Sums *sums) {
    __syncthreads();
    NO_UNROLL
    for (u32 at = base; at < end; at += STEP) resolve_step(links + (at - base), output, at, end - at, sums);
}
