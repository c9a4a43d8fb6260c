// What every kernel starts from. Kernels are written in the part of CUDA that is also C, so that the
// simulated driver can run them where there is no GPU. Its c/cuda.h lists the built-ins that they may use.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;

// The mask of every warp function. A lane that has returned takes no part.
#define ALL_LANES 0xFFFFFFFFu

#ifdef __CUDACC__
// A kernel for blocks of at most `threads` threads. Its one parameter is passed by value.
#define KERNEL(name, threads, Type, parameter) \
    extern "C" __global__ void __launch_bounds__(threads) name(const Type parameter)
#define DEVICE static __device__ __forceinline__
// A rare path, kept out of the loop that calls it.
#define DEVICE_COLD __device__ __noinline__
#define TABLE static __device__ const
// Names the shared memory whose size is given at the launch.
#define DYNAMIC_SHARED(Type, name)                          \
    extern __shared__ __align__(16) u8 dynamic_shared[]; \
    Type *const name = (Type *)dynamic_shared
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")

DEVICE u16 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif
