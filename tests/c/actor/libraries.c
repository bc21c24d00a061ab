// Acts on files and mappings.

#include "actor.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

typedef void painter(long milliseconds);

static void *library;
static painter *library_paint;
static char *base;

static void copy_to(const char *from, int to)
{
    int source = open(from, O_RDONLY);
    long sent;
    while ((sent = sendfile(to, source, NULL, 1 << 30)) > 0) {
    }
    MUST(sent == 0);
    close(source);
}

void copy(const char *from, const char *to)
{
    int file = open(to, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    copy_to(from, file);
    close(file);
}

void load(const char *path)
{
    Dl_info found;
    MUST(library = dlopen(path, RTLD_NOW));
    MUST(dladdr(library_paint = dlsym(library, "paint"), &found));
    MUST(!base || base == found.dli_fbase);
    base = found.dli_fbase;
}

void load_from_memory(const char *path)
{
    char link[32];
    int file = memfd_create("paint", 0);
    copy_to(path, file);
    snprintf(link, sizeof(link), "/proc/self/fd/%d", file);
    load(link);
    close(file);
}

void unload(void)
{
    MUST(dlclose(library) == 0);
}

void call(long milliseconds)
{
    library_paint(milliseconds);
}

static void move_segments(char *from, char *to, ElfW(Phdr) * segments, int count)
{
    size_t page = getpagesize();
    for (ElfW(Phdr) *segment = segments; segment < segments + count; segment++) {
        // A page at a time, since the loader has split some.
        size_t end = segment->p_type == PT_LOAD ? segment->p_vaddr + segment->p_memsz : 0;
        for (size_t at = segment->p_vaddr & -page; at < end; at += page)
            MUST(mremap(from + at, page, page, MREMAP_MAYMOVE | MREMAP_FIXED, to + at) != MAP_FAILED);
    }
}

// The library holds no address of its own, so it runs anywhere.
void call_moved(long milliseconds)
{
    ElfW(Ehdr) *header = (void *)base;
    int count = header->e_phnum;
    ElfW(Phdr) segments[count];
    for (int index = 0; index < count; index++)
        segments[index] = ((ElfW(Phdr) *)(base + header->e_phoff))[index];
    char *place = mmap(NULL, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    move_segments(base, place, segments, count);
    ((painter *)(place + ((char *)library_paint - base)))(milliseconds);
    move_segments(place, base, segments, count);
}

// The code is less than a page, and has a huge page to itself.
void copy_to_huge_page(void)
{
    const size_t huge = 2 << 20;
    char code[4096], *start = base + (((char *)library_paint - base) & -huge);
    memcpy(code, start, sizeof(code));
    MUST(mmap(start, huge, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start);
    madvise(start, huge, MADV_HUGEPAGE);
    memcpy(start, code, sizeof(code));
    __builtin___clear_cache(start, start + sizeof(code));
    MUST(mprotect(start, huge, PROT_READ | PROT_EXEC) == 0);
}

void flood(void)
{
    for (int notice = 0; notice < 8000; notice++) {
        munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
        // The agents of other tests get them too, and must keep up.
        if (notice % 40 == 0)
            usleep(2000);
    }
}
