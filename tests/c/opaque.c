// Much code for which no unwind rule can be inferred: it returns with its stack out of balance.

#if defined(__x86_64__) && defined(FRAME_POINTERS)
#define PROLOGUE "push %rbp; mov %rsp, %rbp"
#elif defined(__x86_64__)
#define PROLOGUE "sub $24, %rsp"
#elif defined(FRAME_POINTERS)
#define PROLOGUE "stp x29, x30, [sp, #-16]!; mov x29, sp"
#else
#define PROLOGUE "sub sp, sp, #16"
#endif

__asm__(".pushsection .text; .balign 4; .rept 4000; " PROLOGUE "; ret; .endr; .popsection");
