// Resamples, turns and recolours RGB8 patches in one pass: to RGB8, or converted and normalised to fp16 NCHW.
//
// The filter is that of the codec crate's resample.rs, and the colours are those of its recolour.rs.

#include "simt.h"

enum { FLIP_X = 1, FLIP_Y = 2, TRANSPOSE = 4, AS_OPENSLIDE = 32 };
// Bits 3 and 4 of a warp's `turn`.
enum { BILINEAR = 0, NEAREST = 8, BICUBIC = 16, LANCZOS = 24, FILTER = 24 };

// Mirrors `Warp` in src/transform.rs.
typedef struct {
    const unsigned char *source;
    unsigned char *out;
    unsigned source_width, source_height, width, height, turn, tensor;
    float origin[2], scale[2];
    unsigned edge[2], tile_height, first_row;
    float affine[3][4];
    unsigned has_stain, has_colour;
    float stain[3][4], colour[3][4];
} Warp;

// The source pixels under one output pixel, along one axis.
typedef struct {
    int first, end;
    float centre, stretch;
} Taps;

DEVICE Taps taps(unsigned at, unsigned source, unsigned edge, float origin, float scale, unsigned filter) {
    Taps found;
    found.stretch = fmaxf(scale, 1.0f);
    if (filter == NEAREST || (scale == 1.0f && origin == floorf(origin))) {
        found.first = (int)fmaxf(fmaf((float)at + 0.5f, scale, origin), 0.0f);
        if (found.first >= (int)source) found.first = (int)source - 1;
        found.end = found.first + 1;
    } else {
        const float reach = found.stretch * (filter == LANCZOS ? 3.0f : filter == BICUBIC ? 2.0f : 1.0f);
        found.centre = origin + ((float)at + 0.5f) * scale;
        found.first = (int)fmaxf(found.centre - reach + 0.5f, 0.0f);
        if (found.first >= (int)source) found.first = (int)source - 1;
        found.end = (int)(found.centre + reach + 0.5f);
        if (found.end > (int)source) found.end = (int)source;
        if (found.first < (int)edge && found.end > (int)edge) found.end = (int)edge;
        if (found.end <= found.first) found.end = found.first + 1;
    }
    // A single pixel has all the weight.
    if (found.end == found.first + 1) found.centre = (float)found.first + 0.5f;
    return found;
}

DEVICE float sinc(float x) {
    const float pi = 3.14159265f;
#ifdef __CUDACC__
    const float sine = sinpif(x);
#else
    const float sine = sinf(pi * x);
#endif
    return x < 1e-4f ? 1.0f : sine / (pi * x);
}

DEVICE float weight(Taps axis, int index, unsigned filter) {
    const float distance = fabsf((float)index + 0.5f - axis.centre) / axis.stretch;
    if (filter == LANCZOS) return sinc(distance) * sinc(distance / 3.0f);
    if (filter != BICUBIC) return fmaxf(1.0f - distance, 1e-6f);
    if (distance < 1.0f) return (1.5f * distance - 2.5f) * distance * distance + 1.0f;
    return ((2.5f - 0.5f * distance) * distance - 4.0f) * distance + 2.0f;
}

DEVICE float mix(const float terms[4], const float values[3]) {
    return terms[0] * values[0] + terms[1] * values[1] + terms[2] * values[2] + terms[3];
}

DEVICE float clip(float value) {
    return fminf(fmaxf(value, 0.0f), 255.0f);
}

// The terms are read from the table as they are needed, so that they take no registers from the filter.
DEVICE void recolour(const Warp *warp, float rgb[3]) {
    float before[3];
    if (warp->has_stain) {
        for (int c = 0; c < 3; c++) before[c] = 8.0f - log2f(rgb[c] + 1.0f);
        for (int c = 0; c < 3; c++) rgb[c] = clip(exp2f(8.0f - mix(warp->stain[c], before)) - 1.0f);
    }
    if (warp->has_colour) {
        for (int c = 0; c < 3; c++) before[c] = rgb[c];
        for (int c = 0; c < 3; c++) rgb[c] = clip(mix(warp->colour[c], before));
    }
}

// One column of blocks for each patch; the blocks of a column share its rows.
KERNEL(transform, 256, Warp *, warps) {
    const Warp warp = warps[blockIdx.x];
    const unsigned filter = warp.turn & FILTER;
    const unsigned long long area = (unsigned long long)warp.width * warp.height;
    for (unsigned row = blockIdx.y * blockDim.y + threadIdx.y; row < warp.height; row += gridDim.y * blockDim.y) {
        for (unsigned column = threadIdx.x; column < warp.width; column += blockDim.x) {
            unsigned x = warp.turn & TRANSPOSE ? row : column, y = warp.turn & TRANSPOSE ? column : row;
            if (warp.turn & FLIP_X) x = warp.width - 1 - x;
            if (warp.turn & FLIP_Y) y = warp.height - 1 - y;
            Taps across = taps(x, warp.source_width, warp.edge[0], warp.origin[0], warp.scale[0], filter);
            Taps down = taps(y, warp.source_height, warp.edge[1], warp.origin[1], warp.scale[1], filter);
            // OpenSlide rounds after each row of tiles, so the share of the tile above a seam is kept apart.
            float rgb[3] = {0.0f, 0.0f, 0.0f}, above[3] = {0.0f, 0.0f, 0.0f}, total = 0.0f;
            for (int j = down.first; j < down.end; j++) {
                if ((warp.turn & AS_OPENSLIDE) && j > down.first && (j + warp.first_row) % warp.tile_height == 0) {
                    for (int c = 0; c < 3; c++) above[c] = rgb[c], rgb[c] = 0.0f;
                }
                const unsigned char *line = warp.source + (unsigned long long)j * warp.source_width * 3;
                const float row_share = weight(down, j, filter);
                for (int i = across.first; i < across.end; i++) {
                    float share = row_share * weight(across, i, filter);
                    total += share;
                    for (int c = 0; c < 3; c++) rgb[c] += share * (float)line[3ull * i + c];
                }
            }
            // Filters with negative weights overshoot.
            for (int c = 0; c < 3; c++) rgb[c] = fminf(fmaxf(rgb[c], 0.0f), 255.0f * total);
            if (warp.has_stain || warp.has_colour) {
                for (int c = 0; c < 3; c++) rgb[c] /= total;
                total = 1.0f;
                recolour(warps + blockIdx.x, rgb);
            }
            const unsigned long long at = (unsigned long long)row * warp.width + column;
            if (!warp.tensor) {
                for (int c = 0; c < 3; c++) {
                    const float value = rgb[c] / total, gain = 256.0f / 255.0f;
                    const float raised =
                        warp.turn & AS_OPENSLIDE ? floorf(above[c] / total * gain) + value * gain : value + 0.5f;
                    warp.out[3 * at + c] = (unsigned char)fminf(raised, 255.0f);
                }
                continue;
            }
            for (int c = 0; c < 3; c++) {
                float mixed = warp.affine[c][0] * rgb[0] + warp.affine[c][1] * rgb[1] + warp.affine[c][2] * rgb[2];
                ((unsigned short *)warp.out)[c * area + at] = to_half(mixed / total + warp.affine[c][3]);
            }
        }
    }
}
