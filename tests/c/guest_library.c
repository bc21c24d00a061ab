// A library with a copy of the SDK of its own, for hosts.c.
#include <awaitscope.h>

#include "leaves.h"

LEAF(in_guest)

static awaitscope_task task;

DISTINCT void app_guest_spawn(void)
{
    awaitscope_task_begin(&task);
}

DISTINCT void app_guest_polled(void *call_host)
{
    for (int round = 0; round < 4; round++)
        in_guest();
    if (call_host)
        ((void (*)(void))call_host)();
}

DISTINCT void guest_poll(void (*call_host)(void))
{
    awaitscope_poll(&task, app_guest_polled, call_host);
}
