using System.Collections.Concurrent;
using System.Diagnostics.Tracing;
using System.Threading;

namespace Awaitscope;

// Takes the async profiler's buffers on the app's threads, which only put them in a bounded queue.
sealed class Listener : EventListener
{
    const string SourceName = "System.Runtime.CompilerServices.AsyncProfilerEventSource";
    const int BufferEvent = 1;
    const EventCommand FlushCommand = (EventCommand)1;
    // As KEYWORDS in dotnet/src/async_profiler/mod.rs.
    const EventKeywords Keywords = (EventKeywords)0x2_F65D;
    const long MaxQueuedBytes = 8 << 20;

    // Initializers run before the base constructor, which already calls OnEventSourceCreated.
    readonly ConcurrentQueue<(byte[] Buffer, ulong DroppedBefore)> queue = new();
    volatile EventSource? source;
    long queuedBytes;
    ulong dropped;

    // Buffers that the queue had no room for.
    public ulong Dropped => Volatile.Read(ref dropped);

    // False until the app has run async code. Each call makes all threads reset at their next record.
    public bool TryEnable()
    {
        if (source is not { } found) return false;
        EnableEvents(found, EventLevel.Informational, Keywords);
        return true;
    }

    // Returns once the records of all threads are in the queue.
    public void Flush()
    {
        if (source is { } found) EventSource.SendCommand(found, FlushCommand, null);
    }

    public int Count => queue.Count;

    public bool TryTake(out (byte[] Buffer, ulong DroppedBefore) item)
    {
        if (!queue.TryDequeue(out item)) return false;
        Interlocked.Add(ref queuedBytes, -item.Buffer.Length);
        return true;
    }

    public override void Dispose()
    {
        try
        {
            if (source is { } found) DisableEvents(found);
        }
        finally
        {
            base.Dispose();
        }
    }

    protected override void OnEventSourceCreated(EventSource created)
    {
        if (created.Name == SourceName) source ??= created;
    }

    protected override void OnEventWritten(EventWrittenEventArgs written)
    {
        try
        {
            if (written.EventSource != source || written.EventId != BufferEvent) return;
            // The array is made for this call, so it can be kept.
            if (written.Payload is [byte[] buffer, ..] && Volatile.Read(ref queuedBytes) < MaxQueuedBytes)
            {
                queue.Enqueue((buffer, Dropped));
                Interlocked.Add(ref queuedBytes, buffer.Length);
                return;
            }
        }
        catch
        {
            // Out of memory: one more buffer is lost.
        }
        Interlocked.Increment(ref dropped);
    }
}
