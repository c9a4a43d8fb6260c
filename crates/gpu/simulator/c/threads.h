// What the simulated driver, its threads, its checker and the kernels share. One launch runs at a time.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *name;
    void (*start)(const void *parameter);
    size_t parameter_size;
    unsigned most_threads;
} Kernel;

typedef struct {
    unsigned x, y, z;
} Dim3;

// Where a thread stands. Blocks and barriers are numbered through the life of the process.
typedef struct {
    uint32_t block, block_barrier, warp_barrier, thread;
} Moment;

typedef enum { ADD, MIN, MAX, OR, AND, EXCHANGE } Operation;

#pragma GCC visibility push(hidden)

// threads.c
extern Dim3 blockIdx, threadIdx, blockDim, gridDim;
extern void *dynamic_shared;
extern Moment now;
// Gives 0, or 1 after a fault.
int run_grid(const Kernel *kernel, Dim3 grid, Dim3 block, size_t shared, const void *parameter);
_Noreturn void fault(const char *format, ...);
int is_on_stack(const void *address);
int own_lane(void);
// Gives the number of threads that voted 1.
int block_barrier(int vote);
void warp_barrier(void);
unsigned warp_ballot(int vote);
// A lane outside the warp gives the caller's own value back.
uint64_t warp_shuffle(uint64_t value, int lane);

// checker.c
void note_allocation(const void *address, size_t size);
void forget_allocation(const void *address);
int is_allocated(const void *address, size_t size);
void start_checking(size_t dynamic_shared_size);
unsigned atomic_update(unsigned *word, Operation operation, unsigned value);

#pragma GCC visibility pop
