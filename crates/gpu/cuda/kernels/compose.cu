// Copies rectangles of decoded tiles into patches, with upsampling, colour conversion, alpha and fill.
//
// The sums are those of the codec crate's convert.rs. A thread makes four pixels, which are three aligned words of
// the output. `pixel` is the plain way to one of them, and `four_pixels` the fast way for the usual planar tiles.

#include "simt.h"

enum { COLOUR_FILL, COLOUR_RGB, COLOUR_YCBCR, COLOUR_GREY, COLOUR_INVERTED_GREY };
enum { ALPHA_NONE, ALPHA_STRAIGHT, ALPHA_PREMULTIPLIED };

// Mirrors `Blit` in src/compose.rs.
typedef struct {
    const unsigned char *plane[4];
    unsigned char *out;
    unsigned out_stride, stride[4], step;
    unsigned x, y, width, height;
    unsigned chroma_width, chroma_height;
    unsigned char across, down, triangle, colour, alpha, fill[3];
} Blit;

DEVICE int sample(const Blit *blit, int plane, unsigned x, unsigned y) {
    return blit->plane[plane][(unsigned long long)y * blit->stride[plane] + x * blit->step];
}

// The chroma sample next to the one that covers `at`, on the side that `at` leans to.
DEVICE unsigned neighbour(unsigned at, unsigned count) {
    unsigned own = at / 2;
    if (at & 1) return own + 1 < count ? own + 1 : own;
    return own > 0 ? own - 1 : own;
}

DEVICE int chroma(const Blit *blit, int plane, unsigned x, unsigned y) {
    unsigned near_x = x / blit->across, near_y = y / blit->down;
    int near = sample(blit, plane, near_x, near_y);
    if (!blit->triangle) return near;
    unsigned far_y = blit->down == 2 ? neighbour(y, blit->chroma_height) : near_y;
    int centre = 3 * near + sample(blit, plane, near_x, far_y);
    if (blit->across == 1) return (centre + 1 + (int)(y & 1)) >> 2;
    unsigned far_x = neighbour(x, blit->chroma_width);
    int side = 3 * sample(blit, plane, far_x, near_y) + sample(blit, plane, far_x, far_y);
    int bias = blit->down == 2 ? (x & 1 ? 7 : 8) : (x & 1 ? 8 : 4);
    return (3 * centre + side + bias) >> 4;
}

DEVICE int saturate_byte(int value) { return value < 0 ? 0 : value > 255 ? 255 : value; }

DEVICE void ycbcr_to_rgb(int luma, int cb, int cr, int rgb[3]) {
    cb -= 128, cr -= 128;
    rgb[0] = saturate_byte(luma + ((91881 * cr + 32768) >> 16));
    rgb[1] = saturate_byte(luma + ((-22554 * cb - 46802 * cr + 32768) >> 16));
    rgb[2] = saturate_byte(luma + ((116130 * cb + 32768) >> 16));
}

DEVICE void pixel(const Blit *blit, unsigned x, unsigned y, int rgb[3]) {
    int first = sample(blit, 0, x, y), alpha_plane = 3;
    if (blit->colour == COLOUR_RGB) {
        rgb[0] = first;
        rgb[1] = chroma(blit, 1, x, y);
        rgb[2] = chroma(blit, 2, x, y);
    } else if (blit->colour == COLOUR_YCBCR) {
        ycbcr_to_rgb(first, chroma(blit, 1, x, y), chroma(blit, 2, x, y), rgb);
    } else {
        rgb[0] = rgb[1] = rgb[2] = blit->colour == COLOUR_GREY ? first : 255 - first;
        alpha_plane = 1;
    }
    if (blit->alpha != ALPHA_NONE) {
        int opacity = alpha_plane == 3 ? sample(blit, 3, x, y) : sample(blit, 1, x, y);
        int weight = blit->alpha == ALPHA_STRAIGHT ? opacity : 255;
        for (int c = 0; c < 3; c++)
            rgb[c] = saturate_byte((rgb[c] * weight + blit->fill[c] * (255 - opacity) + 127) / 255);
    }
}

DEVICE int byte_of(u32 word, int index) { return (int)(word >> 8 * index & 255); }

// Four samples of a row from column `first` on. A column outside `0..count` takes the nearest sample inside.
// It reads the aligned words that hold them, which lie inside the tile's slot.
DEVICE u32 four_samples(const Blit *blit, int plane, int first, int count, u32 y) {
    const u8 *row = blit->plane[plane] + (u64)y * blit->stride[plane];
    int low = min(max(first, 0), count - 1), high = min(max(first + 3, 0), count - 1);
    u32 picks = 0x1111 * (u32)((u64)(row + low) & 3);
    UNROLL
    for (int i = 1; i < 4; i++) picks += (u32)(min(max(first + i, low), high) - low) << 4 * i;
    return __byte_perm(*(const u32 *)((u64)(row + low) & ~3ull), *(const u32 *)((u64)(row + high) & ~3ull), picks);
}

// What `chroma` gives for four pixels from `x` on, for a plane that is whole or half as wide.
DEVICE void four_chroma(const Blit *blit, int plane, int x, u32 y, int out[4]) {
    if (blit->across == 1) {
        u32 samples = four_samples(blit, plane, x, (int)blit->chroma_width, y);
        UNROLL
        for (int i = 0; i < 4; i++) out[i] = byte_of(samples, i);
        return;
    }
    const int first = (x - 1) >> 1, count = (int)blit->chroma_width, is_tall = blit->down == 2;
    const u32 near = four_samples(blit, plane, first, count, y >> is_tall);
    const u32 far = is_tall && blit->triangle ? four_samples(blit, plane, first, count, neighbour(y, blit->chroma_height)) : near;
    int column[4];
    UNROLL
    for (int i = 0; i < 4; i++) column[i] = 3 * byte_of(near, i) + byte_of(far, i);
    // From an even `x` the pixels lie in columns 1, 1, 2 and 2, and from an odd one in 0, 1, 1 and 2.
    const int is_odd = x & 1;
    const int centre[4] = {is_odd ? column[0] : column[1], column[1], is_odd ? column[1] : column[2], column[2]};
    const int side[4] = {is_odd ? column[1] : column[0], is_odd ? column[0] : column[2], is_odd ? column[2] : column[1],
                         is_odd ? column[1] : column[3]};
    UNROLL
    for (int i = 0; i < 4; i++) {
        int bias = (x + i) & 1 ? 8 - is_tall : 4 + 4 * is_tall;
        out[i] = (3 * centre[i] + (blit->triangle ? side[i] : centre[i]) + bias) >> 4;
    }
}

DEVICE int has_fast_way(const Blit *blit) {
    int is_sampled_usually = blit->across == 2 ? blit->down <= 2 : blit->across == 1 && blit->down == 1;
    int has_three_planes = blit->colour == COLOUR_RGB || blit->colour == COLOUR_YCBCR;
    return has_three_planes && blit->step == 1 && blit->alpha == ALPHA_NONE && is_sampled_usually;
}

// Pixels that lie outside the rectangle come out as anything.
DEVICE void four_pixels(const Blit *blit, int x, u32 y, int rgb[4][3]) {
    u32 first = four_samples(blit, 0, x, (int)(blit->x + blit->width), y);
    int second[4], third[4];
    four_chroma(blit, 1, x, y, second);
    four_chroma(blit, 2, x, y, third);
    UNROLL
    for (int i = 0; i < 4; i++) {
        if (blit->colour == COLOUR_YCBCR) ycbcr_to_rgb(byte_of(first, i), second[i], third[i], rgb[i]);
        else rgb[i][0] = byte_of(first, i), rgb[i][1] = second[i], rgb[i][2] = third[i];
    }
}

// Writes the pixels from `column` on, of which only those inside the rectangle exist.
DEVICE void make_four(const Blit *blit, int is_fast, u8 *line, int column, u32 row) {
    int rgb[4][3];
    if (is_fast) {
        four_pixels(blit, (int)blit->x + column, blit->y + row, rgb);
    } else {
        UNROLL
        for (int i = 0; i < 4; i++) {
            rgb[i][0] = blit->fill[0], rgb[i][1] = blit->fill[1], rgb[i][2] = blit->fill[2];
            if (blit->colour != COLOUR_FILL && (u32)(column + i) < blit->width) pixel(blit, blit->x + (u32)(column + i), blit->y + row, rgb[i]);
        }
    }
    u8 *out = line + 3 * (long long)column;
    if (column >= 0 && (u32)column + 4 <= blit->width) {
        UNROLL
        for (int word = 0; word < 3; word++) {
            u32 bytes = 0;
            UNROLL
            for (int i = 0; i < 4; i++) bytes |= (u32)rgb[(4 * word + i) / 3][(4 * word + i) % 3] << 8 * i;
            ((u32 *)out)[word] = bytes;
        }
        return;
    }
    UNROLL
    for (int i = 0; i < 12; i++)
        if ((u32)(column + i / 3) < blit->width) out[i] = (u8)rgb[i / 3][i % 3];
}

// Mirrors the rows that `Device::launch` gives each block.
enum { BAND_ROWS = 32 };

// One column of blocks for each rectangle. Its blocks take bands of rows in turn.
KERNEL(compose, 256, Blit *, blits) {
    const Blit blit = blits[blockIdx.x];
    // Up to three pixels before a row's first are skipped, to reach a word boundary.
    const u32 fours = (blit.width + 6) / 4, thread = threadIdx.y * blockDim.x + threadIdx.x;
    const int is_fast = has_fast_way(&blit);
    for (u32 top = blockIdx.y * BAND_ROWS; top < blit.height; top += gridDim.y * BAND_ROWS) {
        const u32 items = min(blit.height - top, (u32)BAND_ROWS) * fours;
        for (u32 item = thread; item < items; item += blockDim.x * blockDim.y) {
            const u32 row = top + item / fours;
            u8 *line = blit.out + (u64)row * blit.out_stride;
            const int column = (int)(4 * (item % fours)) - (int)(-(u64)line & 3);
            if (column < (int)blit.width) make_four(&blit, is_fast, line, column, row);
        }
    }
}
