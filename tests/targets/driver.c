/* Calls a compiled model once, as nnopt/core/program.py describes, with every buffer ending at a guard page.
 *
 * Standard input holds 64-bit counts and blobs, each blob after its length: the number of threads, the sizes, the
 * weights, the inputs and the outputs' lengths. The outputs go to standard output.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { GUARD = 65536, MOST = 256 };

int64_t nnopt_main(void **buffers, void **weights, int64_t *sizes, void *team, int64_t *failure);

_Bool nnopt_poll(void *team) { return 0; }

/* The tasks run in turn, each as another thread, so that every thread's scratch memory is used. */
void nnopt_parallel(int64_t *threads, void (*task)(void *, int64_t, int64_t), void *closure, int64_t count) {
    for (int64_t index = count - 1; index >= 0; index--) task(closure, index, index % *threads);
}

static void take(void *into, int64_t bytes) {
    if (fread(into, 1, bytes, stdin) != (size_t)bytes) abort();
}

static int64_t number(void) {
    int64_t value;
    take(&value, sizeof value);
    return value;
}

static int64_t count(void) {
    int64_t value = number();
    if (value > MOST) abort();
    return value;
}

static void *guarded(int64_t bytes, int64_t alignment) {
    int64_t inner = (bytes / GUARD + 1) * GUARD;
    char *start = mmap(NULL, inner + GUARD, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + inner, GUARD, PROT_NONE)) abort();
    memset(start, 0xFF, inner);
    return start + (inner - bytes) / alignment * alignment;
}

void *nnopt_reserve(int64_t *threads, int64_t region, int64_t bytes, int64_t per_thread) {
    return guarded(bytes + (*threads - 1) * per_thread, 64);
}

static void *blob(int64_t alignment) {
    int64_t bytes = number();
    void *data = guarded(bytes, alignment);
    take(data, bytes);
    return data;
}

int main(void) {
    void *weights[MOST], *buffers[2 * MOST];
    int64_t failure[4], lengths[MOST], threads = number(), *sizes = blob(8);
    for (int64_t i = 0, n = count(); i < n; i++) weights[i] = blob(64);
    int64_t inputs = count();
    for (int64_t i = 0; i < inputs; i++) buffers[i] = blob(1);
    int64_t outputs = count();
    for (int64_t i = 0; i < outputs; i++) buffers[inputs + i] = guarded(lengths[i] = number(), 1);
    int64_t status = nnopt_main(buffers, weights, sizes, &threads, failure);
    for (int64_t i = 0; i < outputs; i++) fwrite(buffers[inputs + i], 1, lengths[i], stdout);
    return status;
}
