// A kernel with one fault for each thing that the checker looks for.

#include "../../cuda/kernels/simt.h"

typedef struct {
    u32 *words;
    u64 fault;
} Planted;

// Each of 64 threads writes its neighbour's number, summed along its warp, into a buffer of 64 words.
KERNEL(faulty, 64, Planted, planted) {
    __shared__ u32 numbers[64];
    u32 thread = threadIdx.x;
    numbers[planted.fault == 1 ? thread + 1 : thread] = thread;
    if (planted.fault == 4) numbers[thread] = *(u32 *)((u8 *)planted.words + thread);
    if (planted.fault != 2) __syncthreads();
    u32 sum = numbers[thread ^ 32];
    if (planted.fault == 3 && thread % 2) __syncwarp();
    for (u32 by = 1; by < 32; by *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, by);
    planted.words[planted.fault == 5 ? thread + 1 : planted.fault == 6 ? thread / 2 : thread] = sum;
}
