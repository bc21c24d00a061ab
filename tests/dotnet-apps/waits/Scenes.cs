using System.Net;
using System.Net.Sockets;
using System.Runtime.CompilerServices;
using System.Threading.Channels;
using static Truth;

// Each leaf states how long it waited, and under which callers.
static class Scenes
{
    static int unit;

    public static Task Play(int milliseconds)
    {
        unit = milliseconds;
        Func<Task>[] scenes = [Chain, Lines, FanOut, Race, Offload, Limited, Catcher, Stream, Pooled, Consume, Receive, Forgetful, Sharing, Custom];
        // No task awaits a scene, so each has all of its own time.
        return Task.Run(() => Task.WaitAll([.. scenes.Select(scene => scene())]));
    }

    static async Task Chain() { await Middle(); await Middle().ConfigureAwait(false); await Middle(); }
    static async ValueTask Middle() => await ChainLeaf();
    static async Task ChainLeaf() { long since = Now; await Task.Delay(unit); Waited("Chain Middle ChainLeaf", since); }

    static async Task Lines()
    {
        long since = Now;
        await Task.Delay(unit); // short
        await Task.Delay(3 * unit); // long
        Waited("Lines", since);
    }

    static async Task FanOut()
    {
        long since = Now;
        long[] ends = await Task.WhenAll(Quick(), Slow());
        long both = ends.Min() - since;
        State("FanOut Quick", ends[0] - since - both / 2);
        State("FanOut Slow", ends[1] - since - both / 2);
    }
    static async Task<long> Quick() { await Task.Delay(4 * unit); return Now; }
    static async Task<long> Slow() { await Task.Delay(6 * unit); return Now; }

    static async Task Race()
    {
        long since = Now;
        using var cancel = new CancellationTokenSource();
        await Task.WhenAny(Winner(), Loser(cancel.Token));
        State("Race Winner", (Now - since) / 2);
        State("Race Loser LoserLeaf", (Now - since) / 2);
        cancel.Cancel();
    }
    static async Task Winner() => await Task.Delay(6 * unit);
    static async Task Loser(CancellationToken token) => await LoserLeaf(token);
    static async Task LoserLeaf(CancellationToken token) => await Task.Delay(-1, token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);

    static async Task Offload() => await Task.Run(Offloaded);
    static async Task Offloaded() { long since = Now; await Task.Delay(3 * unit); Waited("Offload Offloaded", since); }

    static async Task Limited() => await InTime().WaitAsync(TimeSpan.FromMinutes(1));
    static async Task InTime() { long since = Now; await Task.Delay(3 * unit); Waited("Limited InTime", since); }

    static async Task Catcher()
    {
        try { await Thrower(); }
        catch (InvalidOperationException) { }
    }
    static async Task Thrower()
    {
        long since = Now;
        await Task.Delay(3 * unit);
        Waited("Catcher Thrower", since);
        throw new InvalidOperationException();
    }

    static async Task Stream() { await foreach (int _ in Rows()) { } }
    static async IAsyncEnumerable<int> Rows()
    {
        for (int row = 0; row < 3; row++)
        {
            long since = Now;
            await Task.Delay(unit);
            Waited("Stream Rows", since);
            yield return row;
        }
    }

    static async Task Pooled() => await PooledLeaf();
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder))]
    static async ValueTask PooledLeaf()
    {
        long since = Now;
        await Task.Delay(unit);
        await Task.Delay(2 * unit);
        Waited("Pooled PooledLeaf", since);
    }

    static async Task Consume()
    {
        var channel = Channel.CreateUnbounded<int>();
        using var timer = new Timer(_ => channel.Writer.TryWrite(1), null, 3 * unit, Timeout.Infinite);
        await Read(channel.Reader);
    }
    static async Task Read(ChannelReader<int> reader) { long since = Now; await reader.ReadAsync(); Waited("Consume Read", since); }

    static async Task Receive()
    {
        using var socket = new Socket(AddressFamily.InterNetwork, SocketType.Dgram, ProtocolType.Udp);
        socket.Bind(new IPEndPoint(IPAddress.Loopback, 0));
        using var timer = new Timer(_ => socket.SendTo([1], socket.LocalEndPoint!), null, 3 * unit, Timeout.Infinite);
        await Datagram(socket);
    }
    static async Task Datagram(Socket socket)
    {
        ValueTask<int> received = socket.ReceiveAsync(new byte[1].AsMemory());
        long since = Now;
        await received;
        Waited("Receive Datagram", since);
    }

    static async Task Forgetful()
    {
        _ = Forgotten();
        await Remembered();
    }
    static async Task Forgotten() { long since = Now; await Task.Delay(3 * unit); Waited("Forgotten", since); }
    static async Task Remembered() { long since = Now; await Task.Delay(4 * unit); Waited("Forgetful Remembered", since); }

    static async Task Custom() { long since = Now; await new Relay(Task.Delay(3 * unit)); Waited("Custom", since); }
    readonly struct Relay(Task task) : INotifyCompletion
    {
        public Relay GetAwaiter() => this;
        public bool IsCompleted => false;
        public void GetResult() { }
        public void OnCompleted(Action resume) => task.GetAwaiter().OnCompleted(() => resume());
    }

    static Task Sharing()
    {
        Task shared = Shared();
        _ = First(shared);
        return Second(shared);
    }
    static async Task Shared() { long since = Now; await Task.Delay(3 * unit); Waited("Shared", since); }
    static async Task First(Task shared) { long since = Now; await shared; Waited("First", since); }
    static async Task Second(Task shared) { long since = Now; await shared; Waited("Second", since); }
}
