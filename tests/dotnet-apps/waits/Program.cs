using System.Diagnostics;
using System.Diagnostics.Tracing;

// Answers each line of its input with some lines and "done". The first play only compiles the scenes.
Scenes.Play(milliseconds: 10).Wait();
Starved.Play();
Truth.Forget();
Lasting.Park();
Console.WriteLine("ready");
while (Console.ReadLine() is string line)
{
    switch (line.Split(' '))
    {
        case ["play"]: Scenes.Play(milliseconds: 400).Wait(); Truth.Print(); break;
        case ["release"]: Lasting.Release(); break;
        case ["starve"]: Console.WriteLine(Starved.Play()); break;
        case ["flood", var rounds]: Flood.Play(int.Parse(rounds)); break;
        case ["sources"]: Console.WriteLine(EventSource.GetSources().Count(IsOnForWaits)); break;
        default: throw new ArgumentException(line);
    }
    Console.WriteLine("done");
}

static bool IsOnForWaits(EventSource source) =>
    source.IsEnabled() && (source.Name.EndsWith("TplEventSource") || source.Name.EndsWith("FrameworkEventSource"));

// The statements of tests/src/truth.rs.
static class Truth
{
    static readonly List<string> lines = [];

    public static long Now => Stopwatch.GetTimestamp();

    public static void Waited(string stack, long since) => State(stack, Now - since);

    public static void State(string stack, long nanoseconds)
    {
        string frames = string.Join(';', stack.Split(' ').Select(name => name.Contains('.') ? name : $"Scenes.{name}"));
        lock (lines) lines.Add($"wait\t{stack.Split(' ')[^1]}\t{frames}\t{nanoseconds / 1000}");
    }

    public static void Forget() => lines.Clear();

    public static void Print()
    {
        lines.ForEach(Console.WriteLine);
        Forget();
    }
}

// Waits that begin before the recording, or outlast it.
static class Lasting
{
    static readonly TaskCompletionSource released = new(), never = new();
    static readonly SemaphoreSlim empty = new(0);

    public static void Park()
    {
        _ = Hung();
        _ = Early();
    }

    public static void Release() => released.SetResult();

    static async Task Hung() => await HungLeaf();
    static async Task HungLeaf() => await empty.WaitAsync();

    static async Task Early()
    {
        await EarlyLeaf();
        await Task.WhenAll(LateLeaf(), LateLeaf(), LateLeaf());
    }

    static async Task EarlyLeaf() => await released.Task;
    static async Task LateLeaf() => await never.Task;
}

// One long poll holds the pool's only thread, while another task is ready. Returns for how long.
static class Starved
{
    public static long Play()
    {
        ThreadPool.GetMinThreads(out int least, out int ports);
        ThreadPool.GetMaxThreads(out int most, out int mostPorts);
        if (!ThreadPool.SetMinThreads(1, ports) || !ThreadPool.SetMaxThreads(1, mostPorts)) throw new Exception("refused");
        Thread.Sleep(50);
        var source = new TaskCompletionSource<long>(TaskCreationOptions.RunContinuationsAsynchronously);
        Task<long> victim = Victim(source.Task);
        Task.WaitAll(victim, Hog(source));
        ThreadPool.SetMaxThreads(most, mostPorts);
        ThreadPool.SetMinThreads(least, ports);
        return victim.Result;
    }

    static async Task<long> Victim(Task<long> woken)
    {
        long since = await woken;
        return Truth.Now - since;
    }

    static async Task Hog(TaskCompletionSource<long> source)
    {
        await Task.Delay(20);
        long since = Truth.Now;
        source.SetResult(since);
        while (Truth.Now - since < 50_000_000) Thread.SpinWait(1000);
        Thread.Sleep(500);
    }
}

// Two routes that await as fast as they can.
static class Flood
{
    public static void Play(int rounds) => Task.WaitAll(Left(rounds), Right(rounds));

    static async Task Left(int rounds) { while (rounds-- > 0) await LeftLeaf(); }
    static async Task Right(int rounds) { while (rounds-- > 0) await RightLeaf(); }
    static async Task LeftLeaf() => await Task.Yield();
    static async Task RightLeaf() => await Task.Yield();
}
