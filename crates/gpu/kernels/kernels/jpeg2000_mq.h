// The three coding passes of T.800's annex D, with one lane for each block.
//
// The lanes of a warp go through the same kind of pass, and the same cell, together. In a cell, each jumps from
// one of its own samples to the next, so a cell costs what its busiest lane needs.
#pragma once

#include "jpeg2000_mq_coder.h"

// One kind of flag round the middle cell, moved up by 5 bits so that a sample's neighbourhood starts at the
// sample's own bit. For the top and bottom rows, `rim` has the flags that `own` lacks.
typedef struct {
    u32 own_low, own_high, rim_low, rim_high;
} Surround;

DEVICE u32 spread_rim(u32 low, u32 high) {
    return (__funnelshift_l(low, high, 4) & TOP_ROW) | (__funnelshift_l(low, high, 6) & ~TOP_ROW);
}

DEVICE Surround surround(Flags left, Flags middle, Flags right) {
    Surround flags = {__funnelshift_l(left.own, middle.own, 5), __funnelshift_l(middle.own, right.own, 5),
                      spread_rim(left.rim, middle.rim), spread_rim(middle.rim, right.rim)};
    return flags;
}

DEVICE void set_flag(Flags *middle, Surround *flags, u32 sample) {
    middle->own |= sample;
    flags->own_low |= sample << 5;
    flags->own_high |= sample >> 27;
}

DEVICE u32 neighbourhood(const Surround *flags, u32 place) {
    u32 from_rim = (u32)(0x444000000111ull >> 12 * (place & 3));
    return (__funnelshift_r(flags->own_low, flags->own_high, place) & ~from_rim) |
           (__funnelshift_r(flags->rim_low, flags->rim_high, place) & from_rim);
}

// A block while it is decoded.
typedef struct {
    Block block;
    Coder coder;
    const MqTables *tables;
    u32 *work;
    // The magnitude bits of the current plane.
    u32 *bits;
    u32 orientation;
} Mq;

// What the passes that find significant samples know of a cell.
typedef struct {
    Surround significant, negative;
} Around;

DEVICE Around around(const Scan *scan) {
    Around both = {surround(scan->left.significant, scan->middle.significant, scan->right.significant),
                   surround(scan->left.negative, scan->middle.negative, scan->right.negative)};
    return both;
}

// Decodes the sign of the sample at bit `place`, whose significant neighbours are `near`, and records it.
DEVICE void make_significant(Mq *mq, Scan *scan, Around *flags, u32 place, u32 near, int raw) {
    u32 sample = 1u << place, negative;
    if (raw) {
        negative = raw_bit(&mq->coder);
    } else {
        u32 signs = neighbourhood(&flags->negative, place) & STRAIGHT_NEIGHBOURS;
        u32 context = mq->tables->sign[signs | (near & STRAIGHT_NEIGHBOURS) >> 1];
        negative = decide(&mq->coder, context >> 1) ^ (context & 1);
    }
    set_flag(&scan->middle.significant, &flags->significant, sample);
    set_flag(&scan->middle.negative, &flags->negative, negative ? sample : 0);
}

DEVICE void significance_pass(Mq *mq, int raw) {
    Scan scan = start_scan(&mq->block, mq->work);
    for (int stripe = 0; stripe < stripe_count(&mq->block); stripe++) {
        NO_UNROLL
        for (int column = 0; column < scan.pitch; column++) {
            advance(&scan);
            u32 open = inside(&mq->block, column, stripe) & ~scan.middle.significant.own;
            u32 waiting = open & near_significant(&scan);
            if (!waiting) continue;
            Around flags = around(&scan);
            do {
                u32 sample = lowest(waiting), place = 31 - __clz(sample), near = neighbourhood(&flags.significant, place);
                waiting ^= sample;
                scan.middle.visited |= sample;
                u32 context = mq->tables->significance[(near & NEIGHBOURS) | mq->orientation];
                if (raw ? raw_bit(&mq->coder) : decide(&mq->coder, context)) {
                    make_significant(mq, &scan, &flags, place, near, raw);
                    waiting |= open & later_neighbours(sample);
                }
            } while (waiting);
            store_cell(&scan);
        }
    }
}

DEVICE void refinement_pass(Mq *mq, int raw) {
    Scan scan = start_scan(&mq->block, mq->work);
    NO_UNROLL
    for (int cell = 0; cell < stripe_count(&mq->block) * scan.pitch; cell++) {
        advance(&scan);
        u32 members = scan.middle.significant.own & ~scan.middle.visited;
        if (!members) continue;
        u32 near = near_significant(&scan), waiting = members, bits = 0;
        do {
            u32 sample = lowest(waiting);
            u32 context = FIRST_REFINEMENT + (scan.middle.refined & sample ? 2 : (near & sample) != 0);
            waiting ^= sample;
            bits |= (raw ? raw_bit(&mq->coder) : decide(&mq->coder, context)) ? sample : 0;
        } while (waiting);
        scan.at->w = members;
        mq->bits[cell] = bits;
    }
}

// Takes a cell's eight decisions that its columns stay empty in one step, if none of them would shift the coder.
DEVICE int skip_empty_cell(Mq *mq) {
    Coder *coder = &mq->coder;
    u32 entry = coder->contexts[RUN * BLOCK_THREADS], all = 8 * (entry >> 16);
    if (entry & 1 || (coder->interval >> 16) < 0x8000 + all || (u32)(coder->code >> 48) < all) return 0;
    coder->interval -= all << 16;
    coder->code -= (u64)all << 48;
    return 1;
}

DEVICE void cleanup_pass(Mq *mq) {
    Scan scan = start_scan(&mq->block, mq->work);
    for (int stripe = 0; stripe < stripe_count(&mq->block); stripe++) {
        NO_UNROLL
        for (int column = 0; column < scan.pitch; column++) {
            advance(&scan);
            u32 visited = scan.middle.visited, before = scan.middle.significant.own;
            u32 waiting = inside(&mq->block, column, stripe) & ~before & ~visited;
            // The top samples of the columns that are coded as a run.
            u32 runs = waiting & ~near_significant(&scan);
            runs &= runs >> 2;
            runs &= runs >> 1 & TOP_ROW;
            if (runs == TOP_ROW && skip_empty_cell(mq)) waiting = 0;
            Around flags = around(&scan);
            while (waiting) {
                u32 sample = lowest(waiting), place = 31 - __clz(sample), near = neighbourhood(&flags.significant, place);
                u32 context = mq->tables->significance[(near & NEIGHBOURS) | mq->orientation], run = runs & sample;
                u32 found = decide(&mq->coder, run ? RUN : context);
                if (!found) {
                    waiting ^= run ? 15 * sample : sample;
                    continue;
                }
                // No sample of a run has a significant neighbour, so `near` holds for whichever ends it.
                NO_UNROLL
                for (u32 step = run ? 2 : 0; step; step >>= 1) place += step * decide(&mq->coder, UNIFORM);
                make_significant(mq, &scan, &flags, place, near, 0);
                waiting &= ~1u << place;
                runs &= ~(0x1Eu << place);
            }
            // The plane's top bits: of this pass's new samples, and of the first pass's.
            u32 fresh = scan.middle.significant.own & (~before | visited);
            if (fresh) atomicOr(mq->bits + stripe * scan.pitch + column, fresh);
            scan.middle.visited = 0;
            if (fresh | visited) store_cell(&scan);
        }
    }
}

// The number of planes in which a block has a pass.
DEVICE int plane_count(const Block *block) { return (block->passes + 4) / 3; }

KERNEL(jpeg2000_mq, BOUNDS(BLOCK_THREADS, 5), Blocks, all) {
    __shared__ MqTables tables;
    fill_mq_tables(&tables);
    __syncthreads();
    const Block *own = own_block(&all);
    // Passes are counted down to the last plane's cleanup, so that the lanes meet their dense planes together.
    int first = own ? 3 * (plane_count(own) - 1) : 0, warp_first = first;
    UNROLL
    for (int lanes = 16; lanes; lanes >>= 1) {
        int other = __shfl_xor_sync(ALL_LANES, warp_first, lanes);
        warp_first = max(warp_first, other);
    }
    if (!own) return;

    Mq mq = {*own};
    const Block *block = &mq.block;
    const u32 *segment = all.data + block->data;
    mq.tables = &tables;
    mq.coder.entries = tables.entries;
    mq.coder.contexts = tables.contexts + threadIdx.x;
    mq.work = all.work;
    mq.orientation = (block->detail & 1) << 3 | (block->detail & 2) << 6;
    for (int step = warp_first; step >= 0; step--) {
        __syncwarp();
        int pass = first - step, kind = step % 3;
        if (pass < 0 || pass >= block->passes) continue;
        int bypassing = block->style & BYPASS && pass >= 10, raw = bypassing && kind != 0;
        if (pass == 0 || block->style & RESET_CONTEXTS) reset_contexts(&mq.coder);
        if (pass == 0 || block->style & TERMINATE_ALL || (bypassing && kind != 1)) {
            start_segment(&mq.coder, segment, raw);
            segment = next_segment(segment);
        }
        mq.bits = all.work + first_plane(block) + (pass + 2) / 3 * stripe_count(block) * cell_pitch(block);
        if (kind == 0) {
            cleanup_pass(&mq);
            if (!(block->style & SEGMENT_SYMBOLS)) continue;
            u32 symbol = 0;
            NO_UNROLL
            for (int bit = 0; bit < 4; bit++) symbol = 2 * symbol + decide(&mq.coder, UNIFORM);
            // OpenJPEG's rate control can cut a block before the bytes that its last plane's symbols depend on.
            if (symbol != 10 && pass + 3 < block->passes) atomicMax(all.statuses + block->tile, (u32)BAD_SEGMENT_SYMBOL);
        } else if (kind == 2) {
            if (raw) significance_pass(&mq, 1);
            else significance_pass(&mq, 0);
        } else {
            if (raw) refinement_pass(&mq, 1);
            else refinement_pass(&mq, 0);
        }
    }
}

// Turns the planes of block `blockIdx.x` into coefficients, with one thread for each column of a stripe.
KERNEL(jpeg2000_assemble, BLOCK_THREADS, Blocks, all) {
    const Block block = all.blocks[blockIdx.x];
    int pitch = cell_pitch(&block), stripes = stripe_count(&block), planes = plane_count(&block);
    int last_plane = block.plane + 1 - planes, unrefined = block.passes % 3 == 2;
    for (int stripe = threadIdx.x / 64; stripe < stripes; stripe += BLOCK_THREADS / 64) {
        for (int x = threadIdx.x % 64; x < block.width; x += 64) {
            u32 cell = stripe * pitch + x / 8, shift = x % 8 * 4;
            uint4 state = first_cell(&block, all.work)[cell];
            u32 significant = state.x >> shift & 15, negative = state.y >> shift, visited = state.z >> shift;
            if (!significant) continue;
            u32 magnitudes[4] = {0, 0, 0, 0};
            for (int plane = 0; plane < planes; plane++) {
                u32 bits = all.work[first_plane(&block) + plane * stripes * pitch + cell] >> shift;
                UNROLL
                for (int y = 0; y < 4; y++) magnitudes[y] = 2 * magnitudes[y] + (bits >> y & 1);
            }
            UNROLL
            for (int y = 0; y < 4; y++) {
                // Without a cleanup pass, the last plane lacks the top bits of the samples that it found, and
                // without a refinement pass, it says nothing of the others.
                u32 value = (2 * magnitudes[y] + (visited >> y & 1 ? 3 : unrefined ? 2 : 1)) << last_plane;
                if (significant >> y & 1)
                    all.work[block.out + (4 * stripe + y) * block.stride + x] = negative >> y & 1 ? 0 - value : value;
            }
        }
    }
}
