// CUDA's built-ins, for kernels that are compiled for the host. It is included before each kernel's source.
#pragma once

#include <math.h>
#include <string.h>

#include "threads.h"

#define JOIN(variant, name) variant##_##name
#define EXPORTED(variant, name) JOIN(variant, name)
#define KERNEL(name, threads, Type, parameter)                                          \
    static void name(const Type parameter);                                             \
    static void start_##name(const void *bytes) { name(*(Type const *)bytes); }         \
    const Kernel EXPORTED(VARIANT, name) = {#name, start_##name, sizeof(Type), threads}; \
    static void name(const Type parameter)
#define DEVICE static inline
#define DEVICE_COLD static
#define TABLE static const
#define DYNAMIC_SHARED(Type, name) Type *const name = dynamic_shared
#define UNROLL
#define NO_UNROLL
#define __shared__ static __attribute__((section("shared_memory")))
#define __align__(bytes) __attribute__((aligned(bytes)))

typedef struct __align__(8) { unsigned x, y; } uint2;
typedef struct __align__(16) { unsigned x, y, z, w; } uint4;
typedef struct __align__(8) { int x, y; } int2;
typedef struct __align__(16) { int x, y, z, w; } int4;
typedef struct __align__(8) { float x, y; } float2;
typedef struct __align__(16) { float x, y, z, w; } float4;
#define make_uint2(...) ((uint2){__VA_ARGS__})
#define make_uint4(...) ((uint4){__VA_ARGS__})
#define make_int2(...) ((int2){__VA_ARGS__})
#define make_int4(...) ((int4){__VA_ARGS__})
#define make_float2(...) ((float2){__VA_ARGS__})
#define make_float4(...) ((float4){__VA_ARGS__})

#define __syncthreads() ((void)block_barrier(0))
#define __syncthreads_count(vote) block_barrier(!!(vote))
#define __syncthreads_or(vote) (block_barrier(!!(vote)) > 0)
#define __syncwarp() warp_barrier()

// Every warp function takes ALL_LANES, and the shuffles take no width.
#define WHOLE_WARP(mask) _Static_assert((mask) == 0xFFFFFFFFu, "only whole warps are simulated")
#define __ballot_sync(mask, vote) ({ WHOLE_WARP(mask); warp_ballot(!!(vote)); })
#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) (__ballot_sync(mask, !(vote)) == 0)
#define SHUFFLE(mask, value, lane) ({                                   \
    WHOLE_WARP(mask);                                                   \
    union { __typeof__((value) + 0) typed; uint64_t bits; } held_ = {.bits = 0}; \
    held_.typed = (value);                                              \
    held_.bits = warp_shuffle(held_.bits, lane);                        \
    held_.typed;                                                        \
})
#define __shfl_sync(mask, value, lane) SHUFFLE(mask, value, (lane) & 31)
#define __shfl_up_sync(mask, value, by) SHUFFLE(mask, value, own_lane() - (int)(by))
#define __shfl_down_sync(mask, value, by) SHUFFLE(mask, value, own_lane() + (int)(by))
#define __shfl_xor_sync(mask, value, bits) SHUFFLE(mask, value, own_lane() ^ (int)(bits))

// Atomics take unsigned words.
#define atomicAdd(word, value) atomic_update(word, ADD, value)
#define atomicMin(word, value) atomic_update(word, MIN, value)
#define atomicMax(word, value) atomic_update(word, MAX, value)
#define atomicOr(word, value) atomic_update(word, OR, value)
#define atomicAnd(word, value) atomic_update(word, AND, value)
#define atomicExch(word, value) atomic_update(word, EXCHANGE, value)

#define PICK(a, than, b, first, second) ({ __typeof__((a) + (b)) first = (a), second = (b); first than second ? first : second; })
#define min(a, b) PICK(a, <, b, EXPORTED(a_, __COUNTER__), EXPORTED(b_, __COUNTER__))
#define max(a, b) PICK(a, >, b, EXPORTED(a_, __COUNTER__), EXPORTED(b_, __COUNTER__))
#define abs __builtin_abs
#define __ldg(pointer) (*(pointer))
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
DEVICE int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
DEVICE int __clzll(uint64_t word) { return word ? __builtin_clzll(word) : 64; }
DEVICE unsigned __umulhi(unsigned a, unsigned b) { return (uint64_t)a * b >> 32; }
DEVICE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return ((uint64_t)high << 32 | low) << (by & 31) >> 32; }
DEVICE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return ((uint64_t)high << 32 | low) >> (by & 31); }
DEVICE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) { return ((uint64_t)high << 32 | low) << min(by, 32u) >> 32; }
DEVICE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned by) { return ((uint64_t)high << 32 | low) >> min(by, 32u); }

DEVICE unsigned __brev(unsigned word) {
    word = (word & 0x55555555) << 1 | (word >> 1 & 0x55555555);
    word = (word & 0x33333333) << 2 | (word >> 2 & 0x33333333);
    return __builtin_bswap32((word & 0x0F0F0F0F) << 4 | (word >> 4 & 0x0F0F0F0F));
}

DEVICE unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    unsigned word = 0;
    for (int at = 0; at < 4; at++) word |= (unsigned)(((uint64_t)high << 32 | low) >> (picks >> 4 * at & 7) * 8 & 255) << 8 * at;
    return word;
}

DEVICE float __uint_as_float(unsigned bits) { return (union { unsigned bits; float value; }){bits}.value; }
DEVICE unsigned __float_as_uint(float value) { return (union { float value; unsigned bits; }){value}.bits; }
DEVICE float __int_as_float(int bits) { return __uint_as_float((unsigned)bits); }
DEVICE int __float_as_int(float value) { return (int)__float_as_uint(value); }
DEVICE float __fmul_rn(float a, float b) { return a * b; }
DEVICE float __fadd_rn(float a, float b) { return a + b; }

DEVICE int __float2int_rn(float value) {
    return value != value ? 0 : value >= 0x1p31f ? INT32_MAX : value <= -0x1p31f ? INT32_MIN : (int)nearbyintf(value);
}

// Rounds to nearest even.
DEVICE unsigned short to_half(float value) {
    unsigned sign = signbit(value) ? 0x8000 : 0;
    if (!(fabsf(value) < 65520.0f)) return (unsigned short)(value != value ? 0x7FFF : sign | 0x7C00);
    int exponent;
    frexpf(fmaxf(fabsf(value), 0x1p-14f), &exponent);
    unsigned steps = (unsigned)nearbyintf(ldexpf(fabsf(value), 11 - exponent));
    return (unsigned short)(sign | (((unsigned)(exponent + 13) << 10) + steps));
}
