#pragma once

#include <errno.h>
#include <error.h>
#include <stdlib.h>

// Ends the actor unless `condition` holds.
#define MUST(condition) ((condition) ? (void)0 : error(1, errno, "not so: %s", #condition))

// Words of a script.
struct block {
    char **first;
    char **end;
};

void run(struct block block);
void paint(long milliseconds);

// libraries.c
void copy(const char *from, const char *to);
void load(const char *path);
void load_from_memory(const char *path);
void unload(void);
void call(long milliseconds);
void call_moved(long milliseconds);
void copy_to_huge_page(void);
void flood(void);

// children.c
void in_child(struct block block, int id);
void start_child(struct block block);
void reap_children(int most_left);
void in_thread(struct block block);
void relay(struct block block, long threads);
void in_vfork_child(long milliseconds);
void spawn(char **arguments);

// namespaces.c
void in_container(const char *kind, const char *image, struct block block);
void shift_clock(const char *direction);
