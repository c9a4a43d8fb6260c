// Finds where every block of a JPEG scan starts, and its DC value, with one block of threads for each tile.
//
// Huffman codes fall into step by themselves (Weissenberger and Schmidt, arXiv 2111.09219). So the scan is
// cut into slices, each is walked from a guess, and a slice is walked again whenever the one before it ends
// somewhere new. The first slice starts right, so this ends, at worst after a round for each slice.

#include "jpeg.h"
#include "sums.h"

enum { MOST_THREADS = 1024, SHORTEST_SLICE = 128 };

KERNEL(jpeg_tables, 256, Batch, batch) {
    const Code code = batch.codes[blockIdx.x];
    u32 index = blockIdx.y * blockDim.x + threadIdx.x, is_short = index < LONG_INDEX;
    u32 next = is_short ? index << (16 - SHORT_BITS) : min(index + (LONG_FROM - LONG_INDEX), 0xFFFFu);
    batch.lookups[blockIdx.x * LOOKUP + index] =
        (u16)search_code(batch.streams + code.counts, code.is_dc, next, is_short ? SHORT_BITS : 16);
}

// Four bytes of a stuffed scan, with a bit for each that is data, and for each that names a marker.
typedef struct {
    u32 bytes, kept, restarts, ends;
} Quad;

// The byte before a scan is the end of its header, and the byte after it starts a marker.
DEVICE Quad read_quad(const u8 *scan, u32 at, u32 len) {
    Quad quad = {0, 0, 0, 0};
    u32 near[6];
    UNROLL
    for (u32 i = 0; i < 6; i++) near[i] = (scan - 1)[min(at + i, len + 1)];
    UNROLL
    for (u32 i = 0; i < 4; i++) {
        u32 byte = near[i + 1], inside = at + i < len, escaped = near[i] == 0xFF && byte != 0xFF;
        u32 restart = (byte & 0xF8) == 0xD0;
        quad.bytes |= byte << 8 * i;
        quad.kept |= (inside && (byte == 0xFF ? near[i + 2] == 0 : !escaped)) << i;
        quad.restarts |= (inside && escaped && restart) << i;
        quad.ends |= (inside && escaped && byte && !restart) << i;
    }
    return quad;
}

// Writes the scan's data as big-endian words, and the bit at which each interval ends. Gives the data's bytes.
DEVICE u32 unstuff(const Batch *batch, const Tile *tile, u32 intervals, u32 *status) {
    __shared__ u32 first_marker;
    const u8 *scan = batch->streams + tile->scan;
    u8 *out = batch->work + tile->words;
    u32 *ends = (u32 *)(batch->work + tile->restarts);
    u32 lane = threadIdx.x % 32, len = tile->scan_bytes, kept, restarts;
    // Each warp takes one stretch, 128 bytes at a time.
    u32 stretch = (len / (4 * blockDim.x) + 1) * 128, start = threadIdx.x / 32 * stretch + 4 * lane;
    if (threadIdx.x == 0) first_marker = len;
    for (;;) {
        __syncthreads();
        kept = restarts = 0;
        u32 marker = len;
        for (u32 at = start; at < min(start + stretch, len); at += 128) {
            Quad quad = read_quad(scan, at, len);
            kept += __popc(quad.kept), restarts += __popc(quad.restarts);
            if (quad.ends) marker = min(marker, at + __ffs(quad.ends) - 2);
        }
        if (marker < len) atomicMin(&first_marker, marker);
        __syncthreads();
        if (first_marker == len) break;
        // Any other marker ends the scan. None comes before it, so the next count is the last.
        len = first_marker;
    }
    u32 all_kept, all_restarts;
    kept = __shfl_sync(ALL_LANES, sum_before(kept, &all_kept), 0);
    restarts = __shfl_sync(ALL_LANES, sum_before(restarts, &all_restarts), 0);
    for (u32 at = start; at - 4 * lane < min(start - 4 * lane + stretch, len); at += 128) {
        Quad quad = read_quad(scan, at, len);
        u32 own = __popc(quad.kept) | __popc(quad.restarts) << 16, through = sum_up_to_lane(own);
        u32 to = kept + ((through - own) & 0xFFFF), restart = restarts + ((through - own) >> 16);
        UNROLL
        for (u32 i = 0; i < 4; i++)
            if (quad.kept >> i & 1) out[to + __popc(quad.kept & ((1u << i) - 1)) ^ 3] = (u8)(quad.bytes >> 8 * i);
        for (u32 left = quad.restarts; left && restart < intervals; left &= left - 1, restart++) {
            u32 i = __ffs(left) - 1;
            ends[restart] = 8 * (to + __popc(quad.kept & ((1u << i) - 1)));
            if ((quad.bytes >> 8 * i & 7) != restart % 8) atomicMax(status, (u32)BAD_RESTART);
        }
        through = __shfl_sync(ALL_LANES, through, 31);
        kept += through & 0xFFFF, restarts += through >> 16;
    }
    if (threadIdx.x < 4 * SPARE_WORDS + 4 - all_kept % 4) out[all_kept + threadIdx.x ^ 3] = 0;
    if (threadIdx.x == 0) {
        // Some encoders put a marker after the last interval too. That interval's blocks must end before it.
        if (all_restarts < intervals) ends[intervals - 1] = 8 * all_kept;
        if (all_restarts + 1 < intervals || all_restarts > intervals) atomicMax(status, (u32)BAD_RESTART);
    }
    return all_kept;
}

// What a thread knows of its tile while it walks a slice.
typedef struct {
    const u32 *words, *ends;
    const u16 *lookups;
    const u32 *codes;
    Block *blocks;
    u32 *status;
    u32 dc, ac, period, intervals, interval_blocks, all_blocks;
    u32 content; // The first whole byte from which all are zeros, or all are ones, in bits.
} Scan;

// How a slice is entered: the bits that the last one overshot by, the place in the block, and three times
// the block's place in the period.
#define ENTRY(overshoot, place, phase) ((overshoot) | (place) << 5 | (phase) << 11)

// The first interval that ends after `bit`.
DEVICE u32 interval_of(const Scan *scan, u32 bit) {
    u32 low = 0, high = scan->intervals - 1;
    while (low < high) {
        u32 middle = (low + high) / 2;
        if (scan->ends[middle] > bit) high = middle;
        else low = middle + 1;
    }
    return low;
}

// Walks from `start` to `end`, and gives the next slice's entry. `block` counts the blocks that end here,
// from the last restart if there is one. On the `last` walk it is the number of the current block, and the
// blocks are checked and written down.
DEVICE u32 walk(const Batch *batch, const Scan *scan, u32 start, u32 end, u32 interval, u32 entry, u32 *block, const int last) {
    u32 bit = start + (entry & 31), place = entry >> 5 & 63, phase = entry >> 11, error = 0;
    for (;;) {
        u32 limit = scan->ends[interval], stop = min(end, limit);
        u32 full = min((interval + 1) * scan->interval_blocks, scan->all_blocks);
        Bits bits = bits_at(scan->words, min(bit, limit));
        while (bits.bit < stop && !(last && *block >= full)) {
            u32 code = (place ? scan->ac : scan->dc) >> phase & 7;
            u32 next = peek(&bits), symbol = scan->lookups[code * LOOKUP + lookup_index(next)];
            if (!symbol) symbol = long_symbol(batch, scan->codes[code], next);
            skip(&bits, BITS(symbol));
            if (last && !place) {
                Block found = {bits.bit, (u32)value_of(symbol, next)};
                scan->blocks[*block] = found;
            }
            place += ADVANCE(symbol);
            if (place >= 64) {
                if (last && place > 64 && ADVANCE(symbol) != END_OF_BLOCK)
                    error = max(error, (u32)(ADVANCE(symbol) == NO_CODE ? BAD_CODE : PAST_BLOCK));
                place = 0, ++*block, phase = phase + 3 == 3 * scan->period ? 0 : phase + 3;
                // An interval's last block ends in its last byte. Writers pad a scan with zeros or with ones.
                if (last && *block == full && bits.bit > limit) error = max(error, (u32)ENDS_EARLY);
                if (last && *block == full && bits.bit + 8 <= (full == scan->all_blocks ? scan->content : limit))
                    error = max(error, (u32)SURPLUS_DATA);
            }
        }
        bit = bits.bit;
        if (limit > end) break;
        if (last && *block < full) error = max(error, (u32)ENDS_EARLY);
        bit = limit, place = phase = 0, *block = last ? full : 0;
        if (++interval == scan->intervals) break;
    }
    if (error) atomicMax(scan->status, error);
    return ENTRY(bit - end & 31, place, phase);
}

// Turns DC differences into sums over each component's blocks so far. Restarts are allowed for later.
DEVICE void sum_dc(const Tile *tile, Block *blocks) {
    u32 share = (tile->units + blockDim.x - 1) / blockDim.x, unit_blocks = tile->unit_blocks, ignored;
    u32 first = min(threadIdx.x * share, tile->units), end = min(first + share, tile->units);
    for (u32 index = 0; index < tile->component_count; index++) {
        Block *own = blocks + tile->components[index].first;
        u32 count = tile->components[index].across * tile->components[index].down, sum = 0;
        for (u32 unit = first; unit < end; unit++)
            for (u32 at = 0; at < count; at++) sum += own[unit * unit_blocks + at].dc;
        sum = sum_before(sum, &ignored);
        for (u32 unit = first; unit < end; unit++)
            for (u32 at = 0; at < count; at++) own[unit * unit_blocks + at].dc = sum += own[unit * unit_blocks + at].dc;
    }
}

// The block's threads are a multiple of 32, and its dynamic shared memory holds the tile's lookups.
KERNEL(jpeg_scan, MOST_THREADS, Batch, batch) {
    DYNAMIC_SHARED(u16, lookups);
    __shared__ u32 counts[MOST_THREADS], queued[2], content[2], status;
    __shared__ u16 entries[MOST_THREADS], queue[MOST_THREADS];
    const Tile *tile = &batch.tiles[blockIdx.x];
    const u32 thread = threadIdx.x, threads = blockDim.x;

    if (thread == 0) status = content[0] = content[1] = queued[0] = queued[1] = 0;
    for (u32 at = thread; at < tile->code_count * (LOOKUP / 8); at += threads)
        ((uint4 *)lookups)[at] = ((const uint4 *)batch.lookups)[tile->codes[at / (LOOKUP / 8)] * (LOOKUP / 8) + at % (LOOKUP / 8)];

    Scan scan;
    scan.words = (const u32 *)(batch.work + tile->words), scan.ends = (const u32 *)(batch.work + tile->restarts);
    scan.lookups = lookups, scan.codes = tile->codes, scan.dc = tile->dc, scan.ac = tile->ac, scan.status = &status;
    scan.blocks = (Block *)(batch.work + tile->blocks), scan.period = tile->period;
    scan.intervals = (tile->units + tile->interval - 1) / tile->interval;
    scan.interval_blocks = tile->interval * tile->unit_blocks, scan.all_blocks = tile->units * tile->unit_blocks;
    const u32 kept_bits = 8 * unstuff(&batch, tile, scan.intervals, &status);
    __syncthreads();
    const u32 all_bits = scan.ends[scan.intervals - 1];
    // Reading every word in order also brings them into this multiprocessor's cache.
    u32 past_ones = 0, past_zeros = 0;
    for (u32 at = thread; at * 32 < kept_bits; at += threads) {
        u32 ones = scan.words[at], zeros = ~ones & ~0u << (32 - min(kept_bits - at * 32, 32u));
        if (ones) past_ones = at * 32 + 33 - __ffs(ones);
        if (zeros) past_zeros = at * 32 + 33 - __ffs(zeros);
    }
    atomicMax(&content[0], past_ones), atomicMax(&content[1], past_zeros);
    entries[thread] = 0, queue[thread] = (u16)thread;
    // An empty first interval ends in no slice, so no walk would miss its blocks.
    u32 early = max(status, scan.ends[0] || status ? 0u : (u32)ENDS_EARLY);
    if (early) {
        if (thread == 0) batch.statuses[blockIdx.x] = early;
        return;
    }
    __syncthreads();
    scan.content = (min(content[0], content[1]) + 7) / 8 * 8;

    const u32 slice_bits = max((all_bits + threads - 1) / threads, (u32)SHORTEST_SLICE);
    const u32 slices = (all_bits + slice_bits - 1) / slice_bits;
    // The slices that are due go to the first threads, so that few warps have to run.
    for (u32 round = 0, due = slices; due; round ^= 1) {
        u32 slice = queue[thread], entry = entries[slice], count = 0;
        __syncthreads();
        if (thread == 0) queued[round ^ 1] = 0;
        if (thread < due) {
            u32 start = slice * slice_bits, end = min(start + slice_bits, all_bits);
            entry = walk(&batch, &scan, start, end, interval_of(&scan, start), entry, &count, 0);
            counts[slice] = count;
            if (slice + 1 < slices && entry != entries[slice + 1])
                entries[slice + 1] = (u16)entry, queue[atomicAdd(&queued[round], 1u)] = (u16)(slice + 1);
        }
        __syncthreads();
        due = queued[round];
    }

    u32 ignored, before = sum_before(thread < slices ? counts[thread] : 0, &ignored);
    counts[thread] = before;
    __syncthreads();
    if (thread < slices) {
        u32 start = thread * slice_bits, interval = interval_of(&scan, start), block = before;
        if (interval) block += interval * scan.interval_blocks - counts[(scan.ends[interval - 1] - 1) / slice_bits];
        walk(&batch, &scan, start, min(start + slice_bits, all_bits), interval, entries[thread], &block, 1);
    }
    __syncthreads();
    if (!status) sum_dc(tile, scan.blocks);
    else if (thread == 0) batch.statuses[blockIdx.x] = status;
}
