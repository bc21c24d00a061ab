using System;
using System.IO;
using System.Linq;
using System.Linq.Expressions;
using System.Net.Sockets;
using System.Threading;

// Takes the place of this process's diagnostics socket, and passes all on to the real one or to
// a test's. The agent talks only to a socket that the process itself listens on.
static class Relay
{
    static volatile bool hangs, cuts;

    public static void Start(string other)
    {
        string path = Directory.GetFiles(Path.GetTempPath(), $"dotnet-diagnostic-{Environment.ProcessId}-*").Single();
        string real = Path.Combine(Path.GetTempPath(), "real");
        File.Move(path, real);
        var listener = new Socket(AddressFamily.Unix, SocketType.Stream, ProtocolType.Unspecified);
        listener.Bind(new UnixDomainSocketEndPoint(path));
        listener.Listen();
        InBackground(() =>
        {
            while (true)
            {
                Socket client = listener.Accept();
                var server = new Socket(AddressFamily.Unix, SocketType.Stream, ProtocolType.Unspecified);
                server.Connect(new UnixDomainSocketEndPoint(other ?? real));
                InBackground(() => Pass(client, server));
                InBackground(() => Pass(server, client));
            }
        });
    }

    // Nothing passes any more, and all stays open.
    public static void Hang() => hangs = true;

    // Ends the stream of events in the middle of its next block.
    public static void Cut()
    {
        cuts = true;
        for (int i = 0; cuts; i++)
        {
            Expression.Lambda<Func<int>>(Expression.Constant(i)).Compile()();
            Thread.Sleep(20);
        }
    }

    static void Pass(Socket from, Socket to)
    {
        var buffer = new byte[1 << 16];
        try
        {
            while (from.Receive(buffer) is > 0 and int length)
            {
                if (hangs) Thread.Sleep(Timeout.Infinite);
                bool cut = cuts && length > 100;
                to.Send(buffer.AsSpan(0, cut ? length / 2 : length));
                if (!cut) continue;
                cuts = false;
                break;
            }
            to.Shutdown(SocketShutdown.Both);
        }
        catch (SocketException)
        {
            // The other end has gone.
        }
    }

    static void InBackground(ThreadStart work) => new Thread(work) { IsBackground = true }.Start();
}
