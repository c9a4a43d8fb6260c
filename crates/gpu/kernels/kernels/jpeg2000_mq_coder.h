// The MQ arithmetic decoder (T.800, annex C), and the contexts that the coding passes ask it about (annex D).
#pragma once

enum { FIRST_SIGN = 9, FIRST_REFINEMENT = 14, RUN = 17, UNIFORM = 18, CONTEXTS, MQ_STATES = 47 };

// Table C.2: Qe, the next state after the likelier symbol and after the other, and whether those two then swap.
TABLE u16 mq_states[MQ_STATES][4] = {
    {0x5601, 1, 1, 1},   {0x3401, 2, 6, 0},   {0x1801, 3, 9, 0},   {0x0AC1, 4, 12, 0},  {0x0521, 5, 29, 0},
    {0x0221, 38, 33, 0}, {0x5601, 7, 6, 1},   {0x5401, 8, 14, 0},  {0x4801, 9, 14, 0},  {0x3801, 10, 14, 0},
    {0x3001, 11, 17, 0}, {0x2401, 12, 18, 0}, {0x1C01, 13, 20, 0}, {0x1601, 29, 21, 0}, {0x5601, 15, 14, 1},
    {0x5401, 16, 14, 0}, {0x5101, 17, 15, 0}, {0x4801, 18, 16, 0}, {0x3801, 19, 17, 0}, {0x3401, 20, 18, 0},
    {0x3001, 21, 19, 0}, {0x2801, 22, 19, 0}, {0x2401, 23, 20, 0}, {0x2201, 24, 21, 0}, {0x1C01, 25, 22, 0},
    {0x1801, 26, 23, 0}, {0x1601, 27, 24, 0}, {0x1401, 28, 25, 0}, {0x1201, 29, 26, 0}, {0x1101, 30, 27, 0},
    {0x0AC1, 31, 28, 0}, {0x09C1, 32, 29, 0}, {0x08A1, 33, 30, 0}, {0x0521, 34, 31, 0}, {0x0441, 35, 32, 0},
    {0x02A1, 36, 33, 0}, {0x0221, 37, 34, 0}, {0x0141, 38, 35, 0}, {0x0111, 39, 36, 0}, {0x0085, 40, 37, 0},
    {0x0049, 41, 38, 0}, {0x0025, 42, 39, 0}, {0x0015, 43, 40, 0}, {0x0009, 44, 41, 0}, {0x0005, 45, 42, 0},
    {0x0001, 45, 43, 0}, {0x5601, 46, 46, 0},
};

// A neighbourhood has three columns of three samples, at bits 0, 4 and 8. Its own sample is bit 5.
enum { NEIGHBOURS = 0x757, STRAIGHT_NEIGHBOURS = 0x252, DIAGONAL_NEIGHBOURS = 0x505 };

typedef struct {
    // Entry 2 s + m is state s with the likelier symbol m: Qe in the high half, then a byte for the entry
    // after the other symbol, then seven bits for the entry after m, then m.
    u32 entries[2 * MQ_STATES];
    // Each thread's current entries, in a bank of its own.
    u32 contexts[CONTEXTS * BLOCK_THREADS];
    // By the significant neighbours, with the orientation in bits 3 and 7.
    u8 significance[0x800];
    // By the negative straight neighbours, each with its significance one bit lower: twice the context, plus
    // one if the decoded sign is to be flipped.
    u8 sign[0x380];
} MqTables;

// Table D.1.
DEVICE int significance_context(u32 index) {
    int across = __popc(index & 0x202), upright = __popc(index & 0x050), diagonal = __popc(index & DIAGONAL_NEIGHBOURS);
    if ((index & 0x88) == 0x88) {
        int straight = across + upright;
        return diagonal > 2 ? 8 : diagonal == 2 ? 6 + min(straight, 1) : 3 * diagonal + min(straight, 2);
    }
    int strong = index & 0x08 ? upright : across, weak = across + upright - strong;
    if (strong) return strong == 2 ? 8 : weak ? 7 : diagonal ? 6 : 5;
    return weak ? 2 + weak : min(diagonal, 2);
}

// Tables D.2 and D.3.
DEVICE int sign_context(u32 index) {
    int across = __popc(index & 0x101) - 2 * __popc(index & 0x202);
    int upright = __popc(index & 0x028) - 2 * __popc(index & 0x050);
    int leaning = 3 * max(min(across, 1), -1) + max(min(upright, 1), -1);
    return 2 * (FIRST_SIGN + abs(leaning)) + (leaning < 0);
}

DEVICE void fill_mq_tables(MqTables *tables) {
    if (threadIdx.x < 2 * MQ_STATES) {
        const u16 *state = mq_states[threadIdx.x / 2];
        u32 likelier = threadIdx.x & 1, kept = 2 * state[1] + likelier, other = 2 * state[2] + (likelier ^ state[3]);
        tables->entries[threadIdx.x] = (u32)state[0] << 16 | other << 9 | kept << 1 | likelier;
    }
    for (u32 index = threadIdx.x; index < sizeof tables->significance; index += BLOCK_THREADS)
        tables->significance[index] = (u8)significance_context(index);
    for (u32 index = threadIdx.x; index < sizeof tables->sign; index += BLOCK_THREADS)
        tables->sign[index] = (u8)sign_context(index);
}

typedef struct {
    // The registers C and A, both at the top of their words. Under C's 16 bits lie `spare` more of the stream.
    u64 code;
    u32 interval;
    int spare;
    // The word at `at`, loaded long before it is needed.
    u32 next;
    const u32 *at;
    // All ones if the last byte taken was 0xFF.
    u32 after_ff;
    // The shared entries, and this thread's first context.
    const u32 *entries;
    u32 *contexts;
} Coder;

// Table D.7.
DEVICE void reset_contexts(Coder *coder) {
    for (int context = 0; context < CONTEXTS; context++) {
        int state = context == 0 ? 4 : context == RUN ? 3 : context == UNIFORM ? 46 : 0;
        coder->contexts[context * BLOCK_THREADS] = coder->entries[2 * state];
    }
}

DEVICE void start_segment(Coder *coder, const u32 *segment, int raw) {
    coder->code = 0;
    coder->interval = 0x80000000u;
    coder->spare = raw ? -16 : -15;
    coder->at = segment + 1;
    coder->next = *coder->at;
    coder->after_ff = 0;
}

// Takes four bytes. A marker ends the reading, at the latest in the segment's padding, and ones follow it.
DEVICE void refill(Coder *coder) {
    u32 word = swap_bytes(coder->next), ended = 0;
    if (!(has_ff(word) | coder->after_ff)) {
        coder->code += (u64)word << (16 - coder->spare);
        coder->spare += 32;
    } else {
        NO_UNROLL
        for (int taken = 0; taken < 4; taken++, word <<= 8) {
            ended |= word >= 0x90000000u ? coder->after_ff : 0;
            u32 byte = (word | ended) >> 24;
            coder->spare += coder->after_ff & ~ended ? 7 : 8;
            coder->code += (u64)byte << (48 - coder->spare);
            coder->after_ff = byte == 0xFF ? ~0u : 0;
        }
    }
    coder->next = ~0u;
    if (!ended) coder->next = *++coder->at;
}

// One decision. Its only branch is the refill, so the lanes of a warp stay together.
DEVICE u32 decide(Coder *coder, u32 context) {
    u32 *slot = coder->contexts + context * BLOCK_THREADS, entry = *slot;
    if (coder->spare < 0) refill(coder);
    u32 estimate = entry & 0xFFFF0000u, rest = coder->interval - estimate, high = (u32)(coder->code >> 32);
    int in_lower = high < estimate, surprise = in_lower != (rest < estimate);
    u32 interval = in_lower ? estimate : rest, shift = __clz(interval);
    u32 following = coder->entries[(surprise ? entry >> 9 : entry >> 1) & 0x7F];
    if ((int)interval >= 0) *slot = following;
    coder->interval = interval << shift;
    coder->code = ((u64)(in_lower ? high : high - estimate) << 32 | (u32)coder->code) << shift;
    coder->spare -= shift;
    return (entry & 1) ^ surprise;
}

// One bit of a pass that bypasses the coder.
DEVICE u32 raw_bit(Coder *coder) {
    if (coder->spare < 0) refill(coder);
    u32 bit = (u32)(coder->code >> 63);
    coder->code <<= 1;
    coder->spare--;
    return bit;
}
