// JPEG 2000 and HTJ2K (ITU-T T.800 and T.814), from code blocks to planes of bytes.
// docs/native-jpeg2000.md describes the design.

#include "simt.h"

// A kernel's threads, and the thread blocks that a multiprocessor must hold at once. Left to choose, the
// compiler spills registers to hold more than these kernels can use.
#ifdef __CUDACC__
#define BOUNDS(threads, blocks) threads, blocks
#else
#define BOUNDS(threads, blocks) threads
#endif

#include "jpeg2000_blocks.h"
#include "jpeg2000_ht.h"
#include "jpeg2000_mq.h"
#include "jpeg2000_wavelet.h"

enum { CLEAR_THREADS = 256 };

typedef struct {
    uint4 *work;
    u64 quads;
} Clear;

// Zeroes the work area, so that only significant coefficients need be written.
KERNEL(jpeg2000_clear, CLEAR_THREADS, Clear, clear) {
    u64 first = (u64)blockIdx.x * 16 * CLEAR_THREADS + threadIdx.x;
    UNROLL
    for (int turn = 0; turn < 16; turn++)
        if (first + turn * CLEAR_THREADS < clear.quads) clear.work[first + turn * CLEAR_THREADS] = make_uint4(0, 0, 0, 0);
}
