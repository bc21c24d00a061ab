using System;
using System.Diagnostics;
using System.Threading;

namespace Awaitscope;

// The bridge's thread. With no lease it reads one word five times a second, and there is no listener.
sealed class Pump(Ring ring)
{
    const int IdleMilliseconds = 200, DrainMilliseconds = 25, FlushMilliseconds = 100;
    // An agent whose heartbeat stands still for this long is dead. The app is to be rid of it within 5 s.
    const int LeaseMilliseconds = 4000;

    public void Run()
    {
        while (true)
        {
            ulong control = ring.Control;
            try
            {
                if (control == 0) Thread.Sleep(IdleMilliseconds);
                else Serve(control);
            }
            catch
            {
                // An exception that left this thread would end the app. The agent sees its lease end.
                ring.EndLease(control);
            }
        }
    }

    void Serve(ulong control)
    {
        using var listener = new Listener();
        var lease = new Lease(ring, listener, control);
        ulong heartbeat = ring.Heartbeat;
        long beat = Environment.TickCount64, flushed = beat;
        lease.Resynchronize();
        while (ring.Control == control)
        {
            Thread.Sleep(DrainMilliseconds);
            long now = Environment.TickCount64;
            if (ring.Heartbeat != heartbeat) (heartbeat, beat) = (ring.Heartbeat, now);
            if (now - beat > LeaseMilliseconds) ring.EndLease(control);
            if (now - flushed >= FlushMilliseconds)
            {
                flushed = now;
                lease.Flush();
                lease.Resynchronize();
            }
            else
            {
                lease.Drain();
            }
        }
    }
}

// Moves buffers from the queue to the ring. Each frame says how many were dropped before it.
sealed class Lease(Ring ring, Listener listener, ulong control)
{
    ulong refusedByRing, counted, told, mended;
    bool enabled;

    public void Drain()
    {
        // Only what is there now, so that a busy app cannot keep this thread from its other work.
        for (int left = listener.Count; left > 0 && listener.TryTake(out var item); left--)
        {
            if (!TryWrite(FrameKind.Buffer, item.DroppedBefore, item.Buffer)) refusedByRing++;
        }
        ulong dropped = listener.Dropped + refusedByRing;
        ring.CountDropped(dropped - counted);
        counted = dropped;
    }

    public void Flush()
    {
        // On Linux this is CLOCK_MONOTONIC in nanoseconds.
        long before = Stopwatch.GetTimestamp();
        listener.Flush();
        Drain();
        if (enabled) TryWrite(FrameKind.Flushed, listener.Dropped, BitConverter.GetBytes(before));
    }

    // The agent believes no thread before its reset: at the start, and once it has been told of a loss.
    public void Resynchronize()
    {
        if (enabled && mended == told) return;
        enabled = listener.TryEnable();
        mended = told;
    }

    bool TryWrite(FrameKind kind, ulong refusedByQueue, ReadOnlySpan<byte> payload)
    {
        ulong dropped = Math.Max(told, refusedByQueue + refusedByRing);
        if (!ring.TryWrite(kind, control, dropped, payload)) return false;
        told = dropped;
        return true;
    }
}
