// A zlib stream (RFC 1950) of Deflate blocks (RFC 1951).
//
// Huffman codes fall into step by themselves, as in jpeg_scan.cu. A window of a block is cut into a slice for each
// thread. Each is walked from a guess, and again whenever the one before it ends somewhere new. Then every thread
// knows where its symbols start and where their bytes go, and walks them once more to write their links.
#pragma once

#include "lossless_huffman.h"

// An odd number of words keeps the lanes of a warp in different banks.
enum { SLICE_WORDS = 9, SLICE_BITS = 32 * SLICE_WORDS };
// A window's last token reaches up to two words past it. The longest header of a block has under 80 words.
enum { WINDOW_WORDS = SLICE_WORDS * THREADS + 2, HEADER_WORDS = THREADS };
enum { DEFLATE_LINKS = 3 * STEP };
enum { LITERAL_BITS = 11, DISTANCE_BITS = 9, LENGTH_CODE_BITS = 7 };
enum { END_OF_BLOCK = 256, LITERAL_SYMBOLS = 286, DISTANCE_SYMBOLS = 30, LENGTH_CODE_SYMBOLS = 19 };
enum { STORED, FIXED, DYNAMIC };

typedef struct {
    u32 links[DEFLATE_LINKS];
    u32 window[WINDOW_WORDS];
    u32 slice_ends[THREADS];
    // While a header is read, the code of the code lengths has the distances' place.
    Code literals, distances;
    u16 literal_lookup[1 << LITERAL_BITS], distance_lookup[1 << DISTANCE_BITS];
    u8 lengths[MOST_SYMBOLS + 32];
} Deflate;

// Where decoding stands. It is the same in every thread, except for the sums.
typedef struct {
    Stream stream;
    u8 *output;
    u32 room, length;
    u32 origin; // The bit of the stream at which the window starts. `bit` and `end` count from there.
    u32 bit, end;
    Sums sums;
} Progress;

// Moves the window on to the next bit, which must not lie past the stream's end.
DEVICE void load_window(Deflate *deflate, Progress *progress, u32 words) {
    progress->origin += progress->bit / 32 * 32, progress->bit %= 32;
    progress->end = 8 * progress->stream.length - progress->origin;
    __syncthreads();
    UNROLL
    for (u32 first = 0; first < words; first += THREADS) {
        const u32 word = first + threadIdx.x;
        if (word < words) deflate->window[word] = word_at(progress->stream, progress->origin / 32 + word);
    }
    __syncthreads();
}

// The 32 bits from `bit` on.
DEVICE u32 peek(const Deflate *deflate, u32 bit) {
    return __funnelshift_r(deflate->window[bit / 32], deflate->window[bit / 32 + 1], bit);
}

DEVICE u32 low_bits(u32 value, u32 count) { return value & ((1u << count) - 1); }

DEVICE u32 take(const Deflate *deflate, u32 *bit, u32 count) {
    *bit += count;
    return low_bits(peek(deflate, *bit - count), count);
}

// A literal, which has no distance, or a copy. With a length of 0 it is neither, and `symbol` says what it is.
typedef struct {
    u32 symbol, length, distance;
} Token;

DEVICE Token read_token(const Deflate *deflate, u32 *bit) {
    u32 next = peek(deflate, *bit), entry = look_up(&deflate->literals, deflate->literal_lookup, LITERAL_BITS, next);
    Token token = {SYMBOL(entry), SYMBOL(entry) < END_OF_BLOCK, 0};
    *bit += LENGTH(entry);
    if (token.symbol <= END_OF_BLOCK || token.symbol >= LITERAL_SYMBOLS) return token;

    // The tables of section 3.2.5, as sums.
    u32 rank = token.symbol - (END_OF_BLOCK + 1), extra = rank < 8 || rank == 28 ? 0 : rank / 4 - 1;
    const u32 least = rank < 8 ? 3 + rank : rank == 28 ? 258 : 3 + ((4 + rank % 4) << extra);
    const u32 length = least + low_bits(next >> LENGTH(entry), extra);
    *bit += extra;
    next = peek(deflate, *bit), entry = look_up(&deflate->distances, deflate->distance_lookup, DISTANCE_BITS, next);
    rank = SYMBOL(entry), *bit += LENGTH(entry);
    if (rank >= DISTANCE_SYMBOLS) return token;
    extra = rank < 4 ? 0 : rank / 2 - 1;
    token.distance = (rank < 4 ? 1 + rank : 1 + ((2 + rank % 2) << extra)) + low_bits(next >> LENGTH(entry), extra);
    token.length = length, *bit += extra;
    return token;
}

// What a slice gives from some bit on: its bytes, the bit after its last token, and whether the block goes on.
typedef struct {
    u32 length, bit, status;
} Walk;

DEVICE Walk walk_slice(const Deflate *deflate, u32 start, u32 slice_end, u32 stream_end) {
    Walk walk = {0, start, GOES_ON};
    while (walk.bit < slice_end) {
        const Token token = read_token(deflate, &walk.bit);
        if (!token.length || walk.bit > stream_end) {
            walk.status = walk.bit > stream_end ? HAS_NO_END : token.symbol == END_OF_BLOCK ? ENDED : BAD_CODE;
            break;
        }
        walk.length += token.length;
    }
    return walk;
}

// Makes `total` more bytes. This thread's tokens start at `bit`, and give `length` of them from position `at` on.
// Gives whether any copy is from before the first byte.
DEVICE int expand_tokens(Deflate *deflate, Progress *progress, u32 total, u32 bit, u32 at, u32 length) {
    const u32 end = progress->length + total, own_end = at + length;
    Run run = {at, 0, at};
    int is_too_far = 0;
    for (u32 base = progress->length; base < end; base += DEFLATE_LINKS) {
        const u32 limit = min(base + DEFLATE_LINKS, end);
        while (run.at < min(limit, own_end)) {
            if (run.at == run.end) {
                const Token token = read_token(deflate, &bit);
                // A copy from too far back goes on as literals, and then as copies of the first bytes.
                const int is_copy = token.distance && token.distance <= run.at;
                is_too_far |= token.distance > run.at;
                run.link = is_copy ? COPY + run.at - token.distance : token.distance ? 0 : token.symbol;
                run.end = run.at + token.length;
            }
            write_links(&run, deflate->links, base, limit);
        }
        resolve(deflate->links, progress->output, base, limit, &progress->sums);
    }
    progress->length = end;
    return __syncthreads_or(is_too_far);
}

// Decodes a window of a block's tokens. Gives ENDED if the block ends in it.
DEVICE u32 decode_window(Deflate *deflate, Progress *progress) {
    load_window(deflate, progress, WINDOW_WORDS);
    const u32 slice = threadIdx.x, slice_end = (slice + 1) * SLICE_BITS;
    u32 start = slice ? slice * SLICE_BITS : progress->bit, first;
    Walk walk = {0, 0, GOES_ON};
    // The slices are settled up to the first that has moved. Those after the block's end do not matter.
    int has_moved = 1;
    do {
        if (has_moved) walk = walk_slice(deflate, start, slice_end, progress->end);
        deflate->slice_ends[slice] = walk.status == GOES_ON ? walk.bit : slice_end;
        __syncthreads();
        has_moved = slice && deflate->slice_ends[slice - 1] != start;
        if (has_moved) start = deflate->slice_ends[slice - 1];
        first = first_offer(has_moved || walk.status != GOES_ON || slice == THREADS - 1, 2 * slice + has_moved);
    } while (first % 2);

    const u32 last = first / 2, length = slice <= last ? walk.length : 0;
    const u32 stop = first_offer(slice == last, walk.bit << 4 | walk.status);
    u32 total;
    const u32 at = progress->length + sum_before(length, &total);
    if (total > progress->room - progress->length) return TOO_LONG;
    if (expand_tokens(deflate, progress, total, start, at, length)) return BAD_DISTANCE;
    progress->bit = stop >> 4;
    return stop & 15;
}

// One thread reads the lengths of `count` codes (section 3.2.7), and gives a status.
DEVICE u32 read_code_lengths(Deflate *deflate, u32 *bit, u32 count) {
    for (u32 at = 0, length = 0; at < count;) {
        const u32 entry = deflate->distance_lookup[low_bits(peek(deflate, *bit), LENGTH_CODE_BITS)];
        const u32 symbol = SYMBOL(entry);
        *bit += LENGTH(entry);
        if (symbol < 16) {
            deflate->lengths[at++] = (u8)(length = symbol);
            continue;
        }
        const u32 repeats = (symbol == 18 ? 11 : 3) + take(deflate, bit, symbol == 16 ? 2 : symbol == 17 ? 3 : 7);
        if ((symbol == 16 && !at) || at + repeats > count) return BAD_CODE_LENGTHS;
        if (symbol != 16) length = 0;
        for (const u32 end = at + repeats; at < end; at++) deflate->lengths[at] = (u8)length;
    }
    return deflate->lengths[END_OF_BLOCK] ? GOES_ON : BAD_CODE_LENGTHS;
}

// Builds a block's two codes from their lengths, and gives a status.
DEVICE u32 build_codes(Deflate *deflate, u32 literals, u32 distances) {
    __syncthreads();
    if (threadIdx.x / 32 == 0) sort_symbols(&deflate->literals, deflate->lengths, literals);
    if (threadIdx.x / 32 == 1) sort_symbols(&deflate->distances, deflate->lengths + literals, distances);
    __syncthreads();
    if (!is_usable(&deflate->literals) || !is_usable(&deflate->distances)) return BAD_CODE_LENGTHS;
    fill_lookup(&deflate->literals, deflate->literal_lookup, LITERAL_BITS);
    fill_lookup(&deflate->distances, deflate->distance_lookup, DISTANCE_BITS);
    return GOES_ON;
}

// Section 3.2.6.
DEVICE void set_fixed_lengths(Deflate *deflate) {
    for (u32 at = threadIdx.x; at < MOST_SYMBOLS + 32; at += THREADS)
        deflate->lengths[at] = at < 144 ? 8 : at < 256 ? 9 : at < 280 ? 7 : at < MOST_SYMBOLS ? 8 : 5;
}

TABLE u8 LENGTH_CODE_ORDER[LENGTH_CODE_SYMBOLS] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};

// Reads the rest of a dynamic block's header, and gives a status.
DEVICE u32 read_dynamic_lengths(Deflate *deflate, u32 *bit, u32 *literals, u32 *distances) {
    *literals = 257 + take(deflate, bit, 5);
    *distances = 1 + take(deflate, bit, 5);
    const u32 given = 4 + take(deflate, bit, 4), own = threadIdx.x;
    if (*literals > LITERAL_SYMBOLS || *distances > DISTANCE_SYMBOLS) return BAD_CODE_LENGTHS;
    if (own < LENGTH_CODE_SYMBOLS)
        deflate->lengths[LENGTH_CODE_ORDER[own]] = (u8)(own < given ? peek(deflate, *bit + 3 * own) & 7 : 0);
    *bit += 3 * given;
    __syncthreads();
    if (own < 32) sort_symbols(&deflate->distances, deflate->lengths, LENGTH_CODE_SYMBOLS);
    __syncthreads();
    if (!is_complete(&deflate->distances)) return BAD_CODE_LENGTHS;
    fill_lookup(&deflate->distances, deflate->distance_lookup, LENGTH_CODE_BITS);
    __syncthreads();
    const u32 status = own == 0 ? read_code_lengths(deflate, bit, *literals + *distances) : GOES_ON;
    const u32 stop = first_offer(own == 0, *bit << 4 | status);
    *bit = stop >> 4;
    return stop & 15;
}

// Copies a stored block, or as much of it as there is.
DEVICE u32 copy_stored(const Deflate *deflate, Progress *progress) {
    const u32 counts_at = (progress->bit + 7) / 8 * 8, counts = peek(deflate, counts_at);
    if (counts_at + 32 > progress->end) return HAS_NO_END;
    if ((counts & 0xFFFF) != ~counts >> 16) return BAD_BLOCK;
    const u32 from = (progress->origin + counts_at + 32) / 8;
    const u32 count = min(counts & 0xFFFF, progress->stream.length - from);
    if (count > progress->room - progress->length) return TOO_LONG;
    for (u32 at = threadIdx.x; at < count; at += THREADS)
        put_byte(progress->output, progress->length + at, progress->stream.bytes[from + at], &progress->sums);
    progress->length += count, progress->bit = counts_at + 32 + 8 * count;
    return count == (counts & 0xFFFF) ? ENDED : HAS_NO_END;
}

// Gives ENDED for a whole block.
DEVICE u32 decode_block(Deflate *deflate, Progress *progress, u32 *is_last) {
    load_window(deflate, progress, HEADER_WORDS);
    *is_last = take(deflate, &progress->bit, 1);
    const u32 type = take(deflate, &progress->bit, 2);
    if (type == STORED) return copy_stored(deflate, progress);
    u32 status = type == FIXED ? GOES_ON : BAD_BLOCK, literals = MOST_SYMBOLS, distances = 32;
    if (type == FIXED) set_fixed_lengths(deflate);
    if (type == DYNAMIC) status = read_dynamic_lengths(deflate, &progress->bit, &literals, &distances);
    if (progress->bit > progress->end) return HAS_NO_END;
    if (status == GOES_ON) status = build_codes(deflate, literals, distances);
    while (status == GOES_ON) status = decode_window(deflate, progress);
    return status;
}

// Holds the bytes to the Adler-32 that follows the last block.
DEVICE u32 check_sum(const Progress *progress) {
    enum { PRIME = 65521 };
    const u32 at = (progress->origin + progress->bit + 7) / 8;
    if (at + 4 > progress->stream.length) return HAS_NO_END;
    u32 stated = 0, plain, weighted;
    for (u32 i = 0; i < 4; i++) stated = stated << 8 | progress->stream.bytes[at + i];
    sum_before((u32)(progress->sums.plain % PRIME), &plain);
    sum_before((u32)(progress->sums.weighted % PRIME), &weighted);
    // The second sum counts the first one's starting 1 once for each byte, and a byte once for each from it on.
    const u32 low = (plain + 1) % PRIME, high = (progress->length % PRIME * low + PRIME - weighted % PRIME) % PRIME;
    return stated == (high << 16 | low) ? ENDED : BAD_CHECKSUM;
}

DEVICE u32 decode_blocks(Deflate *deflate, Progress *progress, u32 most_blocks) {
    if (progress->stream.length < 2) return HAS_NO_END;
    // The method must be Deflate, with a window of at most 32 KiB and no preset dictionary.
    const u32 header = (u32)progress->stream.bytes[0] << 8 | progress->stream.bytes[1];
    if (header % 31 || (header & 0x8F20) != 0x0800) return BAD_START;
    for (u32 blocks = 0, is_last = 0; !is_last; blocks++) {
        const u32 status = blocks < most_blocks ? decode_block(deflate, progress, &is_last) : TOO_MANY_PARTS;
        if (status != ENDED) return status;
    }
    return check_sum(progress);
}

// The checksum needs every byte, whichever rows are wanted.
DEVICE u32 decode_deflate(Deflate *deflate, const Tile *tile, Stream stream) {
    Progress progress = {stream, tile->output, tile->room, 0, 0, 16, 0, {0, 0}};
    const u32 status = decode_blocks(deflate, &progress, tile->most_parts);
    return report_of(status, progress.length);
}
