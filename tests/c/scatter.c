// Forges its own stack: 1,000 frames at ever new addresses of executable memory that has no file.

#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

#define KEEP __attribute__((noipa))
enum { FRAMES = 1000, CODE_BYTES = 1 << 30 };

// The same on x86_64 and aarch64.
struct frame_record {
    volatile struct frame_record *caller;
    uintptr_t return_address;
};

static KEEP void forge(volatile struct frame_record *chain, uintptr_t code)
{
    volatile struct frame_record *own = __builtin_frame_address(0);
    *own = (struct frame_record){chain, code + 4};
    puts("ready");
    fflush(stdout);
    for (uint64_t state = 1, at = 0;; at = (at + 1) % FRAMES) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        chain[at].return_address = code + 4 + (state >> 40) * 4;
    }
}

int main(void)
{
    void *code = mmap(NULL, CODE_BYTES, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED)
        return 1;
    volatile struct frame_record chain[FRAMES];
    for (int at = 0; at < FRAMES; at++)
        chain[at] = (struct frame_record){at + 1 < FRAMES ? &chain[at + 1] : NULL, (uintptr_t)code + 4};
    forge(chain, (uintptr_t)code);
}
