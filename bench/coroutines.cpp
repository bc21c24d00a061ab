// What the C++ header costs with no agent: the same task type without it and with it. docs/c-sdk.md has the command.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <utility>

#include <awaitscope.hpp>

namespace
{
struct nothing {
};

template <bool Traced> struct task {
    using stored = std::conditional_t<Traced, awaitscope::handle, std::coroutine_handle<>>;

    struct promise_type : std::conditional_t<Traced, awaitscope::promise, nothing> {
        stored caller = std::noop_coroutine();

        struct final_awaiter : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> finished) noexcept
            {
                if constexpr (Traced)
                    return awaitscope::transfer(finished, finished.promise().caller);
                else
                    return finished.promise().caller;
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

        void return_void()
        {
        }

        void unhandled_exception()
        {
        }
    };

    struct awaiter : std::conditional_t<Traced, awaitscope::awaiter, std::suspend_always> {
        std::coroutine_handle<promise_type> callee;

        std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> caller) noexcept
        {
            callee.promise().caller = caller;
            if constexpr (Traced)
                return this->call(caller, callee);
            else
                return callee;
        }

        void await_resume()
        {
        }
    };

    struct yield : std::suspend_always {
        void await_suspend(std::coroutine_handle<promise_type> coroutine)
        {
            ready = coroutine;
        }
    };

    explicit task(std::coroutine_handle<promise_type> coroutine) : coroutine(coroutine)
    {
    }

    task(const task &) = delete;

    ~task()
    {
        coroutine.destroy();
    }

    awaiter operator co_await()
    {
        return {{}, coroutine};
    }

    static inline stored ready;
    std::coroutine_handle<promise_type> coroutine;
};

constexpr int rounds = 2'000'000;

template <bool Traced> [[gnu::noinline]] task<Traced> empty()
{
    co_return;
}

template <bool Traced> task<Traced> awaits()
{
    for (int round = 0; round < rounds; round++)
        co_await empty<Traced>();
}

template <bool Traced> task<Traced> yields(int depth)
{
    if (depth > 1)
        co_await yields<Traced>(depth - 1);
    for (int round = 0; depth == 1 && round < rounds; round++)
        co_await typename task<Traced>::yield();
}

// The best of several runs. Depth 0 stands for the awaits.
template <bool Traced> double nanoseconds(int depth)
{
    double best = 1e9;
    for (int run = 0; run < 15; run++) {
        task<Traced> root = depth ? yields<Traced>(depth) : awaits<Traced>();
        auto start = std::chrono::steady_clock::now();
        for (task<Traced>::ready = root.coroutine; task<Traced>::ready;)
            std::exchange(task<Traced>::ready, nullptr).resume();
        std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
        best = std::min(best, time.count() / rounds);
    }
    return best;
}
} // namespace

int main()
{
    std::printf("await of an empty task: %.1f ns, traced %.1f\n", nanoseconds<false>(0), nanoseconds<true>(0));
    for (int depth : {1, 10, 100})
        std::printf("resume at depth %d: %.1f ns, traced %.1f\n", depth, nanoseconds<false>(depth),
                    nanoseconds<true>(depth));
}
