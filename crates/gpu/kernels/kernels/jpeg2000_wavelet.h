// Dequantisation and one level of the inverse wavelet (T.800, annexes E and F); at the last level also the
// colour transform and the level shift (annex G).
//
// A thread block makes one patch of a level from a larger one in shared memory: first with a thread for each
// row, then with one for each column. A sample's sums do not depend on the patch that it falls in.
#pragma once

// Mirrors the constants of src/jpeg2000/tables.rs.
enum { MARGIN = 4, LOADED_WIDTH = 64, LOADED_HEIGHT = 32, LOADED_PITCH = LOADED_WIDTH + 1 };
enum { PATCH_WIDTH = LOADED_WIDTH - 2 * MARGIN, PATCH_HEIGHT = LOADED_HEIGHT - 2 * MARGIN };
// A step makes the next step's LL band, or bytes. The first of three components that share the colour
// transform makes the bytes of all three.
enum { MAKES_BAND, MAKES_BYTES, MAKES_COLOURS, MAKES_NOTHING };

// Coefficient (u, v) is word `origin + v * stride + u` of `work`, modulo 2^32. With no stride, all are zero.
typedef struct {
    u32 origin, stride;
    // Half the quantiser's step, times the gains of the 9/7 filters.
    float scale;
} Source;

typedef struct {
    // The level's samples, and those of them that are wanted.
    int start, end, from, to;
} Axis;

// Mirrors `Step` in src/jpeg2000/tables.rs.
typedef struct {
    // Where the first wanted sample goes: an address for bytes, and otherwise a word of `work`.
    u64 out;
    u32 out_stride;
    // `halves` is 0 for a component with no wavelet, whose four sources are then all its one band.
    u8 makes, reversible, halves, low_is_coded;
    Axis x, y;
    Source bands[4];
} Step;

typedef struct {
    const Step *steps;
    u32 *work;
} Level;

DEVICE int is_filtered(const Step *step, Axis axis) { return step->halves && axis.end - axis.start > 1; }

// The coordinate, in its band, of the coefficient that stands at `at`; or -1 if no wanted sample needs it.
DEVICE int band_coordinate(const Step *step, Axis axis, int at) {
    int reach = !is_filtered(step, axis) ? 0 : step->reversible ? 2 : MARGIN;
    if (at < axis.from - reach || at >= axis.to + reach) return -1;
    while (at < axis.start || at >= axis.end) at = 2 * (at < axis.start ? axis.start : axis.end - 1) - at;
    return at >> step->halves;
}

// Loads this thread's column. `rows` has each row's coordinate in its band.
DEVICE void load_column(const Step *step, const u32 *work, int x, const int *rows, u32 *column) {
    int u = band_coordinate(step, step->x, x), reversible = step->reversible;
    UNROLL
    for (int odd = 0; odd < 2; odd++) {
        Source band = step->bands[2 * odd + (x & 1)];
        int coded = odd || x & 1 || step->low_is_coded;
        u32 words[LOADED_HEIGHT / 2];
        UNROLL
        for (int row = 0; row < LOADED_HEIGHT / 2; row++) {
            int v = rows[2 * row + odd];
            words[row] = (u | v) >= 0 && band.stride ? work[band.origin + v * band.stride + u] : 0;
        }
        UNROLL
        for (int row = 0; row < LOADED_HEIGHT / 2; row++) {
            u32 word = words[row];
            float real = __fmul_rn(coded ? (float)(int)word : __uint_as_float(word), band.scale);
            column[(2 * row + odd) * LOADED_PITCH] = !reversible ? __float_as_uint(real) : coded ? (u32)((int)word / 2) : word;
        }
    }
}

// Each filter works in place on `len` samples that start with a low-pass one, and spoils its margins.
DEVICE void filter_53(u32 *line, int stride, int len) {
    u32 high = line[stride], even = 0;
    UNROLL
    for (int at = 2; at < len; at += 2) {
        u32 next_high = line[(at + 1) * stride], next_even = line[at * stride] - ((int)(high + next_high + 2) >> 2);
        line[(at - 1) * stride] = high + ((int)(even + next_even) >> 1);
        line[at * stride] = next_even;
        high = next_high;
        even = next_even;
    }
}

DEVICE float lift(float sample, float weight, float before, float after) { return fmaf(-weight, __fadd_rn(before, after), sample); }

DEVICE void filter_97(u32 *line, int stride, int len) {
    // The last value of the input's odd samples, and of each of the first three lifting steps.
    float high = __uint_as_float(line[stride]), first = 0, second = 0, third = 0;
    UNROLL
    for (int at = 2; at < len; at += 2) {
        float next_high = __uint_as_float(line[(at + 1) * stride]);
        float next_first = lift(__uint_as_float(line[at * stride]), 0.443506852043971f, high, next_high);
        float next_second = lift(high, 0.882911075530934f, first, next_first);
        float next_third = lift(first, -0.052980118572961f, second, next_second);
        if (at >= 4 + MARGIN) {
            line[(at - 4) * stride] = __float_as_uint(third);
            line[(at - 3) * stride] = __float_as_uint(lift(second, -1.586134342059924f, third, next_third));
        }
        high = next_high;
        first = next_first;
        second = next_second;
        third = next_third;
    }
}

DEVICE void filter(const Step *step, Axis axis, u32 *line, int stride, int len) {
    if (is_filtered(step, axis)) {
        if (step->reversible) filter_53(line, stride, len);
        else filter_97(line, stride, len);
    } else if (step->halves && step->reversible && axis.start & 1) {
        // A lone high-pass sample was doubled.
        line[(MARGIN + 1) * stride] = (u32)((int)line[(MARGIN + 1) * stride] / 2);
    }
}

DEVICE u8 shifted(int sample) { return (u8)(min(max(sample, -128), 127) + 128); }

// Stores `count` rows of the column that is `x` right of the first wanted sample, from `y` below it.
DEVICE void store_column(const Step *steps, u32 *work, const u32 *column, u32 x, u32 y, int count) {
    u32 stride = steps->out_stride, makes = steps->makes, reversible = steps->reversible;
    u64 at = (u64)y * stride + x;
    if (makes == MAKES_BAND) {
        u32 *out = work + steps->out + at;
        for (int row = 0; row < count; row++, out += stride) *out = column[row * LOADED_PITCH];
    } else if (makes == MAKES_BYTES) {
        u8 *out = (u8 *)steps->out + at;
        for (int row = 0; row < count; row++, out += stride) {
            u32 word = column[row * LOADED_PITCH];
            *out = shifted(reversible ? (int)word : __float2int_rn(__uint_as_float(word)));
        }
    } else {
        u8 *reds = (u8 *)steps[0].out, *greens = (u8 *)steps[1].out, *blues = (u8 *)steps[2].out;
        for (int row = 0; row < count; row++, at += stride, column += LOADED_PITCH) {
            u32 luma = column[0], blue = column[LOADED_HEIGHT * LOADED_PITCH], red = column[2 * LOADED_HEIGHT * LOADED_PITCH];
            u32 green = luma - ((int)(blue + red) >> 2);
            if (reversible) {
                red += green;
                blue += green;
            } else {
                float light = __uint_as_float(luma), cb = __uint_as_float(blue), cr = __uint_as_float(red);
                red = __float2int_rn(fmaf(1.402f, cr, light));
                green = __float2int_rn(fmaf(-0.71414f, cr, fmaf(-0.34413f, cb, light)));
                blue = __float2int_rn(fmaf(1.772f, cb, light));
            }
            reds[at] = shifted(red);
            greens[at] = shifted(green);
            blues[at] = shifted(blue);
        }
    }
}

// A column of thread blocks for each step shares that step's patches.
KERNEL(jpeg2000_wavelet, BOUNDS(LOADED_WIDTH, 16), Level, level) {
    DYNAMIC_SHARED(u32, samples);
    __shared__ int rows[3 * LOADED_HEIGHT];
    const Step *steps = level.steps + blockIdx.x;
    if (steps->makes == MAKES_NOTHING) return;
    const Axis x = steps->x, y = steps->y;
    int own = threadIdx.x, components = steps->makes == MAKES_COLOURS ? 3 : 1;
    u32 across = (x.to - (x.from & ~1) + PATCH_WIDTH - 1) / PATCH_WIDTH;
    u32 down = (y.to - (y.from & ~1) + PATCH_HEIGHT - 1) / PATCH_HEIGHT;
    for (u32 patch = blockIdx.y; patch < across * down; patch += gridDim.y) {
        int left = (x.from & ~1) + patch % across * PATCH_WIDTH, top = (y.from & ~1) + patch / across * PATCH_HEIGHT;
        int column = left - MARGIN + own;
        NO_UNROLL
        for (int row = own; row < components * LOADED_HEIGHT; row += LOADED_WIDTH)
            rows[row] = band_coordinate(steps + row / LOADED_HEIGHT, y, top - MARGIN + row % LOADED_HEIGHT);
        __syncthreads();
        NO_UNROLL
        for (int index = 0; index < components; index++)
            load_column(steps + index, level.work, column, rows + index * LOADED_HEIGHT,
                        samples + index * LOADED_HEIGHT * LOADED_PITCH + own);
        __syncthreads();
        NO_UNROLL
        for (int row = own; row < components * LOADED_HEIGHT; row += LOADED_WIDTH)
            filter(steps + row / LOADED_HEIGHT, x, samples + row * LOADED_PITCH, 1, LOADED_WIDTH);
        __syncthreads();
        if (column < max(left, x.from) || column >= min(left + PATCH_WIDTH, x.to)) continue;
        NO_UNROLL
        for (int index = 0; index < components; index++)
            filter(steps + index, y, samples + index * LOADED_HEIGHT * LOADED_PITCH + own, LOADED_PITCH, LOADED_HEIGHT);
        int first = max(top, y.from), count = min(top + PATCH_HEIGHT, y.to) - first;
        store_column(steps, level.work, samples + (first - top + MARGIN) * LOADED_PITCH + own, column - x.from,
                     first - y.from, count);
    }
}
