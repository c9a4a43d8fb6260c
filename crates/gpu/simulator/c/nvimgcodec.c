// An nvImageCodec with a fault that real GPU decoders have had: it writes no pixel, and reports success.
// SIMULATED_NVIMGCODEC_FAULT plants others, which the crate's documentation lists.

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define TAGGED int type; size_t size; void *next
enum { ALLOCATOR_FAILURE = 5, ARCH_MISMATCH = 7 };
enum { HARDWARE = 4, PROCESSED = 1, FAILED = 3, UNSUPPORTED = 0xb };

typedef struct { TAGGED; const char *text; } Message;
typedef struct { TAGGED; uint32_t severity, category; int (*log)(int, int, const Message *, void *); } Messenger;
typedef struct { TAGGED; int builtin, extensions; const char *path; int logs; const Messenger *messenger; } Instance;
typedef struct { TAGGED; int kind; } Backend;
typedef struct {
    TAGGED;
    void *allocators[2];
    int threads;
    void *executor;
    int device, pre_init, skip_pre_sync, backend_count;
    const Backend *backends;
} Execution;
typedef struct { int kind, number; } Decoder;

typedef struct {
    TAGGED;
    uint32_t version, cudart_version;
} Properties;

int nvimgcodecGetProperties(Properties *properties) {
    const char *version = getenv("SIMULATED_NVIMGCODEC");
    properties->version = version ? (uint32_t)atoi(version) : 900;
    properties->cudart_version = 13000;
    return 0;
}

static int give(void **handle) { return *handle = (void *)give, 0; }

static int has(const char *fault) {
    const char *planted = getenv("SIMULATED_NVIMGCODEC_FAULT");
    return planted && !strcmp(planted, fault);
}

static const Messenger *messenger;

int nvimgcodecInstanceCreate(void **instance, const Instance *info) {
    if (has("start")) return ALLOCATOR_FAILURE;
    return messenger = info->messenger, give(instance);
}

int nvimgcodecDecoderCreate(void *instance, Decoder **decoder, const Execution *execution) {
    static atomic_int made;
    // Without an engine the library registers no such back end, and it makes no decoder that would have none.
    if (has("no-engine") && execution->backends->kind == HARDWARE) return ARCH_MISMATCH;
    *decoder = malloc(sizeof **decoder);
    return **decoder = (Decoder){execution->backends->kind, made++}, 0;
}

int nvimgcodecImageCreate(void *instance, void **image) { return give(image); }
int nvimgcodecDecoderDestroy(void *decoder) { return free(decoder), 0; }
int nvimgcodecCodeStreamDestroy(void *stream) { return 0; }
int nvimgcodecImageDestroy(void *image) { return 0; }
int nvimgcodecFutureDestroy(void *future) { return 0; }

int nvimgcodecCodeStreamCreateFromHostMem(void *instance, void **stream) { return has("header") ? 3 : give(stream); }

static int status(const Decoder *decoder) {
    if (has("memory")) {
        messenger->log(0, 0, &(Message){.text = "nvjpeg error #5 (allocator failure)"}, 0);
        messenger->log(0, 0, &(Message){.text = "no decoder is left to try"}, 0);
        return FAILED;
    }
    if (has("dead") && decoder->number % 2 == 0) return UNSUPPORTED;
    return has("engine-refuses") && decoder->kind == HARDWARE ? UNSUPPORTED : PROCESSED;
}

// A future is the count of its tiles, and in its low byte their status.
int nvimgcodecDecoderDecode(Decoder *decoder, void *streams, void *images, int count, void *params, intptr_t *future) {
    return *future = count << 8 | status(decoder), 0;
}

int nvimgcodecFutureGetProcessingStatus(intptr_t future, uint32_t *statuses, size_t *size) {
    for (*size = 0; *size < (size_t)future >> 8; ++*size) statuses[*size] = future & 0xff;
    return 0;
}
