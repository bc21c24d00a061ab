// Coroutines and polled tasks that wait. Each line of input plays them once, and prints what their own clock has
// measured, as `name microseconds` pairs.
#include <chrono>
#include <cstdio>
#include <iostream>
#include <latch>
#include <string>

#include "task.hpp"

namespace scene
{
using clock = std::chrono::steady_clock;
constexpr auto unit = std::chrono::milliseconds(200);

coro::pool *pool;

void note(const char *name, clock::time_point start)
{
    std::printf("%s %ld ", name, long((clock::now() - start) / std::chrono::microseconds(1)));
}

// Without a time, it never ends.
struct sleep {
    clock::duration time{};
    const void *site = nullptr;

    bool await_ready(const void *at = awaitscope::here()) noexcept
    {
        site = at;
        return false;
    }

    template <class Promise> void await_suspend(std::coroutine_handle<Promise> coroutine) const
    {
        awaitscope::handle waiting = coroutine;
        waiting.will_wait(site, time.count() ? AWAITSCOPE_DELAY : AWAITSCOPE_COMPLETION_SOURCE);
        if (time.count()) {
            std::thread([waiting, time = time] {
                std::this_thread::sleep_for(time);
                pool->post(waiting);
            }).detach();
        }
    }

    void await_resume() const noexcept
    {
    }
};

[[gnu::noinline]] coro::task query(clock::duration time)
{
    co_await sleep{time}; // query
}

[[gnu::noinline]] coro::task route(std::latch &done)
{
    auto start = clock::now();
    co_await query(unit * 2); // route
    note("route", start);
    done.count_down();
}

[[gnu::noinline]] coro::task hangs()
{
    co_await query({});
}

[[gnu::noinline]] coro::task count_down(std::latch &done)
{
    done.count_down();
    co_return;
}

[[gnu::noinline]] void step(void *)
{
    __asm__ volatile("");
}

[[gnu::noinline]] void poll_by_hand()
{
    awaitscope_task task;
    awaitscope_task_begin(&task);
    awaitscope_poll(&task, step, nullptr);
    auto start = clock::now();
    std::this_thread::sleep_for(unit);
    note("waiting", start);
    start = clock::now();
    awaitscope_task_wake(&task);
    std::this_thread::sleep_for(unit);
    note("runnable", start);
    awaitscope_poll(&task, step, nullptr);
    awaitscope_task_end(&task);
}
} // namespace scene

int main()
{
    coro::pool pool(1);
    scene::pool = &pool;
    std::latch parked(1);
    pool.spawn(scene::hangs());
    pool.spawn(scene::count_down(parked));
    parked.wait();
    std::cout << "ready" << std::endl;
    for (std::string line; std::getline(std::cin, line);) {
        std::latch done(1);
        pool.spawn(scene::route(done));
        scene::poll_by_hand();
        done.wait();
        std::cout << std::endl;
    }
}
