using System;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

// Chains of continuations that are circles, very long or very wide, on a heap that keeps moving.
// Each leaf has one chain, whose methods all start with the leaf's word.
static class Tangle
{
    const MethodImplOptions Plain = MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization;
    const int Depth = 20_000, Width = 20_000, Circles = 100;

    static Task[] kept;

    public static void Start()
    {
        var leaves = Enumerable.Range(0, Width).Select(_ => new TaskCompletionSource().Task).ToArray();
        Task all = Task.WhenAll(leaves);
        kept =
        [
            .. leaves,
            .. Enumerable.Range(0, Width).Select(_ => WideWaiter(all)),
            .. Enumerable.Range(0, Circles).Select(_ => Tie(DeadFirst, DeadSecond)),
            Tie(CircleFirst, CircleSecond),
            Tie(KnotFirst, KnotSecond),
            LongLink(Depth),
        ];
        new Thread(Compact) { IsBackground = true }.Start();
    }

    // Tasks that never end, at a pace that the runtime's buffer of events can take.
    public static void Hoard()
    {
        kept = new Task[4 * Width];
        for (int index = 0; index < kept.Length; index++)
        {
            kept[index] = WideWaiter(new TaskCompletionSource().Task);
            if (index % 1000 == 0) Thread.Sleep(10);
        }
    }

    // Starts two methods, each of which gets the other's task.
    static Task Tie(Func<Task<Task>, Task> first, Func<Task<Task>, Task> second)
    {
        TaskCompletionSource<Task> toFirst = new(), toSecond = new();
        Task one = first(toFirst.Task), other = second(toSecond.Task);
        toFirst.SetResult(other);
        toSecond.SetResult(one);
        return one;
    }

    static async Task DeadFirst(Task<Task> other) => await await other;

    static async Task DeadSecond(Task<Task> other) => await await other;

    // The circle is above the method that runs.
    static async Task CircleFirst(Task<Task> other) => await Task.WhenAll(await other, CircleWork());

    static async Task CircleSecond(Task<Task> other) => await await other;

    static async Task CircleWork()
    {
        while (true)
        {
            await Task.Delay(6);
            CircleLeaf();
        }
    }

    // The method that runs is in the circle.
    static async Task KnotFirst(Task<Task> other)
    {
        Task second = await other;
        while (true)
        {
            await Task.WhenAny(second, Task.Delay(6));
            KnotLeaf();
        }
    }

    static async Task KnotSecond(Task<Task> other) => await await other;

    static async Task LongLink(int left)
    {
        await Task.Yield();
        if (left > 0) await LongLink(left - 1);
        while (true)
        {
            await Task.Delay(6);
            LongLeaf();
        }
    }

    static async Task WideWaiter(Task all) => await all;

    [MethodImpl(Plain)]
    static void CircleLeaf() => Work.Burn(2);

    [MethodImpl(Plain)]
    static void KnotLeaf() => Work.Burn(2);

    [MethodImpl(Plain)]
    static void LongLeaf() => Work.Burn(2);

    static void Compact()
    {
        for (int round = 1; ; round++)
        {
            Thread.Sleep(10);
            GC.Collect(round % 100 == 0 ? 2 : 1, GCCollectionMode.Forced, blocking: true, compacting: true);
        }
    }
}
