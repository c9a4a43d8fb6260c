// Gives the simulated driver consumer streams that are as slow as can be: their copies run only when
// something waits for them. The library's own streams still run at once, so a missing wait shows every time.

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    struct { void *to; const void *from; size_t bytes; } copies[256];
    size_t queued, done;
    int waits, destroyed;
} Slow;

typedef struct {
    Slow *stream;
    size_t queued;
} Event;

// The first is the default stream.
static Slow streams[3];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static Slow *slow(void *handle) {
    Slow *stream = !handle ? streams : handle == streams + 1 || handle == streams + 2 ? handle : NULL;
    // The real driver reads freed memory.
    if (stream && stream->destroyed) abort();
    return stream;
}

static void run(Slow *stream, size_t until) {
    pthread_mutex_lock(&lock);
    for (; stream && stream->done < until; stream->done++) {
        size_t at = stream->done % 256;
        memcpy(stream->copies[at].to, stream->copies[at].from, stream->copies[at].bytes);
    }
    pthread_mutex_unlock(&lock);
}

void *slow_stream(int index) { return streams + index; }
void slow_destroy(void *handle) { slow(handle)->destroyed = 1; }
int slow_waits(void *handle) { return slow(handle)->waits; }
int slow_pending(void *handle) { return (int)(slow(handle)->queued - slow(handle)->done); }

void slow_copy(void *handle, void *to, const void *from, size_t bytes) {
    Slow *stream = slow(handle);
    size_t at = stream->queued % 256;
    stream->copies[at].to = to, stream->copies[at].from = from, stream->copies[at].bytes = bytes;
    stream->queued++;
}

int cuEventCreate(Event **event, unsigned flags) { return *event = calloc(1, sizeof(Event)), 0; }
int cuEventDestroy_v2(Event *event) { return free(event), 0; }
int cuEventSynchronize(Event *event) { return run(event->stream, event->queued), 0; }

int cuEventRecord(Event *event, void *handle) {
    Slow *stream = slow(handle);
    return *event = (Event){stream, stream ? stream->queued : 0}, 0;
}

int cuStreamWaitEvent(void *handle, Event *event, unsigned flags) {
    if (slow(handle)) slow(handle)->waits++;
    return cuEventSynchronize(event);
}

int cuCtxSynchronize(void) {
    for (int index = 0; index < 3; index++) run(streams + index, streams[index].queued);
    return 0;
}

int cuCtxRecordEvent(void *context, Event *event) { return *event = (Event){0}, cuCtxSynchronize(); }
