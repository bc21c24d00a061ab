// Two routes await the same helper. `checkout` gives it three times the work of `search`, and no native stack can show
// that: after a symmetric transfer, a coroutine's only caller is the thread pool.
//
// Serves 2,000 requests of each route, or as many as its argument says.
#include <cstdint>
#include <cstdlib>
#include <latch>

#include "task.hpp"

namespace shop
{
constexpr std::uint64_t rounds_of_a_search = 50'000;

[[gnu::always_inline]] inline void mix(std::uint64_t seed, std::uint64_t rounds)
{
    volatile std::uint64_t hash = seed;
    for (std::uint64_t round = 0; round < rounds; round++)
        hash = hash * 31 % 1'000'003 + round;
}

// Each route has a leaf of its own, so that a test can tell from a sample who really asked.
[[gnu::noinline]] void hash_cart(std::uint64_t rounds)
{
    mix(1, rounds);
}

[[gnu::noinline]] void hash_query(std::uint64_t rounds)
{
    mix(2, rounds);
}

coro::task price(coro::pool &pool, void (*hash)(std::uint64_t), std::uint64_t rounds)
{
    hash(rounds / 2);
    co_await pool.yield();
    hash(rounds / 2);
}

coro::task quote(coro::pool &pool, void (*hash)(std::uint64_t), std::uint64_t rounds)
{
    co_await price(pool, hash, rounds);
}

coro::task checkout(coro::pool &pool, std::latch &served)
{
    co_await quote(pool, hash_cart, 3 * rounds_of_a_search);
    served.count_down();
}

coro::task search(coro::pool &pool, std::latch &served)
{
    co_await quote(pool, hash_query, rounds_of_a_search);
    served.count_down();
}

coro::task serve(coro::pool &pool, std::latch &served, int requests)
{
    while (requests-- > 0) {
        pool.spawn(checkout(pool, served));
        pool.spawn(search(pool, served));
        co_await pool.yield();
    }
}
} // namespace shop

int main(int count, char **arguments)
{
    int requests = count > 1 ? std::atoi(arguments[1]) : 2000;
    if (requests < 1)
        return 2;
    std::latch served(2L * requests);
    coro::pool pool(2);
    pool.spawn(shop::serve(pool, served, requests));
    served.wait();
}
