// A small task type with symmetric transfer, and a thread pool. Each line that awaitscope needs names it.
#pragma once

#include <condition_variable>
#include <coroutine>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include <awaitscope.hpp>

namespace coro
{
// Starts when it is awaited or spawned.
class [[nodiscard]] task
{
  public:
    struct promise_type : awaitscope::promise {
        // This was a std::coroutine_handle<>. A spawned task has none, and frees itself.
        awaitscope::handle caller;
        std::exception_ptr failure;

        struct final_awaiter : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> finished) noexcept
            {
                awaitscope::handle caller = finished.promise().caller;
                if (!caller)
                    finished.destroy();
                // This was `return caller`.
                return awaitscope::transfer(finished, caller);
            }
        };

        task get_return_object()
        {
            return task(std::coroutine_handle<promise_type>::from_promise(*this));
        }

        std::suspend_always initial_suspend() noexcept
        {
            return {};
        }

        final_awaiter final_suspend() noexcept
        {
            return {};
        }

        void return_void() noexcept
        {
        }

        void unhandled_exception()
        {
            // With nobody to tell, it leaves through resume.
            if (!caller)
                throw;
            failure = std::current_exception();
        }
    };

    using handle = std::coroutine_handle<promise_type>;

    // The base has await_ready, which notes the line of the co_await.
    struct awaiter : awaitscope::awaiter {
        handle callee;

        explicit awaiter(handle callee) : callee(callee)
        {
        }

        template <class Promise> std::coroutine_handle<> await_suspend(std::coroutine_handle<Promise> caller) noexcept
        {
            callee.promise().caller = caller;
            // This was `return callee`.
            return call(caller, callee);
        }

        void await_resume() const
        {
            if (callee.promise().failure)
                std::rethrow_exception(callee.promise().failure);
        }
    };

    task(task &&other) noexcept : coroutine_(other.release())
    {
    }

    ~task()
    {
        if (coroutine_)
            coroutine_.destroy();
    }

    awaiter operator co_await() const noexcept
    {
        return awaiter(coroutine_);
    }

    // Profiles show the task under whoever calls this.
    [[gnu::always_inline]] awaitscope::handle detach() noexcept
    {
        coroutine_.promise().spawned();
        return release();
    }

  private:
    explicit task(handle coroutine) : coroutine_(coroutine)
    {
    }

    handle release() noexcept
    {
        return std::exchange(coroutine_, nullptr);
    }

    handle coroutine_;
};

class pool
{
  public:
    explicit pool(int threads)
    {
        while (threads-- > 0)
            workers_.emplace_back([this](std::stop_token stop) { work(stop); });
    }

    [[gnu::always_inline]] void spawn(task detached)
    {
        post(detached.detach());
    }

    void post(awaitscope::handle coroutine)
    {
        // Optional: it makes the time in the queue [runnable].
        coroutine.wake();
        std::lock_guard lock(mutex_);
        ready_.push_back(coroutine);
        has_work_.notify_one();
    }

    struct yield_awaiter : std::suspend_always {
        pool *owner;

        template <class Promise> void await_suspend(std::coroutine_handle<Promise> coroutine) const
        {
            owner->post(coroutine);
        }
    };

    // Goes on later, on any thread of the pool.
    yield_awaiter yield()
    {
        return {{}, this};
    }

  private:
    void work(std::stop_token stop)
    {
        std::unique_lock lock(mutex_);
        while (has_work_.wait(lock, stop, [this] { return !ready_.empty(); })) {
            awaitscope::handle next = ready_.front();
            ready_.pop_front();
            lock.unlock();
            next.resume();
            lock.lock();
        }
    }

    std::mutex mutex_;
    std::condition_variable_any has_work_;
    std::deque<awaitscope::handle> ready_;
    std::vector<std::jthread> workers_;
};
} // namespace coro
