using System;
using System.Diagnostics;
using System.Diagnostics.Tracing;
using System.Linq;
using System.Net;
using System.Net.Sockets;
using System.Threading;
using System.Threading.Tasks;

// A server on loopback, and clients that check each of its answers.
static class Service
{
    static long right, wrong;
    static int pause = 60;

    public static void Start()
    {
        var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        foreach (bool left in new[] { true, false })
        {
            var client = new TcpClient { NoDelay = true };
            client.Connect((IPEndPoint)listener.LocalEndpoint);
            NetworkStream accepted = listener.AcceptTcpClient().GetStream();
            Task.Run(() => left ? Left(accepted) : Right(accepted));
            Task.Run(() => Ask(client.GetStream()));
        }
    }

    public static void Hurry() => pause = 0;

    public static string Counts() => $"{Interlocked.Read(ref right)} {Interlocked.Read(ref wrong)}";

    // Whether the task library, or what stands in for the async profiler, sends events.
    public static bool IsTraced() => EventSource.GetSources()
        .Any(source => source.Name.StartsWith("System.", StringComparison.Ordinal) && source.IsEnabled());

    // Needs the lock that the runtime holds while it ends a session. Returns the milliseconds.
    public static long MakeSource()
    {
        var clock = Stopwatch.StartNew();
        new EventSource("StandIn-Probe").Dispose();
        return clock.ElapsedMilliseconds;
    }

    static async Task Ask(NetworkStream server)
    {
        var bytes = new byte[8];
        for (long n = 1; ; n++)
        {
            await server.WriteAsync(BitConverter.GetBytes(n));
            await server.ReadExactlyAsync(bytes);
            Interlocked.Increment(ref BitConverter.ToInt64(bytes) == 36 * n ? ref right : ref wrong);
            await Task.Delay(pause);
        }
    }

    static async Task Left(NetworkStream client)
    {
        while (true) await Answer(client, true);
    }

    static async Task Right(NetworkStream client)
    {
        while (true) await Answer(client, false);
    }

    static async Task Answer(NetworkStream client, bool left)
    {
        var bytes = new byte[8];
        await client.ReadExactlyAsync(bytes);
        long n = BitConverter.ToInt64(bytes);
        long[] parts = await Task.WhenAll(Enumerable.Range(1, 8).Select(factor => Multiply(n, factor)));
        await Task.Delay(1);
        if (left) Work.ForLeft();
        else Work.ForRight();
        await client.WriteAsync(BitConverter.GetBytes(parts.Sum()));
    }

    static async Task<long> Multiply(long n, int factor)
    {
        await Task.Yield();
        return n * factor;
    }
}
