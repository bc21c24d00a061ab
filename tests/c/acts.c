// Does one thing after another, each for as many milliseconds of CPU time as its argument says.
//
//     acts FIRST SECOND DEEP
//
// The second runs on a thread whose name is markup, and the third on a stack that is too deep to walk.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

#include "burn.h"

static KEEP void first_act(long milliseconds)
{
    burn(milliseconds);
}

static KEEP void *second_act(void *milliseconds)
{
    pthread_setname_np(pthread_self(), "</script><b>x");
    burn((long)milliseconds);
    return NULL;
}

static KEEP void descend(int depth, long milliseconds)
{
    if (depth)
        descend(depth - 1, milliseconds);
    else
        burn(milliseconds);
}

int main(int count, char **arguments)
{
    pthread_t thread;
    if (count != 4)
        return 2;
    first_act(atol(arguments[1]));
    if (pthread_create(&thread, NULL, second_act, (void *)atol(arguments[2])) || pthread_join(thread, NULL))
        return 1;
    if (atol(arguments[3]))
        descend(1500, atol(arguments[3]));
}
