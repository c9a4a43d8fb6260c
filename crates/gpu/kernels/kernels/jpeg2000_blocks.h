// What the two block decoders share: their tables of work, and a scan over a block's state.
//
// Both leave a coefficient as twice the middle of the interval that its bits allow, with its sign.
#pragma once

enum { BLOCK_THREADS = 128 };
enum { BYPASS = 1, RESET_CONTEXTS = 2, TERMINATE_ALL = 4, CAUSAL = 8, SEGMENT_SYMBOLS = 32 };
// Mirrors `verdict` in src/jpeg2000/mod.rs.
enum { BAD_SEGMENT_SYMBOL = 1, BAD_SUFFIX_LENGTH, BAD_QUAD };

// Mirrors `Block` in src/jpeg2000/tables.rs.
typedef struct __align__(8) {
    // In words of `data`. A codeword segment is its length, its bytes, and two to five bytes of 0xFF.
    u32 data;
    // In words of `work`, which starts as zeros: the first coefficient, and the cells.
    u32 out, cells;
    // An HT block with a stride of 0 is only checked.
    u16 tile, stride, width, height;
    // `detail` is an MQ block's orientation, or the largest exponent that an HT block may hold.
    u8 passes, plane, style, detail;
} Block;

typedef struct {
    const Block *blocks;
    // For each warp, 32 times its first block, plus the number of its other blocks.
    const u32 *warps, *data;
    u32 *work, *statuses;
    u64 warp_count;
} Blocks;

// This thread's block, or null.
DEVICE const Block *own_block(const Blocks *all) {
    u32 warp = blockIdx.x * (BLOCK_THREADS / 32) + threadIdx.x / 32;
    if (warp >= all->warp_count || threadIdx.x % 32 > all->warps[warp] % 32) return 0;
    return all->blocks + all->warps[warp] / 32 + threadIdx.x % 32;
}

DEVICE const u32 *next_segment(const u32 *segment) { return segment + 1 + (segment[0] + 5) / 4; }
DEVICE u32 swap_bytes(u32 word) { return __byte_perm(word, 0, 0x0123); }
DEVICE u32 has_ff(u32 word) { return (~word - 0x01010101u) & word & 0x80808080u; }
DEVICE u32 lowest(u32 bits) { return bits & (0 - bits); }

// A cell is 8 columns of a stripe of 4 rows. Sample (x, y) is bit 4 x + y of each of its four words, so the
// order of the bits is the order of the scan. The words say which samples are significant, negative, coded in
// this plane's first pass, and refined before. Cells of zeros lie round the block, so no edge needs a test.
#define TOP_ROW 0x11111111u
#define BOTTOM_ROW 0x88888888u

// `cell_words` in src/jpeg2000/tile.rs mirrors these three.
DEVICE int cell_pitch(const Block *block) { return max((block->width + 7) / 8 + 1, 3); }
DEVICE int stripe_count(const Block *block) { return (block->height + 3) / 4; }

// After the cells, an MQ block has the magnitude bits of each plane, one word for each cell.
DEVICE u32 first_plane(const Block *block) {
    return block->cells + 4 * ((stripe_count(block) + 2) * cell_pitch(block) + 2);
}

DEVICE uint4 *first_cell(const Block *block, u32 *work) { return (uint4 *)(work + block->cells) + cell_pitch(block); }

// One word of a cell. `rim` has the row above the cell in its top row, and the row below in its bottom row.
typedef struct {
    u32 own, rim;
} Flags;

typedef struct {
    Flags significant, negative;
    u32 visited, refined;
} Cell;

// Three cells of a stripe in registers, and the loads for the fourth under way.
typedef struct {
    Cell left, middle, right;
    uint4 ahead, above, below;
    uint4 *at;
    int pitch;
    u32 below_mask;
} Scan;

// Moves one cell on. A pitch of 3 or more keeps the loads behind the stores of the stripe above.
DEVICE void advance(Scan *scan) {
    scan->left = scan->middle;
    scan->middle = scan->right;
    scan->right.significant.own = scan->ahead.x;
    scan->right.significant.rim = (scan->above.x >> 3 & TOP_ROW) | (scan->below.x << 3 & scan->below_mask);
    scan->right.negative.own = scan->ahead.y;
    scan->right.negative.rim = (scan->above.y >> 3 & TOP_ROW) | (scan->below.y << 3 & scan->below_mask);
    scan->right.visited = scan->ahead.z;
    scan->right.refined = scan->ahead.w;
    const uint4 *ahead = ++scan->at + 2;
    scan->ahead = *ahead;
    scan->above = ahead[-scan->pitch];
    scan->below = ahead[scan->pitch];
}

// A scan that stands just before the block's first cell.
DEVICE Scan start_scan(const Block *block, u32 *work) {
    Scan scan = {0};
    scan.at = first_cell(block, work) - 3;
    scan.pitch = cell_pitch(block);
    scan.below_mask = block->style & CAUSAL ? 0 : BOTTOM_ROW;
    advance(&scan);
    advance(&scan);
    return scan;
}

DEVICE void store_cell(const Scan *scan) {
    const Cell *cell = &scan->middle;
    *scan->at = make_uint4(cell->significant.own, cell->negative.own, cell->visited, cell->refined);
}

// The samples of the cell at (column, stripe) that lie in the block.
DEVICE u32 inside(const Block *block, int column, int stripe) {
    u32 rows = TOP_ROW * ((1u << min(block->height - 4 * stripe, 4)) - 1);
    return rows & __funnelshift_lc(~0u, 0, max(4 * block->width - 32 * column, 0));
}

// The samples, and those straight above and below them in the cell.
DEVICE u32 taller(u32 samples) { return samples | (samples << 1 & ~TOP_ROW) | (samples >> 1 & ~BOTTOM_ROW); }

// The samples of the middle cell that have a significant neighbour.
DEVICE u32 near_significant(const Scan *scan) {
    Flags left = scan->left.significant, middle = scan->middle.significant, right = scan->right.significant;
    u32 upright = (middle.own << 1 & ~TOP_ROW) | (middle.own >> 1 & ~BOTTOM_ROW) | middle.rim;
    u32 columns = upright | middle.own;
    return upright | __funnelshift_l(taller(left.own) | left.rim, columns, 4) |
           __funnelshift_r(columns, taller(right.own) | right.rim, 4);
}

// The neighbours of one sample that come after it in its cell.
DEVICE u32 later_neighbours(u32 sample) { return (sample << 1 & ~TOP_ROW) | taller(sample) << 4; }
