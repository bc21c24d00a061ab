using System;
using System.Collections.Concurrent;
using System.Diagnostics;
using System.Diagnostics.Tracing;
using System.IO;
using System.Runtime.CompilerServices;
using System.Threading;

// Acts as .NET 11 does when it resumes `Shared` under `Left` or `Right`, and then that caller:
// the same frames on the stack, and the same records with this process's own addresses and times.
static class Mimic
{
    const MethodImplOptions Plain = MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization;

    public static void Run()
    {
        ulong shared, left, right;
        using (var code = new CodeFinder())
        {
            shared = code.Inside(Shared);
            left = code.Inside(Left);
            right = code.Inside(Right);
        }
        for (ulong context = 1; ; context++)
        {
            bool isLeft = context % 2 == 0;
            Source.Log.Resume(context, shared, isLeft ? left : right);
            StandInTask.InstrumentedDispatchContinuations(Shared, isLeft ? Left : Right, isLeft);
            Source.Log.Complete();
            Thread.Sleep(2);
        }
    }

    // One context is older than the records and is left suspended; another naps.
    // Returns the nap's nanoseconds.
    public static long Nap()
    {
        using var code = new CodeFinder();
        var (shared, left, right) = (code.Inside(Shared), code.Inside(Left), code.Inside(Right));
        Source.Log.Resume(1, shared, right);
        Source.Log.Suspend();
        Source.Log.Create(2);
        long since = Stopwatch.GetTimestamp();
        Thread.Sleep(1000);
        long napped = Stopwatch.GetTimestamp() - since;
        Source.Log.Resume(2, shared, left);
        Source.Log.Complete();
        Source.Log.Flush();
        return napped;
    }

    [MethodImpl(Plain)]
    static void Shared(bool left)
    {
        if (left) Work.ForLeft();
        else Work.ForRight();
    }

    [MethodImpl(Plain)]
    static void Left(bool _) => Work.Burn(1);

    [MethodImpl(Plain)]
    static void Right(bool _) => Work.Burn(1);
}

// A function pointer leads to a stub, so the runtime's events must tell where a method's code is.
sealed class CodeFinder : EventListener
{
    readonly ConcurrentDictionary<ulong, ulong> starts = new();

    public ulong Inside(Action<bool> method)
    {
        RuntimeMethodHandle handle = method.Method.MethodHandle;
        RuntimeHelpers.PrepareMethod(handle);
        while (!starts.ContainsKey((ulong)handle.Value)) Thread.Sleep(5);
        return starts[(ulong)handle.Value] + 4;
    }

    protected override void OnEventSourceCreated(EventSource source)
    {
        if (source.Name == "Microsoft-Windows-DotNETRuntime") EnableEvents(source, EventLevel.Verbose, (EventKeywords)0x10);
    }

    protected override void OnEventWritten(EventWrittenEventArgs written)
    {
        if (written.EventId == 143) starts[(ulong)written.Payload[0]] = (ulong)written.Payload[2];
    }
}

// Like the real one it holds records back: until a flush command, or the first record after any
// session or listener has come. Nothing is flushed when a session stops.
[EventSource(Name = "System.Runtime.CompilerServices.AsyncProfilerEventSource")]
sealed class Source : EventSource
{
    const byte CreateContext = 1, SuspendContext = 3, CompleteContext = 4, ResumeCallstack = 7, CompleteMethod = 10, ThreadReset = 20;
    const int HeaderBytes = 37;

    public static readonly Source Log = new();

    readonly BinaryWriter records = new(new MemoryStream());
    int count;
    long first, last;
    ulong thread;
    volatile bool mustReset;

    [Event(1, Level = EventLevel.Informational)]
    public void AsyncEvents(byte[] buffer) => WriteEvent(1, buffer);

    [NonEvent]
    public void Resume(ulong context, ulong leaf, ulong caller)
    {
        var stack = new MemoryStream();
        using var writer = new BinaryWriter(stack);
        long delta = (long)(caller - leaf);
        writer.Write([0, 0, 2]);
        writer.Write7BitEncodedInt64((long)context);
        writer.Write7BitEncodedInt64((long)leaf);
        writer.Write7BitEncodedInt64(delta << 1 ^ delta >> 63);
        lock (records)
        {
            if (mustReset)
            {
                mustReset = false;
                Flush();
                thread = ulong.Parse(Path.GetFileName(new DirectoryInfo("/proc/thread-self").LinkTarget));
                Add(ThreadReset, []);
            }
            Add(ResumeCallstack, [.. BitConverter.GetBytes((ushort)stack.Length), .. stack.ToArray()]);
        }
    }

    [NonEvent]
    public void Create(byte context) => Add(CreateContext, [2, 0, context]);

    [NonEvent]
    public void Suspend() => Add(SuspendContext, []);

    [NonEvent]
    public void Return() => Add(CompleteMethod, []);

    [NonEvent]
    public void Complete() => Add(CompleteContext, []);

    // The records that are held become a buffer that cannot be decoded.
    [NonEvent]
    public void Damage()
    {
        lock (records)
        {
            count += 2;
            Flush();
        }
    }

    protected override void OnEventCommand(EventCommandEventArgs command)
    {
        if (command.Command == EventCommand.Enable) mustReset = true;
        if (command.Command == (EventCommand)1) Flush();
    }

    [NonEvent]
    void Add(byte id, byte[] payload)
    {
        lock (records)
        {
            if (!IsEnabled()) return;
            long now = Stopwatch.GetTimestamp();
            if (count++ == 0) first = last = now;
            records.Write(id);
            records.Write7BitEncodedInt64(now - last);
            records.Write(payload);
            last = now;
        }
    }

    [NonEvent]
    public void Flush()
    {
        lock (records)
        {
            if (count == 0) return;
            var (held, buffer) = ((MemoryStream)records.BaseStream, new MemoryStream());
            using var writer = new BinaryWriter(buffer);
            writer.Write((byte)1);
            writer.Write(HeaderBytes + (int)held.Length);
            writer.Write(1);
            writer.Write(thread);
            writer.Write(count);
            writer.Write(first);
            writer.Write(last);
            held.WriteTo(buffer);
            held.SetLength(count = 0);
            AsyncEvents(buffer.ToArray());
        }
    }
}

namespace System.Runtime.CompilerServices
{
    static class StandInTask
    {
        const MethodImplOptions Plain = MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization;

        [MethodImpl(Plain)]
        public static void InstrumentedDispatchContinuations(Action<bool> leaf, Action<bool> caller, bool left)
        {
            Continuation_Wrapper_0(leaf, left);
            Source.Log.Return();
            Continuation_Wrapper_1(caller, left);
            Source.Log.Return();
        }

        [MethodImpl(Plain)]
        static void Continuation_Wrapper_0(Action<bool> method, bool left) => method(left);

        [MethodImpl(Plain)]
        static void Continuation_Wrapper_1(Action<bool> method, bool left) => method(left);
    }
}
