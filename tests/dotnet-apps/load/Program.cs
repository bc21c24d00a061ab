// Keeps one request in flight on each connection, with as little work of its own as it can.

using System.Diagnostics;
using System.Globalization;
using System.Net;
using System.Net.Sockets;
using System.Text;

static class Program
{
    static long answered;

    static void Main(string[] arguments)
    {
        var server = new IPEndPoint(IPAddress.Loopback, int.Parse(arguments[0], CultureInfo.InvariantCulture));
        int connections = int.Parse(arguments[1], CultureInfo.InvariantCulture);
        byte[][] requests = arguments[2..]
            .Select(path => Encoding.ASCII.GetBytes($"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
            .ToArray();
        for (int connection = 0; connection < connections; connection++)
            Ask(server, requests, new Random(connection));

        SpinWait.SpinUntil(() => Interlocked.Read(ref answered) > connections);
        Console.WriteLine("ready");
        Interlocked.Exchange(ref answered, 0);
        var clock = Stopwatch.StartNew();
        while (Console.ReadLine() != null)
        {
            Console.WriteLine(FormattableString.Invariant($"{Interlocked.Exchange(ref answered, 0)} {clock.Elapsed.TotalSeconds}"));
            clock.Restart();
        }
    }

    static async void Ask(IPEndPoint server, byte[][] requests, Random random)
    {
        try
        {
            using var socket = new Socket(server.AddressFamily, SocketType.Stream, ProtocolType.Tcp) { NoDelay = true };
            await socket.ConnectAsync(server);
            var reply = new byte[4096];
            while (true)
            {
                await socket.SendAsync(requests[random.Next(requests.Length)].AsMemory());
                for (int length = 0; !IsWhole(reply.AsSpan(0, length));)
                {
                    int more = await socket.ReceiveAsync(reply.AsMemory(length));
                    length += more > 0 ? more : throw new IOException("the server closed the connection");
                }
                Interlocked.Increment(ref answered);
            }
        }
        catch (Exception error) when (error is IOException or SocketException)
        {
            Console.Error.WriteLine($"load: {error.Message}");
            Environment.Exit(1);
        }
    }

    // A reply's body is one line.
    static bool IsWhole(ReadOnlySpan<byte> reply)
    {
        int headers = reply.IndexOf("\r\n\r\n"u8);
        if (headers >= 0 && !reply.StartsWith("HTTP/1.1 200"u8))
            throw new IOException(Encoding.ASCII.GetString(reply[..reply.IndexOf((byte)'\r')]));
        return headers >= 0 && reply[(headers + 4)..].EndsWith("\n"u8);
    }
}
