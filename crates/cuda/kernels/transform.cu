// Resizes, turns, converts and normalises RGB8 patches to fp16 NCHW, in one pass.
//
// The filter is that of the codec crate's resample.rs.

#include "simt.h"

enum { FLIP_X = 1, FLIP_Y = 2, TRANSPOSE = 4 };

// Mirrors `Warp` in src/transform.rs.
typedef struct {
    const unsigned char *source;
    unsigned short *out;
    unsigned source_width, source_height, size, turn;
    float affine[3][4];
} Warp;

// The source pixels under one output pixel, along one axis.
typedef struct {
    int first, end;
    float centre, reach;
} Taps;

DEVICE Taps taps(unsigned at, unsigned source, unsigned size) {
    float scale = (float)source / (float)size;
    Taps found;
    found.centre = ((float)at + 0.5f) * scale;
    found.reach = fmaxf(scale, 1.0f);
    found.first = (int)fmaxf(found.centre - found.reach + 0.5f, 0.0f);
    found.end = (int)(found.centre + found.reach + 0.5f);
    if (found.end > (int)source) found.end = (int)source;
    return found;
}

DEVICE float weight(Taps axis, int index) {
    return fmaxf(1.0f - fabsf((float)index + 0.5f - axis.centre) / axis.reach, 1e-6f);
}

// One column of blocks for each patch; the blocks of a column share its rows.
KERNEL(transform, 256, Warp *, warps) {
    const Warp warp = warps[blockIdx.x];
    const unsigned long long area = (unsigned long long)warp.size * warp.size;
    for (unsigned row = blockIdx.y * blockDim.y + threadIdx.y; row < warp.size; row += gridDim.y * blockDim.y) {
        for (unsigned column = threadIdx.x; column < warp.size; column += blockDim.x) {
            unsigned x = warp.turn & TRANSPOSE ? row : column, y = warp.turn & TRANSPOSE ? column : row;
            Taps across = taps(warp.turn & FLIP_X ? warp.size - 1 - x : x, warp.source_width, warp.size);
            Taps down = taps(warp.turn & FLIP_Y ? warp.size - 1 - y : y, warp.source_height, warp.size);
            float rgb[3] = {0.0f, 0.0f, 0.0f}, total = 0.0f;
            for (int j = down.first; j < down.end; j++) {
                const unsigned char *line = warp.source + (unsigned long long)j * warp.source_width * 3;
                for (int i = across.first; i < across.end; i++) {
                    float share = weight(down, j) * weight(across, i);
                    total += share;
                    for (int c = 0; c < 3; c++) rgb[c] += share * (float)line[3ull * i + c];
                }
            }
            for (int c = 0; c < 3; c++) {
                float mixed = warp.affine[c][0] * rgb[0] + warp.affine[c][1] * rgb[1] + warp.affine[c][2] * rgb[2];
                warp.out[c * area + (unsigned long long)row * warp.size + column] =
                    to_half(mixed / total + warp.affine[c][3]);
            }
        }
    }
}
