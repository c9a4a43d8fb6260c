// A CUDA driver whose device is host memory and whose streams run at once, on the calling thread.
// It runs our real kernels, and cannot show a fault of ordering between streams.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "threads.h"

#define STATUSES(X) \
    X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(STUB_LIBRARY, 34) X(NO_DEVICE, 100) \
    X(INVALID_DEVICE, 101) X(NOT_FOUND, 500) X(ILLEGAL_ADDRESS, 700)
#define NUMBER(name, number) name = number,
#define NAME(name, number) case number: return *text = "CUDA_ERROR_" #name, 0;
enum { STATUSES(NUMBER) };
enum { MULTIPROCESSORS = 16, COMPUTE_MAJOR = 75, MOST_SHARED = 48 << 10 };

// Whether kernels that are looked up from now on are the checked ones.
atomic_int simulated_checking;
// Guards the running grid and the list of allocations.
static pthread_mutex_t busy = PTHREAD_MUTEX_INITIALIZER;
#define LOCKED(work) ({ pthread_mutex_lock(&busy); int status = (work); pthread_mutex_unlock(&busy); status; })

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
int cuGetErrorName(int status, const char **text) {
    switch (status) { STATUSES(NAME) }
    return *text = NULL, INVALID_VALUE;
}
int cuDriverGetVersion(int *version) { return *version = (int)setting("SIMULATED_DRIVER", 13000), 0; }
int cuDeviceGet(int *device, int index) { return *device = 0, index ? INVALID_DEVICE : 0; }
int cuDeviceGetName(char *name, int room, int device) { return strcpy(name, "simulated GPU"), 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { return *bytes = (size_t)1 << 32, 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
    if (attribute == MULTIPROCESSORS) return *value = 1, 0;
    long compute = setting("SIMULATED_COMPUTE", 90);
    return *value = (int)(attribute == COMPUTE_MAJOR ? compute / 10 : compute % 10), 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return give(context); }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxPushCurrent_v2(void *context) { return 0; }
int cuCtxPopCurrent_v2(void **context) { return give(context); }
int cuCtxSynchronize(void) { return 0; }

int cuStreamCreateWithPriority(void **stream, unsigned flags, int priority) { return give(stream); }
int cuStreamDestroy_v2(void *stream) { return 0; }
int cuStreamQuery(void *stream) { return 0; }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return 0; }
int cuEventCreate(struct timespec **event, unsigned flags) { return *event = calloc(1, sizeof **event), 0; }
int cuEventDestroy_v2(struct timespec *event) { return free(event), 0; }
int cuEventRecord(struct timespec *event, void *stream) { return clock_gettime(CLOCK_MONOTONIC, event); }
int cuEventSynchronize(void *event) { return 0; }
int cuEventElapsedTime(float *milliseconds, const struct timespec *from, const struct timespec *to) {
    return *milliseconds = (float)((to->tv_sec - from->tv_sec) * 1e3 + (to->tv_nsec - from->tv_nsec) * 1e-6), 0;
}

static int allocate(void **memory, size_t bytes, const char *limit) {
    return bytes > (size_t)setting(limit, 1L << 32) || posix_memalign(memory, 256, bytes) ? OUT_OF_MEMORY : 0;
}
int cuMemHostAlloc(void **memory, size_t bytes, unsigned flags) { return allocate(memory, bytes, "SIMULATED_PINNED_BYTES"); }
int cuMemAlloc_v2(void **memory, size_t bytes) {
    if (!bytes) return INVALID_VALUE;
    if (allocate(memory, bytes, "SIMULATED_FREE_BYTES")) return OUT_OF_MEMORY;
    if (simulated_checking) memset(*memory, 0xA5, bytes);
    return LOCKED((note_allocation(*memory, bytes), 0));
}
int cuMemFree_v2(void *memory) { return LOCKED((forget_allocation(memory), free(memory), 0)); }
int cuMemFreeHost(void *memory) { return free(memory), 0; }
int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, void *stream) { return memset(to, value, bytes), 0; }

static int copy(void *to, const void *from, size_t bytes, int down) {
    if (simulated_checking && bytes && !LOCKED(is_allocated(down ? from : to, bytes))) return INVALID_VALUE;
    return simulated_copies[down] += bytes, memcpy(to, from, bytes), 0;
}
int cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) { return copy(to, from, bytes, 0); }
int cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t bytes, void *stream) { return copy(to, from, bytes, 1); }

int cuModuleLoadData(char **module, const char *ptx) {
    int status = (int)setting("SIMULATED_MODULE_STATUS", 0);
    return status ? status : (*module = strdup(ptx), 0);
}
int cuModuleUnload(char *module) { return free(module), 0; }
int cuModuleGetFunction(const Kernel **kernel, const char *ptx, const char *name) {
    char symbol[128];
    Dl_info self;
    dladdr((void *)cuModuleGetFunction, &self);
    snprintf(symbol, sizeof symbol, "%s_%s", simulated_checking ? "checked" : "plain", name);
    *kernel = dlsym(dlopen(self.dli_fname, RTLD_NOW), symbol);
    snprintf(symbol, sizeof symbol, ".entry %s(", name);
    return *kernel && strstr(ptx, symbol) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(const Kernel *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, void **parameters, void *extra) {
    int grid_fits = grid_x - 1 < 0x7FFFFFFF && grid_y - 1 < 65535 && grid_z == 1;
    int block_fits = block_x * block_y - 1 < kernel->most_threads && block_z == 1 && shared <= MOST_SHARED;
    if (!grid_fits || !block_fits) return INVALID_VALUE;
    Dim3 grid = {grid_x, grid_y, 1}, block = {block_x, block_y, 1};
    return LOCKED(run_grid(kernel, grid, block, shared, parameters[0])) ? ILLEGAL_ADDRESS : 0;
}
