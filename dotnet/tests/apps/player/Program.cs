using System;
using System.Collections.Concurrent;
using System.Diagnostics.Tracing;
using System.IO;
using System.Linq;
using System.Threading;
using System.Threading.Tasks;

// Stands in for the async profiler of .NET 11. Like that, its source is made at the first use.
Source source = null;
Console.WriteLine("ready");
while (Console.ReadLine() is string line)
{
    source ??= new Source();
    switch (line.Split(' '))
    {
        // Writes the buffers of a file, each after its length. The last waits for a flush.
        case ["play", var path]:
            using (var file = new BinaryReader(File.OpenRead(path)))
            {
                while (file.BaseStream.Position < file.BaseStream.Length)
                {
                    byte[] buffer = file.ReadBytes(file.ReadInt32());
                    if (file.BaseStream.Position < file.BaseStream.Length) source.AsyncEvents(buffer);
                    else source.Held.Enqueue(buffer);
                }
            }
            break;
        // Each of four threads writes this many buffers, filled with its number.
        case ["flood", var count]:
            Parallel.For(0, 4, thread =>
            {
                byte[] buffer = Enumerable.Repeat((byte)thread, 16_001).ToArray();
                for (int i = 0; i < int.Parse(count); i++) source.AsyncEvents(buffer);
            });
            break;
    }
    bool wanted = source.IsEnabled(EventLevel.Informational, (EventKeywords)0x200);
    Console.WriteLine($"{(wanted ? "enabled" : "disabled")} {source.Enables}");
}

[EventSource(Name = "System.Runtime.CompilerServices.AsyncProfilerEventSource")]
sealed class Source : EventSource
{
    public readonly ConcurrentQueue<byte[]> Held = new();
    public int Enables;

    [Event(1, Level = EventLevel.Informational)]
    public void AsyncEvents(byte[] buffer) => WriteEvent(1, buffer);

    protected override void OnEventCommand(EventCommandEventArgs command)
    {
        if (command.Command == EventCommand.Enable) Interlocked.Increment(ref Enables);
        while (command.Command == (EventCommand)1 && Held.TryDequeue(out var buffer)) AsyncEvents(buffer);
    }
}
