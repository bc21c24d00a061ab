// Prints a line and waits for one. It has enough functions to tell how it was built.
#include <stdio.h>

#define STEP(name, next)                                                                                               \
    static __attribute__((noipa)) int name(int number)                                                                 \
    {                                                                                                                  \
        return next(number * 3 + 1) * number + next(number / 7) % 11;                                                  \
    }
#define FOUR(name, next) STEP(name##3, next) STEP(name##2, name##3) STEP(name##1, name##2) STEP(name, name##1)

FOUR(fourth, putchar)
FOUR(third, fourth)
FOUR(second, third)
FOUR(first, second)

int main(int count, char **arguments)
{
    puts("ready");
    fflush(stdout);
    return getchar() == '!' ? first(count) : 0;
}
