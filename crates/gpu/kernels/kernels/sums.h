// Prefix sums over a warp and over a block.
#pragma once

#include "simt.h"

DEVICE u32 sum_up_to_lane(u32 value) {
    UNROLL
    for (u32 by = 1; by < 32; by *= 2) {
        u32 before = __shfl_up_sync(ALL_LANES, value, by);
        if (threadIdx.x % 32 >= by) value += before;
    }
    return value;
}

// The sum over the threads before this one, and over all of them. The whole block must call it.
DEVICE u32 sum_before(u32 value, u32 *total) {
    __shared__ u32 sums[32];
    u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, own = sum_up_to_lane(value);
    if (lane == 31) sums[warp] = own;
    __syncthreads();
    u32 warp_sum = lane < blockDim.x / 32 ? sums[lane] : 0, warps = sum_up_to_lane(warp_sum);
    __syncthreads();
    *total = __shfl_sync(ALL_LANES, warps, 31);
    return __shfl_sync(ALL_LANES, warps - warp_sum, warp) + own - value;
}
