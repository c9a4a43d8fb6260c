// CUPTI's activity records of copies, made from the simulated driver's two totals.

#include <dlfcn.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int kind;
    uint8_t direction, unused[3];
    uint64_t bytes;
} Record;

enum { MEMCPY = 1, NO_MORE_RECORDS = 12 };

static void (*requested)(Record **buffer, size_t *size, size_t *most);
static void (*completed)(void *context, uint32_t stream, Record *buffer, size_t size, size_t valid);

static uint64_t take(int direction) {
    atomic_ullong *totals = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "simulated_copies");
    return atomic_exchange(&totals[direction - 1], 0);
}

int cuptiActivityRegisterCallbacks(void *request, void *complete) { return requested = request, completed = complete, 0; }
int cuptiActivityEnable(int kind) { return take(1), take(2), 0; }
int cuptiActivityDisable(int kind) { return 0; }

int cuptiActivityFlushAll(uint32_t flags) {
    Record *buffer;
    size_t size, most;
    requested(&buffer, &size, &most);
    for (uint8_t direction = 1; direction <= 2; direction++)
        buffer[direction - 1] = (Record){.kind = MEMCPY, .direction = direction, .bytes = take(direction)};
    return completed(NULL, 0, buffer, size, 2 * sizeof(Record)), 0;
}

int cuptiActivityGetNextRecord(Record *buffer, size_t valid, Record **record) {
    *record = *record ? *record + 1 : buffer;
    return *record < buffer + valid / sizeof(Record) ? 0 : NO_MORE_RECORDS;
}
