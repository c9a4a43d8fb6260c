// Runs a grid, block after block. Each thread is a fiber that runs until it has to wait for others.

#define _GNU_SOURCE
// A fortified longjmp refuses to move between stacks.
#undef _FORTIFY_SOURCE

#include "threads.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, WARP = 32, STACK = 64 << 10 };
typedef enum { READY, AT_BARRIER, AT_WARP_BARRIER, AT_BALLOT, AT_SHUFFLE, DONE } State;

typedef struct {
    jmp_buf resume;
    Dim3 index;
    State state;
    int made, lane;
    uint64_t given, taken;
} Fiber;

Dim3 blockIdx, threadIdx, blockDim, gridDim;
void *dynamic_shared;
Moment now;

static _Alignas(16) char stacks[MOST_THREADS][STACK], parameter_copy[4096];
static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler, launch;
static const Kernel *running;
static uint32_t barriers;

int is_on_stack(const void *address) { return (size_t)((const char *)address - stacks[now.thread]) < STACK; }
int own_lane(void) { return now.thread % WARP; }

void fault(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fprintf(stderr, "simulated GPU: %s, block (%u, %u), thread %u: ", running->name, blockIdx.x, blockIdx.y, now.thread);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    _longjmp(launch, 1);
}

static uint64_t wait_as(State state, uint64_t given) {
    Fiber *self = &fibers[now.thread];
    self->state = state, self->given = given;
    if (!_setjmp(self->resume)) _longjmp(scheduler, 1);
    return self->taken;
}

int block_barrier(int vote) { return (int)wait_as(AT_BARRIER, vote); }
void warp_barrier(void) { wait_as(AT_WARP_BARRIER, 0); }
unsigned warp_ballot(int vote) { return (unsigned)wait_as(AT_BALLOT, vote); }

uint64_t warp_shuffle(uint64_t value, int lane) {
    fibers[now.thread].lane = (unsigned)lane < WARP ? lane : own_lane();
    return wait_as(AT_SHUFFLE, value);
}

static void live(void) {
    for (;; wait_as(DONE, 0)) running->start(parameter_copy);
}

static __attribute__((noinline)) void resume(unsigned thread) {
    Fiber *fiber = &fibers[now.thread = thread];
    threadIdx = fiber->index;
    if (_setjmp(scheduler)) return;
    if (fiber->made) _longjmp(fiber->resume, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK}, context.uc_link = NULL;
    makecontext(&context, live, 0);
    fiber->made = 1;
    setcontext(&context);
}

// Runs a warp until it has returned, or waits for its block.
static State run_warp(unsigned first, unsigned lanes) {
    Fiber *warp = &fibers[first];
    for (now.warp_barrier = ++barriers;;) {
        State common = DONE;
        unsigned votes = 0;
        for (unsigned turn = 0; turn < lanes; turn++) {
            // Every other block runs backwards, so that a kernel cannot lean on the order.
            unsigned lane = now.block & 1 ? lanes - 1 - turn : turn;
            if (warp[lane].state == READY) resume(first + lane);
            if (warp[lane].state == DONE) continue;
            if (common != DONE && common != warp[lane].state) fault("the lanes of a warp wait in different ways");
            common = warp[lane].state, votes |= (unsigned)(warp[lane].given & 1) << lane;
        }
        if (common == DONE || common == AT_BARRIER) return common;
        if (common == AT_WARP_BARRIER) now.warp_barrier = ++barriers;
        for (unsigned lane = 0; lane < lanes; lane++) {
            Fiber *fiber = &warp[lane], *source = &warp[fiber->lane];
            if (fiber->state == DONE) continue;
            int absent = (unsigned)fiber->lane >= lanes || source->state == DONE;
            fiber->taken = common == AT_BALLOT ? votes : absent ? 0xA5A5A5A5A5A5A5A5 : source->given;
            fiber->state = READY;
        }
    }
}

static void run_block(unsigned threads) {
    unsigned warps = (threads + WARP - 1) / WARP;
    now.block++;
    for (unsigned thread = 0; thread < threads; thread++) fibers[thread].state = READY;
    for (int waiting = 1; waiting;) {
        now.block_barrier = ++barriers, waiting = 0;
        for (unsigned turn = 0; turn < warps; turn++) {
            unsigned first = (now.block & 1 ? warps - 1 - turn : turn) * WARP;
            waiting |= run_warp(first, threads - first < WARP ? threads - first : WARP) == AT_BARRIER;
        }
        uint64_t votes = 0;
        for (unsigned thread = 0; thread < threads; thread++) votes += fibers[thread].given;
        for (unsigned thread = 0; thread < threads; thread++)
            if (fibers[thread].state == AT_BARRIER) fibers[thread].state = READY, fibers[thread].taken = votes;
    }
}

int run_grid(const Kernel *kernel, Dim3 grid, Dim3 block, size_t shared, const void *parameter) {
    static _Alignas(16) char dynamic[256 << 10];
    running = kernel, gridDim = grid, blockDim = block, dynamic_shared = dynamic;
    memcpy(parameter_copy, parameter, kernel->parameter_size);
    if (_setjmp(launch)) {
        for (unsigned thread = 0; thread < MOST_THREADS; thread++) fibers[thread].made = 0;
        return 1;
    }
    unsigned threads = block.x * block.y;
    for (unsigned thread = 0; thread < threads; thread++) fibers[thread].index = (Dim3){thread % block.x, thread / block.x, 0};
    start_checking(shared);
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < grid.x; blockIdx.x++) run_block(threads);
    return 0;
}
