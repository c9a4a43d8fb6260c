// The bit streams in an HT block's segments (T.814, clause 7.1).
#pragma once

// Gives bits from the low end of each byte, and goes either way through the bytes.
typedef struct {
    u64 bits;
    int count;
    const u32 *words;
    // The place of `next` in `words`, and the bytes not yet taken.
    int at, left;
    // Words that are loaded long before they are needed. Only a backward reader has the last two.
    u32 next, last_byte, high, skew;
} Reader;

DEVICE void drop_bits(Reader *reader, u32 count) {
    reader->bits >>= count;
    reader->count -= count;
}

// The bytes of `word` that are part of the stream, and `fill` for the others.
DEVICE u32 take_word(Reader *reader, u32 word, u32 fill) {
    u32 real = __funnelshift_lc(~0u, 0, 8 * reader->left);
    reader->left = max(reader->left - 4, 0);
    return (word & real) | (fill & ~real);
}

// Adds a word, less the top bits that are set in `stuffing`.
DEVICE void add_word(Reader *reader, u32 word, u32 stuffing) {
    u32 count = 32;
    while (stuffing) {
        u32 below = (1u << (31 - __clz(stuffing))) - 1;
        word = (word & below) | (word >> 1 & ~below);
        stuffing &= below;
        count--;
    }
    reader->bits |= (u64)word << reader->count;
    reader->count += count;
}

// Reads a segment's first `len` bytes.
DEVICE Reader forward(const u32 *segment, int len) {
    Reader reader = {0, 0, segment + 1, 0, len, segment[1]};
    return reader;
}

// Adds 28 to 32 bits, to at most 32. The byte after 0xFF has seven.
DEVICE void refill_forward(Reader *reader, u32 fill) {
    u32 word = take_word(reader, reader->next, fill), before = word << 8 | reader->last_byte;
    if (reader->left) reader->next = reader->words[++reader->at];
    reader->last_byte = word >> 24;
    add_word(reader, word, ((before & 0x7F7F7F7Fu) + 0x01010101u) & before & 0x80808080u);
}

// Reads a segment's bytes from before `end` down to `start`.
DEVICE Reader backward(const u32 *segment, int start, int end, u32 last_byte) {
    Reader reader = {0, 0, segment, end / 4, end - start, segment[end / 4], last_byte, segment[end / 4 + 1], 8u * (end % 4)};
    return reader;
}

// As `refill_forward`. A byte whose low seven bits are ones has only those, if it follows one above 0x8F.
DEVICE void refill_backward(Reader *reader) {
    u32 word = take_word(reader, swap_bytes(__funnelshift_r(reader->next, reader->high, reader->skew)), 0);
    u32 before = word << 8 | reader->last_byte, large = ((before & 0x7F7F7F7Fu) + 0x70707070u) & before;
    reader->high = reader->next;
    if (reader->at) reader->next = reader->words[--reader->at];
    reader->last_byte = word >> 24;
    add_word(reader, word, ((word & 0x7F7F7F7Fu) + 0x01010101u) & large & 0x80808080u);
}

// The adaptive run-length decoder, MEL.
typedef struct {
    const u8 *bytes;
    int at, len, count;
    u32 byte, state;
    // Twice the zeros that are due, plus one if a one follows them.
    u32 due;
} Runs;

DEVICE u32 run_bit(Runs *runs) {
    if (!runs->count) {
        runs->count = runs->byte == 0xFF ? 7 : 8;
        // The segment's last 12 bits hold a length, and count as ones.
        int rest = runs->len - runs->at;
        runs->byte = rest < 2 ? 0xFF : runs->bytes[runs->at++] | (rest == 2 ? 0x0F : 0);
    }
    return runs->byte >> --runs->count & 1;
}

DEVICE u32 run_symbol(Runs *runs) {
    if (!runs->due) {
        u32 exponent = (u32)(0x5433222111000ull >> 4 * runs->state) & 7;
        if (run_bit(runs)) {
            runs->due = 2u << exponent;
            runs->state = min(runs->state + 1, 12u);
        } else {
            NO_UNROLL
            for (; exponent; exponent--) runs->due |= run_bit(runs) << exponent;
            runs->due |= 1;
            runs->state = max(runs->state, 1u) - 1;
        }
    }
    u32 one = runs->due == 1;
    runs->due -= 2 - one;
    return one;
}
