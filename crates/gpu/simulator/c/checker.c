// Checks each access of a kernel for bounds, alignment and races.
//
// The checked variant of each kernel is compiled with the compiler's sanitizer hooks, and this file
// stands in for their run-time libraries. It remembers one writer and one reader of a word, in a table
// that forgets on collision, so it can miss a race but does not invent one.

#include <stdlib.h>
#include <string.h>

#include "threads.h"

#pragma GCC visibility push(hidden)
extern char __ehdr_start[], __start_shared_memory[] __attribute__((weak)), __stop_shared_memory[] __attribute__((weak));
extern char _end[];

typedef struct {
    const char *address;
    size_t size;
} Range;

typedef struct {
    Moment when;
    unsigned bytes;
} Touch;

typedef struct {
    uintptr_t word;
    Touch write, read;
} Shadow;

enum { SHADOWS = 1 << 17 };

static Range *allocations, recent[4];
static size_t allocation_count, dynamic_size;
static Shadow shadows[SHADOWS];
static uint32_t first_block;

static int holds(Range range, const void *address, size_t size) {
    return size <= range.size && (size_t)((const char *)address - range.address) <= range.size - size;
}

void note_allocation(const void *address, size_t size) {
    allocations = realloc(allocations, ++allocation_count * sizeof(Range));
    allocations[allocation_count - 1] = (Range){address, size};
}

void forget_allocation(const void *address) {
    memset(recent, 0, sizeof recent);
    for (size_t at = 0; at < allocation_count; at++)
        if (allocations[at].address == address) allocations[at] = allocations[--allocation_count];
}

int is_allocated(const void *address, size_t size) {
    static unsigned turn;
    for (int at = 0; at < 4; at++)
        if (holds(recent[at], address, size)) return 1;
    for (size_t at = 0; at < allocation_count; at++)
        if (holds(allocations[at], address, size)) return recent[turn++ % 4] = allocations[at], 1;
    return 0;
}

static Range static_shared(void) { return (Range){__start_shared_memory, __stop_shared_memory - __start_shared_memory}; }

void start_checking(size_t dynamic_shared_size) {
    dynamic_size = dynamic_shared_size, first_block = now.block + 1;
    // A block finds in shared memory whatever was left there.
    if (static_shared().size) memset(__start_shared_memory, 0xA5, static_shared().size);
    memset(dynamic_shared, 0xA5, dynamic_size);
}

static int is_shared(const void *address, size_t size) {
    return holds(static_shared(), address, size) || holds((Range){dynamic_shared, dynamic_size}, address, size);
}

static int races(Touch earlier, unsigned bytes, int shared) {
    Moment then = earlier.when;
    if (!(earlier.bytes & bytes) || then.block < first_block) return 0;
    if (then.block != now.block) return !shared;
    if (then.thread == now.thread || then.block_barrier != now.block_barrier) return 0;
    return then.thread / 32 != now.thread / 32 || then.warp_barrier == now.warp_barrier;
}

static void touch(const void *address, size_t size, int writes, int atomic) {
    if (is_on_stack(address)) return;
    int shared = is_shared(address, size);
    if (!shared && !is_allocated(address, size)) {
        // Tables, the parameter and the thread's indices lie in this library.
        int past_shared = holds((Range){dynamic_shared, 256 << 10}, address, 1);
        if (!writes && !past_shared && holds((Range){__ehdr_start, _end - __ehdr_start}, address, size)) return;
        fault("a %s of %zu bytes at %p is out of bounds", writes ? "write" : "read", size, address);
    }
    for (uintptr_t at = (uintptr_t)address, end = at + size; at < end; at = (at | 3) + 1) {
        unsigned bytes = (end - at >= 4 ? 15u : (1u << (end - at)) - 1) << at % 4 & 15;
        Shadow *shadow = &shadows[at / 4 % SHADOWS];
        if (shadow->word != at / 4) *shadow = (Shadow){.word = at / 4};
        // The bit above the four bytes marks an atomic write, which may meet another.
        int read_race = writes && races(shadow->read, bytes, shared);
        if (read_race || (races(shadow->write, bytes, shared) && !(atomic && shadow->write.bytes & 16)))
            fault("a %s of %s memory races with a %s by thread %u", writes ? "write" : "read", shared ? "shared" : "global",
                  read_race ? "read" : "write", (read_race ? shadow->read : shadow->write).when.thread);
        // A thread's own read must not hide another's from the write that follows it.
        if (writes) shadow->write = (Touch){now, bytes | atomic << 4};
        else if (!races(shadow->read, bytes, shared)) shadow->read = (Touch){now, bytes};
    }
}

unsigned atomic_update(unsigned *word, Operation operation, unsigned value) {
    touch(word, 4, 1, 1);
    unsigned old = *word, results[] = {old + value, old < value ? old : value, old > value ? old : value, old | value, old & value, value};
    return *word = results[operation], old;
}

#define HOOKS(size)                                                                  \
    void __tsan_read##size(void *address) { touch(address, size, 0, 0); }            \
    void __tsan_write##size(void *address) { touch(address, size, 1, 0); }           \
    void __tsan_unaligned_read##size(void *address) { touch(address, size, 0, 0); }  \
    void __tsan_unaligned_write##size(void *address) { touch(address, size, 1, 0); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void *address, size_t size) { touch(address, size, 0, 0); }
void __tsan_write_range(void *address, size_t size) { touch(address, size, 1, 0); }
void *__tsan_memcpy(void *to, const void *from, size_t size) { return touch(from, size, 0, 0), touch(to, size, 1, 0), memmove(to, from, size); }
void *__tsan_memmove(void *to, const void *from, size_t size) { return __tsan_memcpy(to, from, size); }
void *__tsan_memset(void *to, int value, size_t size) { return touch(to, size, 1, 0), memset(to, value, size); }
void __tsan_init(void) {}
void __tsan_func_entry(void *caller) {}
void __tsan_func_exit(void) {}

typedef struct {
    const char *file;
    uint32_t line;
} Source;

#define UNDEFINED(hook, what) \
    void __ubsan_handle_##hook(const Source *at) { fault("%s at %s:%u", what, at->file, at->line); }
UNDEFINED(type_mismatch_v1, "a misaligned access")
UNDEFINED(out_of_bounds, "an index past its array")
UNDEFINED(shift_out_of_bounds, "a shift past the width of its type")
UNDEFINED(divrem_overflow, "a division by zero")
