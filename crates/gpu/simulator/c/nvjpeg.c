// An nvJPEG and an nvJPEG2000 that check how they are called, write no pixel, and report success.

#include <stdint.h>
#include <stdlib.h>

enum { INVALID_PARAMETER = 2, BAD_STREAM = 3 };

typedef struct {
    unsigned char *channel[4];
    size_t pitch[4];
} Image;

typedef struct {
    void **planes;
    size_t *pitches;
    int sample_type;
    uint32_t components;
} Image2000;

static int make(int **object) { return *object = calloc(1, sizeof(int)), 0; }

#define DESTROYS(name) int name(void *object) { return free(object), 0; }
DESTROYS(nvjpegDestroy) DESTROYS(nvjpegJpegStateDestroy)
DESTROYS(nvjpeg2kDestroy) DESTROYS(nvjpeg2kDecodeStateDestroy) DESTROYS(nvjpeg2kStreamDestroy)
#define PADS(name) int name(size_t padding, void *handle) { return handle ? 0 : INVALID_PARAMETER; }
PADS(nvjpegSetDeviceMemoryPadding) PADS(nvjpegSetPinnedMemoryPadding)
PADS(nvjpeg2kSetDeviceMemoryPadding) PADS(nvjpeg2kSetPinnedMemoryPadding)

int nvjpegCreateEx(int backend, void *device, void *pinned, unsigned flags, int **handle) { return make(handle); }
int nvjpegJpegStateCreate(void *handle, int **state) { return make(state); }
int nvjpegDecodeBatchedInitialize(void *handle, int *state, int count, int threads, int format) { return *state = count, 0; }

int nvjpegDecodeBatched(void *handle, int *state, const uint8_t **data, const size_t *lengths, Image *images, void *stream) {
    for (int at = 0; at < *state; at++) {
        if (data[at][1] != 0xD8 || data[at][lengths[at] - 1] != 0xD9) return BAD_STREAM;
        if (!images[at].channel[0] || !images[at].pitch[0]) return INVALID_PARAMETER;
    }
    return *state ? 0 : INVALID_PARAMETER;
}

int nvjpeg2kCreateSimple(int **handle) { return make(handle); }
int nvjpeg2kDecodeStateCreate(void *handle, int **state) { return make(state); }
int nvjpeg2kStreamCreate(int **parser) { return make(parser); }

int nvjpeg2kStreamParse(void *handle, const uint8_t *data, size_t length, int metadata, int copy, int *parser) {
    return (*parser = data[1] == 0x4F && data[length - 1] == 0xD9) ? 0 : BAD_STREAM;
}

int nvjpeg2kDecode(void *handle, void *state, int *parser, Image2000 *image, void *stream) {
    unsigned last = image->components - 1;
    return *parser && last < 3 && image->planes[last] && image->pitches[last] ? 0 : INVALID_PARAMETER;
}
