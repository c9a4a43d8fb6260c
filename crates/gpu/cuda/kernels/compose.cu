// Copies rectangles of decoded tiles into patches, with upsampling, colour conversion, alpha and fill.
//
// The sums are those of the codec crate's convert.rs.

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

DEVICE void pixel(const Blit *blit, unsigned x, unsigned y, int rgb[3]) {
    int first = sample(blit, 0, x, y), alpha_plane = 3;
    if (blit->colour == COLOUR_RGB) {
        rgb[0] = first;
        rgb[1] = chroma(blit, 1, x, y);
        rgb[2] = chroma(blit, 2, x, y);
    } else if (blit->colour == COLOUR_YCBCR) {
        int cb = chroma(blit, 1, x, y) - 128, cr = chroma(blit, 2, x, y) - 128;
        rgb[0] = saturate_byte(first + ((91881 * cr + 32768) >> 16));
        rgb[1] = saturate_byte(first + ((-22554 * cb - 46802 * cr + 32768) >> 16));
        rgb[2] = saturate_byte(first + ((116130 * cb + 32768) >> 16));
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

// One column of blocks for each rectangle; the blocks of a column share its rows.
KERNEL(compose, 256, Blit *, blits) {
    const Blit blit = blits[blockIdx.x];
    for (unsigned row = blockIdx.y * blockDim.y + threadIdx.y; row < blit.height; row += gridDim.y * blockDim.y) {
        unsigned char *out = blit.out + (unsigned long long)row * blit.out_stride;
        for (unsigned column = threadIdx.x; column < blit.width; column += blockDim.x) {
            int rgb[3] = {blit.fill[0], blit.fill[1], blit.fill[2]};
            if (blit.colour != COLOUR_FILL) pixel(&blit, blit.x + column, blit.y + row, rgb);
            for (int c = 0; c < 3; c++) out[3 * column + c] = (unsigned char)rgb[c];
        }
    }
}
