// An nvImageCodec with a fault that real GPU decoders have had: it writes no pixel, and reports success.

#include <stdint.h>
#include <stdlib.h>

typedef struct {
    int type;
    size_t size;
    void *next;
    uint32_t version, cudart_version;
} Properties;

int nvimgcodecGetProperties(Properties *properties) {
    const char *version = getenv("SIMULATED_NVIMGCODEC");
    properties->version = version ? (uint32_t)atoi(version) : 900;
    properties->cudart_version = 13000;
    return 0;
}

static int give(void **handle) { return *handle = (void *)give, 0; }

int nvimgcodecInstanceCreate(void **instance) { return give(instance); }
int nvimgcodecDecoderCreate(void *instance, void **decoder) { return give(decoder); }
int nvimgcodecCodeStreamCreateFromHostMem(void *instance, void **stream) { return give(stream); }
int nvimgcodecImageCreate(void *instance, void **image) { return give(image); }
int nvimgcodecDecoderDestroy(void *decoder) { return 0; }
int nvimgcodecCodeStreamDestroy(void *stream) { return 0; }
int nvimgcodecImageDestroy(void *image) { return 0; }
int nvimgcodecFutureDestroy(void *future) { return 0; }

int nvimgcodecDecoderDecode(void *decoder, void *streams, void *images, int count, void *params, intptr_t *future) {
    return *future = count, 0;
}

int nvimgcodecFutureGetProcessingStatus(intptr_t count, uint32_t *statuses, size_t *size) {
    for (*size = 0; *size < (size_t)count; ++*size) statuses[*size] = 1;
    return 0;
}
