// Pool threads that block inside tasks. It speaks as the blocking scene of tests/scenes does.
using System.Diagnostics;
using System.Runtime.CompilerServices;

static class Program
{
    static void Main()
    {
        ThreadPool.SetMinThreads(16, 16);
        // Compiling takes CPU time, which would count as blocked in the measurements.
        Play(1, 1).Wait();
        var began = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        var linked = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        _ = Hung.Outer(linked.Task, began);
        linked.SetResult();
        began.Task.Wait();
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
        {
            foreach (string line in Play(20, 50).Result)
                Console.WriteLine(line);
            Console.WriteLine("done");
        }
    }

    static Task<string[]> Play(int rounds, int pause)
    {
        // Nothing resumes before its callers wait for it.
        var linked = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        Task<string> Start(Func<int, long> block) => Request.Outer(linked.Task, block, rounds, pause);
        var all = Task.WhenAll(
            Start(Blocks.Waits), Start(Blocks.TakesResult), Start(Blocks.Locks), Start(Blocks.Sleeps),
            Request.Aside(rounds, pause));
        linked.SetResult();
        return all;
    }
}

static class Request
{
    public static async Task<string> Outer(Task linked, Func<int, long> block, int rounds, int pause) =>
        $"Blocks.{block.Method.Name} {await Inner(linked, block, rounds, pause)}";

    static async Task<long> Inner(Task linked, Func<int, long> block, int rounds, int pause)
    {
        await linked;
        long total = 0;
        for (int round = 0; round < rounds; round++)
        {
            await Task.Yield();
            total += block(pause);
        }
        return total;
    }

    public static async Task<string> Aside(int rounds, int pause)
    {
        long total = 0;
        for (int round = 0; round < rounds; round++)
        {
            // As Task.Run, but the task has its waiter before it starts.
            var work = new Task<long>(() => Blocks.WorksAside(pause));
            var waiter = AwaitAside(work);
            work.Start();
            total += await waiter;
        }
        return $"Blocks.WorksAside {total}";
    }

    static async Task<long> AwaitAside(Task<long> work) => await work;
}

static class Hung
{
    public static async Task Outer(Task linked, TaskCompletionSource began) => await Inner(linked, began);

    static async Task Inner(Task linked, TaskCompletionSource began)
    {
        await linked;
        Blocks.Hangs(began);
    }
}

/// <summary>Each returns the microseconds that it took.</summary>
static class Blocks
{
    const MethodImplOptions Leaf = MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization;

    static long Since(long start) => (long)Stopwatch.GetElapsedTime(start).TotalMicroseconds;

    [MethodImpl(Leaf)]
    public static void Hangs(TaskCompletionSource began)
    {
        began.SetResult();
        new TaskCompletionSource().Task.Wait();
    }

    [MethodImpl(Leaf)]
    public static long Waits(int pause)
    {
        long start = Stopwatch.GetTimestamp();
        Task.Delay(pause).Wait();
        return Since(start);
    }

    [MethodImpl(Leaf)]
    public static long TakesResult(int pause)
    {
        long start = Stopwatch.GetTimestamp();
        return Since(Later(start, pause).Result);
    }

    static async Task<long> Later(long value, int pause)
    {
        await Task.Delay(pause);
        return value;
    }

    [MethodImpl(Leaf)]
    public static long Locks(int pause)
    {
        long start = Stopwatch.GetTimestamp();
        var gate = new object();
        var taken = new ManualResetEventSlim(false, spinCount: 0);
        new Thread(() =>
        {
            lock (gate)
            {
                taken.Set();
                Thread.Sleep(pause);
            }
        }).Start();
        taken.Wait();
        lock (gate)
            return Since(start);
    }

    [MethodImpl(Leaf)]
    public static long Sleeps(int pause)
    {
        long start = Stopwatch.GetTimestamp();
        Thread.Sleep(pause);
        return Since(start);
    }

    [MethodImpl(Leaf)]
    public static long WorksAside(int pause)
    {
        long start = Stopwatch.GetTimestamp();
        Thread.Sleep(pause);
        return Since(start);
    }
}
