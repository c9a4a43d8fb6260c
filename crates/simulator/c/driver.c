// A CUDA driver whose device is host memory and whose streams run at once, on the calling thread.
// It runs our real kernels, one thread after another. It cannot show a fault of ordering.

#include <math.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local struct { unsigned x, y; } blockIdx, threadIdx, blockDim, gridDim;

// Rounds to nearest even. Our tensors never reach the largest half.
static unsigned short to_half(float value) {
    int exponent;
    frexpf(fmaxf(fabsf(value), 0x1p-14f), &exponent);
    unsigned steps = (unsigned)nearbyintf(ldexpf(fabsf(value), 11 - exponent));
    return (unsigned short)((signbit(value) ? 0x8000 : 0) | (((unsigned)(exponent + 13) << 10) + steps));
}

#define KERNEL static
#define DEVICE static inline
#include "../../cuda/kernels/compose.cu"
#include "../../cuda/kernels/transform.cu"

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, COMPUTE_MAJOR = 75, NOT_FOUND = 500 };

// Bytes copied up and down, which the simulated CUPTI collects.
atomic_ullong simulated_copies[2];

static long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

static int give(void **handle) { return *handle = simulated_copies, 0; }

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return visible && !*visible ? NO_DEVICE : (int)setting("SIMULATED_INIT_STATUS", 0);
}
int cuDriverGetVersion(int *version) { return *version = (int)setting("SIMULATED_DRIVER", 13000), 0; }
int cuDeviceGet(int *device, int index) { return *device = 0, index ? INVALID_DEVICE : 0; }
int cuDeviceGetName(char *name, int room, int device) { return strcpy(name, "simulated GPU"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = (size_t)1 << 32, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    long compute = setting("SIMULATED_COMPUTE", 90);
    return *value = (int)(attribute == COMPUTE_MAJOR ? compute / 10 : compute % 10), 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return give(context); }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return give(context); }

int cuStreamCreate(void **stream, unsigned flags) { return give(stream); }
int cuStreamDestroy_v2(void *stream) { return 0; }
int cuStreamSynchronize(void *stream) { return 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return 0; }
int cuEventCreate(void **event, unsigned flags) { return give(event); }
int cuEventDestroy_v2(void *event) { return 0; }
int cuEventRecord(void *event, void *stream) { return 0; }
int cuEventSynchronize(void *event) { return 0; }

int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) { return (*memory = malloc(bytes)) ? 0 : OUT_OF_MEMORY; }
int cuMemAlloc_v2(void **memory, size_t bytes) {
    return bytes > (size_t)setting("SIMULATED_FREE_BYTES", 1L << 32) ? OUT_OF_MEMORY : cuMemHostAlloc(memory, bytes, 0);
}
int cuMemFree_v2(void *memory) { return free(memory), 0; }
int cuMemFreeHost(void *memory) { return free(memory), 0; }
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) { return memset(to, value, bytes), 0; }
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return simulated_copies[0] += bytes, memcpy(to, from, bytes), 0;
}
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
    return simulated_copies[1] += bytes, memcpy(to, from, bytes), 0;
}

static void run_compose(const void *table) { compose(table); }
static void run_transform(const void *table) { transform(table); }
typedef void (*Function)(const void *table);

int cuModuleLoadData(const void **module, const void *ptx) { return *module = ptx, 0; }
int cuModuleUnload(void *module) { return 0; }
int cuModuleGetFunction(Function *function, const char *ptx, const char *name) {
    *function = strcmp(name, "compose") ? run_transform : run_compose;
    return strstr(ptx, name) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(Function function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void ***parameters, void *extra) {
    gridDim.x = grid_x, gridDim.y = grid_y, blockDim.x = block_x, blockDim.y = block_y;
    for (blockIdx.x = 0; blockIdx.x < grid_x; blockIdx.x++)
        for (blockIdx.y = 0; blockIdx.y < grid_y; blockIdx.y++)
            for (threadIdx.y = 0; threadIdx.y < block_y; threadIdx.y++)
                for (threadIdx.x = 0; threadIdx.x < block_x; threadIdx.x++) function(*parameters[0]);
    return 0;
}
