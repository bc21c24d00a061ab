/* The C ABI of the awaitscope SDK: it tells the profiler who spawned a task, and who waits for a continuation.
 *
 * C99 or C++. There is no set-up call. Each function may be called on any thread, none in a signal handler. None fails:
 * where nothing can be recorded, the app's functions run all the same.
 *
 * What is declared here keeps its layout and meaning in every later release.
 */
#ifndef AWAITSCOPE_H
#define AWAITSCOPE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each release that adds to this header counts this up. */
#define AWAITSCOPE_ABI_VERSION 2

/* The library's AWAITSCOPE_ABI_VERSION. It has all that the headers up to this version declare. */
uint32_t awaitscope_abi_version(void);

/* One logical flow of control. All zeros is a task that nobody spawned. It must not move between begin and end. */
typedef struct awaitscope_task {
    uint64_t opaque[4];
} awaitscope_task;

/* Makes profiles show `task` under the functions that led to this call, and under their async callers.
 *
 * While no profiler is attached only the place of the call is kept, so inline the function that makes it into the
 * app's code.
 */
void awaitscope_task_begin(awaitscope_task *task);

/* Call once for each begin, when the task has finished or is dropped; from inside the task too. Leaves all zeros. */
void awaitscope_task_end(awaitscope_task *task);

/* The app's code. It returns or throws a C++ exception, which passes through. It must not leave by longjmp, nor switch
 * to another stack that outlives the call.
 */
typedef void awaitscope_function(void *argument);

/* Calls `function` as a part of `task`, whose callers inside the task are on the native stack. `task` may be null,
 * and the function may free it.
 */
void awaitscope_poll(const awaitscope_task *task, awaitscope_function *function, void *argument);

/* A suspended function, in a chain of those that wait for it. */
typedef struct awaitscope_frame {
    /* The frame that waits for this one, or null. */
    const struct awaitscope_frame *caller;
    /* An address inside the function, best inside the instruction of its await: a return address less one. */
    const void *address;
    /* In the frame that has no caller: its task, or null. Not read in the others. */
    const awaitscope_task *task;
    /* Which await the function is at, in the runtime's own numbering. */
    int32_t state;
    /* 0. Later releases define bits, which may announce fields after this one. */
    uint32_t flags;
} awaitscope_frame;

/* Calls `function` as the continuation of `frame`, and then each continuation that is transferred to. Calls may nest.
 *
 * The frame, its callers and their task are read before `function` is called, and must not change meanwhile. From then
 * on they may be changed or freed, by any thread. `frame` may be null: the function then has no callers.
 */
void awaitscope_resume(const awaitscope_frame *frame, awaitscope_function *function, void *argument);

/* Asks that `function` be resumed, as by awaitscope_resume, when the running continuation has returned. The stack does
 * not grow. `frame` may be any; a callee of the running frame, or its caller, takes constant time.
 *
 * `from` is the argument of the running continuation, which must return next, without throwing. Returns nonzero if the
 * transfer is accepted; otherwise the caller runs `function` itself. Only the first of a continuation is accepted, and
 * only if `from` is what the thread's innermost awaitscope_resume or awaitscope_poll has called. After any other
 * `from`, samples have no callers until that continuation returns.
 */
int awaitscope_transfer(const void *from, const awaitscope_frame *frame, awaitscope_function *function, void *argument);

/* Since version 2. Waits are timed without these three; they add detail. */

/* Call when a suspended task or frame is put in a queue to be resumed: its wait is [runnable] from then on. The frame's
 * callers and their task are read. Either may be null.
 */
void awaitscope_task_wake(const awaitscope_task *task);
void awaitscope_frame_wake(const awaitscope_frame *frame);

enum {
    AWAITSCOPE_DELAY = 1,
    AWAITSCOPE_COMPLETION_SOURCE,
    AWAITSCOPE_SEMAPHORE,
    AWAITSCOPE_LOCK,
    AWAITSCOPE_CHANNEL,
    AWAITSCOPE_IO,
    AWAITSCOPE_TASK
};

/* Says which of the above the running continuation is about to wait on. Call it before anything can resume that. */
void awaitscope_will_wait_on(int cause);

#ifdef __cplusplus
}
#endif

#endif
