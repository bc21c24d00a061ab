// Work that tells which build did it even under the names of the other: each colour has its own
// number of steps. Their frames differ in size too, so the other's unwind rules lead astray.

// Of a library that is left only in memory, just the exported functions have names.
#define BURN_LINKAGE
#include "../burn.h"

#define JOIN(colour, name) colour##_##name
#define WITH(colour, name) JOIN(colour, name)
#define COLOURED(name) WITH(COLOUR, name)

KEEP void COLOURED(leaf)(long milliseconds)
{
    burn(milliseconds);
}

KEEP void COLOURED(step)(int left, long milliseconds)
{
    volatile char room[STEPS * 32];
    room[0] = left;
    room[0] > 1 ? COLOURED(step)(left - 1, milliseconds) : COLOURED(leaf)(milliseconds);
}

void paint(long milliseconds)
{
    COLOURED(step)(STEPS, milliseconds);
}
