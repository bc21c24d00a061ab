// `coroutines SCENE [NUMBER]`: the example's task type in each situation that a runtime meets.
// tests/coroutines/truth.rs has the one path to each leaf.
#include <latch>
#include <string>

#include "leaves.h"
#include "task.hpp"

namespace scene
{
using coro::task;

coro::pool &pool = *new coro::pool(2);

LEAF(in_chain)
LEAF(in_grandchild)
LEAF(in_inner)
LEAF(in_outer)
LEAF(in_handler)
LEAF(in_survivor)
LEAF(in_await_suspend)
LEAF(in_afterthought)
LEAF(in_next_owner)
LEAF(in_stray)
LEAF(in_veteran)

// Keeps the handle of whoever awaits it.
struct parking {
    awaitscope::handle parked;

    struct awaiter : std::suspend_always {
        parking *place;

        void await_suspend(awaitscope::handle coroutine)
        {
            place->parked = coroutine;
        }
    };

    awaiter park()
    {
        return {{}, this};
    }
};

// The coroutine with `n` waiting callers is step<n mod 3>, and spells `n` in the four digit<> frames above its leaf.
template <int Digit> DISTINCT void digit(int rest, int unit);

void spell(int number, int unit)
{
    static constexpr void (*digits[])(int, int) = {digit<0>, digit<1>, digit<2>, digit<3>, digit<4>,
                                                   digit<5>, digit<6>, digit<7>, digit<8>, digit<9>};
    unit ? digits[number / unit](number % unit, unit / 10) : in_chain();
}

template <int Digit> DISTINCT void digit(int rest, int unit)
{
    spell(rest, unit);
    // No tail call.
    __asm__ volatile("");
}

template <int Kind> task step(int callers, int length, int turn)
{
    spell(callers, 1000);
    if ((callers + turn) % 97 == 0)
        co_await pool.yield();
    if (callers + 1 < length) {
        try {
            co_await step<(Kind + 1) % 3>(callers + 1, length, turn);
        } catch (int catcher) {
            if (catcher < callers)
                throw;
        }
    } else if (turn % 2) {
        throw std::max(callers - 1 - turn % 71, 0);
    }
    spell(callers, 1000);
}

task chains(int length)
{
    for (int turn = 0;; turn = (turn + 1) % 1000)
        co_await step<0>(0, length, turn);
}

task grandchild()
{
    co_await pool.yield();
    in_grandchild();
}

task helper()
{
    pool.spawn(grandchild());
    co_return;
}

task child()
{
    co_await helper();
}

task generations()
{
    pool.spawn(child());
    co_return;
}

task inner_callee(parking &place)
{
    co_await place.park();
    in_inner();
}

task inner(parking &place)
{
    co_await inner_callee(place);
}

task completes_inline(parking &place)
{
    place.parked.resume();
    in_outer();
    co_return;
}

task nesting()
{
    parking place;
    inner(place).detach().resume();
    co_await completes_inline(place);
}

task thrower()
{
    throw 1;
    co_return;
}

task unguarded()
{
    co_await thrower();
}

task waits_for_ever(parking &place)
{
    co_await place.park();
}

task doomed(parking &place)
{
    co_await waits_for_ever(place);
}

task survivor()
{
    in_survivor();
    co_return;
}

// An exception leaves through the library, and a suspended chain is destroyed.
task accidents()
{
    awaitscope::handle failing = unguarded().detach();
    try {
        failing.resume();
    } catch (int) {
        in_handler();
    }
    CHECK(failing.done());
    failing.destroy();

    parking place;
    awaitscope::handle cancelled = doomed(place).detach();
    cancelled.resume();
    cancelled.destroy();
    co_await survivor();
}

task afterthought()
{
    in_afterthought();
    co_return;
}

// Another thread finishes and frees the whole chain, and only then does await_suspend go on.
struct hand_over : std::suspend_always {
    static void finish_elsewhere(awaitscope::handle coroutine)
    {
        std::thread(coroutine).join();
    }

    void await_suspend(awaitscope::handle coroutine)
    {
        finish_elsewhere(coroutine);
        in_await_suspend();
        afterthought().detach().resume();
    }
};

task handed_over()
{
    co_await hand_over{};
}

task short_lived()
{
    co_await handed_over();
}

task hand_overs()
{
    short_lived().detach().resume();
    co_return;
}

// As the unlock of a mutex does, it transfers to a coroutine of another task.
struct pass_to : std::suspend_always {
    awaitscope::handle next;

    std::coroutine_handle<> await_suspend(awaitscope::handle coroutine)
    {
        awaitscope::handle owner = next;
        pool.post(coroutine);
        return awaitscope::transfer(coroutine.get(), owner);
    }
};

task next_owner(parking &place)
{
    co_await place.park();
    in_next_owner();
}

task unlocker(awaitscope::handle next)
{
    co_await pass_to{{}, next};
}

task passing_on()
{
    parking place;
    next_owner(place).detach().resume();
    co_await unlocker(place.parked);
}

task stray_callee()
{
    in_stray();
    co_return;
}

task stray(parking &place)
{
    co_await place.park();
    co_await stray_callee();
}

// A plain resume, behind the SDK's back.
task bypass()
{
    parking place;
    stray(place).detach().resume();
    place.parked.get().resume();
    co_return;
}

task mix()
{
    for (;;) {
        co_await bypass();
        co_await generations();
        co_await nesting();
        co_await accidents();
        co_await hand_overs();
        co_await passing_on();
    }
}

DISTINCT void note_depth(std::uintptr_t &depth)
{
    auto now = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0));
    CHECK(depth == 0 || depth == now);
    depth = now;
}

template <int Side> task quick(std::uintptr_t &depth)
{
    note_depth(depth);
    co_return;
}

template <int Side> task side(int awaits)
{
    std::uintptr_t depth = 0;
    while (awaits-- > 0)
        co_await quick<Side>(depth);
}

// Nothing but transfers, in one resume that never ends.
task tight()
{
    for (;;) {
        co_await side<0>(3);
        co_await side<1>(3);
    }
}

task veteran_callee()
{
    say_ready();
    for (;;)
        in_veteran();
    co_return;
}

task veteran()
{
    co_await veteran_callee();
}

task recurse(int levels, int &deepest)
{
    deepest++;
    if (levels > 1)
        co_await recurse(levels - 1, deepest);
}

task steps_aside(parking &place, int &progress)
{
    co_await place.park();
    co_await recurse(3, progress);
}

// What must hold with no profiler.
task self_check(bool &finished)
{
    co_await side<0>(1'000'000);
    int deepest = 0;
    co_await recurse(100'000, deepest);
    CHECK(deepest == 100'000);

    // A plain resume runs the coroutine to its end before it returns, transfers included.
    parking place;
    int progress = 0;
    steps_aside(place, progress).detach().resume();
    place.parked.get().resume();
    CHECK(progress == 3);

    co_await accidents();
    co_await hand_overs();
    finished = true;
}

DISTINCT void start(task root)
{
    pool.spawn(std::move(root));
    std::latch(1).wait();
}
} // namespace scene

int main(int, char **arguments)
{
    std::string name = arguments[1];
    if (name == "self-check") {
        bool finished = false;
        scene::self_check(finished).detach().resume();
        return !finished;
    }
    if (name == "veteran")
        scene::start(scene::veteran());
    if (name == "tight") {
        say_ready();
        scene::start(scene::tight());
    }
    wait_for_nudge();
    scene::start(name == "chains" ? scene::chains(std::stoi(arguments[2])) : scene::mix());
}
