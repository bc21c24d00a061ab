// Lets the awaitscope profiler see who waits for a C++20 coroutine. A task type changes in four places:
//
//     struct promise_type : awaitscope::promise { ... };
//     struct awaiter : awaitscope::awaiter { ... return call(caller, callee); ... };
//     return awaitscope::transfer(finished, caller);     // in the final awaiter
//     awaitscope::handle                                 // wherever a std::coroutine_handle<> is kept to be resumed
#ifndef AWAITSCOPE_HPP
#define AWAITSCOPE_HPP

#include <coroutine>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "awaitscope.h"

namespace awaitscope
{
// Later headers may lay these classes out differently, in one program with this one.
inline namespace v1
{
class promise;

// An address inside the call of this function. As a default argument of await_ready, it is the place of the co_await.
[[gnu::noinline]] inline const void *here() noexcept
{
    // Without a side effect, two calls could become one.
    __asm__ volatile("");
    return static_cast<const char *>(__builtin_return_address(0)) - 1;
}

// A std::coroutine_handle<> that also knows the coroutine's callers, if it was made from a handle whose promise type
// derives from awaitscope::promise. Any other coroutine runs without callers.
class handle
{
  public:
    constexpr handle() noexcept = default;

    constexpr handle(std::nullptr_t) noexcept
    {
    }

    template <class Promise> handle(std::coroutine_handle<Promise> coroutine) noexcept : address_(coroutine.address())
    {
        if constexpr (std::is_convertible_v<Promise *, promise *>) {
            if (coroutine)
                frame_ = frame_of(coroutine.promise());
        }
    }

    // Resumes the coroutine, and then each that is transferred to.
    void resume() const
    {
        awaitscope_resume(frame_, run, address_);
    }

    // Call when the coroutine is put in a queue to be resumed: its wait is [runnable] from then on.
    void wake() const noexcept
    {
        awaitscope_frame_wake(frame_);
    }

    // Call in an await_suspend, before anything can resume the coroutine. `site` is from here(), and `cause` is one of
    // AWAITSCOPE_DELAY and its like, or 0.
    void will_wait(const void *site, int cause) const noexcept
    {
        if (frame_ && site)
            frame_->address = site;
        awaitscope_will_wait_on(cause);
    }

    void operator()() const
    {
        resume();
    }

    bool done() const noexcept
    {
        return get().done();
    }

    void destroy() const
    {
        get().destroy();
    }

    // What is resumed through this has no callers of its own.
    std::coroutine_handle<> get() const noexcept
    {
        return std::coroutine_handle<>::from_address(address_);
    }

    constexpr void *address() const noexcept
    {
        return address_;
    }

    constexpr explicit operator bool() const noexcept
    {
        return address_ != nullptr;
    }

    friend constexpr bool operator==(handle one, handle other) noexcept
    {
        return one.address_ == other.address_;
    }

  private:
    friend class promise;
    friend std::coroutine_handle<> transfer(std::coroutine_handle<> from, handle to) noexcept;

    awaitscope_frame *frame_of(promise &owner) const noexcept;

    static void run(void *address)
    {
        __builtin_coro_resume(address);
    }

    void *address_ = nullptr;
    awaitscope_frame *frame_ = nullptr;
};

// What the await_suspend of `from` returns in place of `to`, which may be null. `from` may be destroyed already.
[[nodiscard]] inline std::coroutine_handle<> transfer(std::coroutine_handle<> from, handle to) noexcept
{
    // The resume that called `from` goes on with `to`, so the stack cannot grow, whether or not the compiler makes
    // tail calls. If something else has resumed `from`, this is an ordinary symmetric transfer.
    if (!to || awaitscope_transfer(from.address(), to.frame_, handle::run, to.address_))
        return std::noop_coroutine();
    return to.get();
}

// A base of the promise type. The two functions are for a coroutine that is suspended.
class promise
{
  public:
    promise() noexcept = default;
    promise(const promise &) = delete;
    promise &operator=(const promise &) = delete;

    ~promise()
    {
        end_task();
    }

    // Nobody waits for the coroutine: it stands under the functions that led to this call.
    [[gnu::always_inline]] void spawned() noexcept
    {
        end_task();
        frame_.caller = nullptr;
        frame_.task = &task_;
        awaitscope_task_begin(&task_);
    }

    // `caller` waits for the coroutine at `site`, and is not destroyed before the coroutine's last resume, unless one
    // of these two functions is called again. It may wait for several.
    [[gnu::always_inline]] void awaited_by(handle caller, const void *site) noexcept
    {
        if (!caller.frame_)
            return spawned();
        frame_.caller = caller.frame_;
        // Another of its callees may be running already.
        if (site && caller.frame_->address != site)
            caller.frame_->address = site;
    }

  private:
    friend class handle;

    void end_task() noexcept
    {
        if (frame_.task)
            awaitscope_task_end(&task_);
    }

    awaitscope_frame frame_{};
    // Written when the task begins.
    awaitscope_task task_;
};

inline awaitscope_frame *handle::frame_of(promise &owner) const noexcept
{
    // With GCC and Clang, a coroutine's state starts with the address of its body.
    if (!owner.frame_.address)
        std::memcpy(&owner.frame_.address, address_, sizeof(owner.frame_.address));
    return &owner.frame_;
}

// A base of the awaiter of a task that starts when it is awaited.
class awaiter
{
  public:
    bool await_ready(const void *site = here()) noexcept
    {
        site_ = site;
        return false;
    }

  protected:
    // What await_suspend returns in place of `callee`.
    template <class Promise>
    [[nodiscard, gnu::always_inline]] std::coroutine_handle<> call(handle caller,
                                                                   std::coroutine_handle<Promise> callee) const noexcept
    {
        callee.promise().awaited_by(caller, site_);
        return transfer(caller.get(), callee);
    }

  private:
    const void *site_ = nullptr;
};
} // namespace v1
} // namespace awaitscope

#endif
