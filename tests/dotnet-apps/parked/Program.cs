using System.Diagnostics;

var arguments = args.ToList();
var ballast = new List<object[]>();
for (int left = Common.TakeOption(arguments, "--ballast") ?? 0; left > 0; left--)
    ballast.Add(Enumerable.Range(0, 16384).Select(_ => (object)new object[4]).ToArray());

Scenes.Start();
Common.CompactIfAsked(arguments);
if (arguments.Contains("--churn"))
    Churn.Start();
if (arguments.Contains("--starve"))
    Scenes.Starve();
var pauses = arguments.Contains("--pauses") ? new Pauses() : null;

Console.WriteLine("ready");
while (Console.ReadLine() != null)
    Console.WriteLine(pauses?.TakeLongest().TotalMilliseconds);
GC.KeepAlive(ballast);

/// <summary>Two callers that share helpers, and never rest. Each must stay above its own leaf.</summary>
static class Churn
{
    public static void Start()
    {
        for (int each = 0; each < 20; each++)
            _ = (Left(), Right());
        for (int each = 0; each < 20; each++)
            Serve();
    }

    /// <summary>No older task awaits a request, so only a look at the newest objects finds it.</summary>
    static void Serve() => Request().ContinueWith(_ => Serve());

    static async Task Request() => await Litter(); // waits

    static async Task Left()
    {
        while (true)
            await Pass(LeftLeaf); // waits
    }

    static async Task Right()
    {
        while (true)
            await Pass(RightLeaf); // waits
    }

    [System.Runtime.CompilerServices.AsyncMethodBuilder(typeof(System.Runtime.CompilerServices.PoolingAsyncValueTaskMethodBuilder))]
    static async ValueTask Pass(Func<Task> leaf) => await leaf(); // waits

    static async Task LeftLeaf() => await Litter(); // waits

    static async Task RightLeaf() => await Litter(); // waits

    static Task Litter()
    {
        GC.KeepAlive(new byte[4096]);
        return Task.Delay(1);
    }
}

/// <summary>The longest time for which a thread that only reads the clock did not run.</summary>
sealed class Pauses
{
    long longest;

    public Pauses() => new Thread(Watch) { IsBackground = true }.Start();

    public TimeSpan TakeLongest() => Stopwatch.GetElapsedTime(0, Interlocked.Exchange(ref longest, 0));

    void Watch()
    {
        for (long last = Stopwatch.GetTimestamp(), now; ; last = now)
        {
            Thread.Sleep(1);
            now = Stopwatch.GetTimestamp();
            if (now - last > Volatile.Read(ref longest))
                Volatile.Write(ref longest, now - last);
        }
    }
}
