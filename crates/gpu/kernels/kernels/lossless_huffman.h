// Deflate's Huffman codes (RFC 1951, section 3.2.2), built in shared memory from their lengths.
#pragma once

#include "lossless.h"

enum { LONGEST_CODE = 15, ALL_CODES = 1 << LONGEST_CODE, MOST_SYMBOLS = 288, NO_SYMBOL = 511 };

// Here a code is padded to LONGEST_CODE bits, first bit highest, so that longer codes are larger numbers.
typedef struct {
    u32 ends[LONGEST_CODE + 1];   // For each length, the number after its last code.
    u16 firsts[LONGEST_CODE + 1]; // For each length, the place of its first symbol.
    u16 symbols[MOST_SYMBOLS];    // In the order of their codes.
} Code;

// An entry is a symbol and the length of its code. In a lookup, 0 stands for a code too long for it.
#define ENTRY(symbol, length) ((symbol) << 4 | (length))
#define SYMBOL(entry) ((entry) >> 4)
#define LENGTH(entry) ((entry) & 15)

// The entry for the code that `next` starts with, first bit lowest. It is known to have at least `length` bits.
DEVICE u32 search(const Code *code, u32 next, u32 length) {
    const u32 padded = __brev(next) >> (32 - LONGEST_CODE);
    NO_UNROLL
    while (length <= LONGEST_CODE && padded >= code->ends[length]) length++;
    if (length > LONGEST_CODE) return ENTRY(NO_SYMBOL, 1);
    const u32 rank = (padded - code->ends[length - 1]) >> (LONGEST_CODE - length);
    return ENTRY((u32)code->symbols[code->firsts[length] + rank], length);
}

DEVICE u32 look_up(const Code *code, const u16 *lookup, u32 lookup_bits, u32 next) {
    const u32 entry = lookup[next & ((1 << lookup_bits) - 1)];
    return entry ? entry : search(code, next, lookup_bits + 1);
}

// Sorts `count` symbols by the lengths of their codes. A whole warp must call it, and each lane takes one length.
DEVICE void sort_symbols(Code *code, const u8 *lengths, u32 count) {
    const u32 length = threadIdx.x % 32, has_codes = length - 1 < LONGEST_CODE;
    u32 own = 0;
    if (has_codes)
        for (u32 symbol = 0; symbol < count; symbol++) own += lengths[symbol] == length;
    const u32 end = sum_up_to_lane(has_codes ? own << (LONGEST_CODE - length) : 0);
    u32 place = sum_up_to_lane(own) - own;
    if (length <= LONGEST_CODE) code->ends[length] = end, code->firsts[length] = (u16)place;
    if (own)
        for (u32 symbol = 0; symbol < count; symbol++)
            if (lengths[symbol] == length) code->symbols[place++] = (u16)symbol;
}

DEVICE int is_complete(const Code *code) { return code->ends[LONGEST_CODE] == ALL_CODES; }

// As zlib does, this allows a gap only in a code of one symbol or none.
DEVICE int is_usable(const Code *code) {
    return is_complete(code) || (code->ends[LONGEST_CODE] == code->ends[1] && code->ends[1] < ALL_CODES);
}

// The whole block must call it.
DEVICE void fill_lookup(const Code *code, u16 *lookup, u32 lookup_bits) {
    for (u32 next = threadIdx.x; next < 1u << lookup_bits; next += THREADS) {
        const u32 entry = search(code, next, 1);
        lookup[next] = (u16)(LENGTH(entry) <= lookup_bits ? entry : 0);
    }
}
