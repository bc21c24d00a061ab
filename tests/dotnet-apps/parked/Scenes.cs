using System.IO.Pipelines;
using System.Net;
using System.Net.Sockets;
using System.Runtime.CompilerServices;
using System.Threading.Channels;

/// <summary>
/// Tasks that never end. A comment "parks: COUNT STACK CAUSE" says what must be listed, among this
/// class's methods. Each method waits on a line that ends in "// waits".
/// </summary>
static class Scenes
{
    static readonly List<object> Kept = [];
    static readonly SemaphoreSlim Closed = new(0);
    static readonly Channel<int> Empty = Channel.CreateUnbounded<int>();
    static readonly TimeSpan Long = TimeSpan.FromDays(1);

    public static void Start()
    {
        Finish();
        // parks: 6000 Request;Sleep delay
        Repeat(6000, Request);
        // parks: 2500 Query;Answer completion source
        Repeat(2500, Query);
        // Some in each generation.
        GC.Collect();
        GC.Collect();
        // parks: 1000 Enter semaphore
        Repeat(1000, Enter);
        GC.Collect(0);
        // parks: 500 Consume channel
        Repeat(500, Consume);
        // parks: 2 EnterInTime semaphore
        Repeat(2, EnterInTime);
        // parks: 3 Receive I/O
        Repeat(3, Receive);
        // parks: 4 ReadPipe I/O
        Repeat(4, ReadPipe);
        // parks: 5 Borrow;Pooled;Sleep delay
        Repeat(5, () => Borrow(Sleep));
        // parks: 6 Iterate;Items;Answer completion source
        Repeat(6, Iterate);
        // parks: 7 All;Sleep delay
        // parks: 14 All;Answer completion source
        Repeat(7, All);
        // parks: 8 Any;Answer completion source
        Repeat(8, Any);
        // parks: 9 AnyOfPlain completion source
        Repeat(9, AnyOfPlain);
        // parks: 10 InTime;Sleep delay
        Repeat(10, InTime);
        // parks: 1 Shared delay
        // parks: 11 Share task
        var shared = Shared();
        Repeat(11, () => Share(shared));
        // parks: 12 Custom unknown
        Repeat(12, Custom);
        // parks: 1 Forgotten;Sleep delay
        Forgotten();
        // parks: 1 Circle task
        var own = new TaskCompletionSource<Task>();
        Kept.Add(Circle(own.Task));
        own.SetResult((Task)Kept[^1]);
        // parks: 1 Patient task
        StartRunning();
    }

    /// <summary>Takes all the pool's threads, and then makes tasks ready.</summary>
    public static void Starve()
    {
        ThreadPool.SetMinThreads(1, 1);
        if (!ThreadPool.SetMaxThreads(1, 1))
            throw new InvalidOperationException("the pool cannot be limited");
        using var taken = new SemaphoreSlim(0);
        ThreadPool.QueueUserWorkItem(_ =>
        {
            taken.Release();
            Thread.Sleep(Timeout.Infinite);
        });
        taken.Wait();
        // starves: 13 Yield runnable
        Repeat(13, Yield);
        // starves: 14 Woken runnable
        var signal = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        Repeat(14, () => Woken(signal.Task));
        signal.SetResult();
    }

    /// <summary>Leaves finished boxes of each kind on the heap and in the pool.</summary>
    static void Finish()
    {
        var signal = new TaskCompletionSource();
        Repeat(100, () => Borrow(() => Woken(signal.Task)));
        signal.SetResult();
        Task.WaitAll(Kept.Cast<Task>().ToArray());
    }

    static void StartRunning()
    {
        var (signal, runs) = (new TaskCompletionSource(), new SemaphoreSlim(0));
        Kept.Add(Patient(Hog(signal.Task, runs)));
        new Thread(signal.SetResult) { IsBackground = true }.Start();
        runs.Wait();
    }

    static void Repeat(int count, Func<Task> start)
    {
        while (count-- > 0)
            Kept.Add(start());
    }

    static T Keep<T>(T value) where T : notnull
    {
        Kept.Add(value);
        return value;
    }

    static Task<int> Never() => Keep(new TaskCompletionSource<int>()).Task;

    static async Task Request()
    {
        await Task.CompletedTask;
        await Sleep(); // waits
        await Task.Yield();
    }

    static async Task Sleep()
    {
        await Task.Delay(Long).ConfigureAwait(false); // waits
        Common.Sink++;
    }

    static async Task Query() => Common.Sink += (ulong)await Answer(); // waits

    static async ValueTask<int> Answer() => 1 + await Never(); // waits

    static async Task Enter()
    {
        await Closed.WaitAsync(); // waits
        Closed.Release();
    }

    static async Task EnterInTime() => Keep(await Closed.WaitAsync(Long)); // waits

    static async Task Consume() => Keep(await Empty.Reader.ReadAsync()); // waits

    static async Task Receive()
    {
        var socket = Keep(new Socket(AddressFamily.InterNetwork, SocketType.Dgram, ProtocolType.Udp));
        socket.Bind(new IPEndPoint(IPAddress.Loopback, 0));
        Keep(await socket.ReceiveAsync(new byte[1].AsMemory())); // waits
    }

    static async Task ReadPipe() => Keep(await Keep(new Pipe()).Reader.ReadAsync()); // waits

    static async Task Borrow(Func<Task> inner) => Common.Sink += (ulong)await Pooled(inner); // waits

    [RuntimeAsyncMethodGeneration(false)]
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    static async ValueTask<int> Pooled(Func<Task> inner)
    {
        await inner(); // waits
        return 1;
    }

    static async Task Iterate()
    {
        await foreach (int item in Items()) // waits
            Keep(item);
    }

    static async IAsyncEnumerable<int> Items()
    {
        yield return 1;
        yield return await Answer(); // waits
    }

    static async Task All()
    {
        await Task.WhenAll(Sleep(), Answer().AsTask(), Answer().AsTask()); // waits
        Common.Sink++;
    }

    static async Task Any() => Kept.Add(await Task.WhenAny(Answer().AsTask(), Task.Delay(Long))); // waits

    static async Task AnyOfPlain() => Kept.Add(await Task.WhenAny(Task.Delay(Long), Never())); // waits

    static async Task InTime()
    {
        await Sleep().WaitAsync(Long); // waits
        Common.Sink++;
    }

    static async Task Shared()
    {
        await Task.Delay(Long); // waits
        Common.Sink++;
    }

    static async Task Share(Task shared)
    {
        await shared; // waits
        Common.Sink++;
    }

    static async Task Custom() => Keep(await Keep(new Gate())); // waits

    static async void Forgotten() => await Sleep(); // waits

    static async Task Circle(Task<Task> own)
    {
        var itself = await own;
        await itself; // waits
        Common.Sink++;
    }

    static async Task Patient(Task hog)
    {
        await hog; // waits
        Common.Sink++;
    }

    static async Task Hog(Task signal, SemaphoreSlim runs)
    {
        await signal; // waits
        runs.Release();
        Thread.Sleep(Timeout.Infinite);
    }

    static async Task Yield() => await Task.Yield(); // waits

    static async Task Woken(Task signal) => await signal; // waits

    sealed class Gate : INotifyCompletion
    {
        public Gate GetAwaiter() => this;
        public bool IsCompleted => false;
        public void OnCompleted(Action continuation) => Keep(continuation);
        public int GetResult() => 0;
    }
}
