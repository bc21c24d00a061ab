using System;
using System.Runtime.InteropServices;
using System.Threading;

namespace Awaitscope;

enum FrameKind : uint { Buffer = 1, Flushed = 2 }

// A ring with one lane, as protocol/src/layout.rs lays it out. Only one thread may use it.
// The agent can write anything anywhere in it, so no index comes from it unmasked.
sealed unsafe class Ring
{
    const ulong Magic = 0x474E_4952_4353_5741;
    const int Version = 1, Lanes = 1, LaneBytes = 8 << 20, ChainBytes = 64 << 10;
    const int ControlAt = 64, HeartbeatAt = 128, LanesUsedAt = 192;
    const int HeadAt = 0x9000, DroppedAt = HeadAt + 24, TailAt = HeadAt + 64;
    const int LaneAt = 0x5_0000 + ChainBytes, TotalBytes = LaneAt + LaneBytes;

    readonly byte* memory;
    ulong head;

    Ring(byte* memory) => this.memory = memory;

    public ulong Control => Volatile.Read(ref Word(ControlAt));
    public ulong Heartbeat => Volatile.Read(ref Word(HeartbeatAt));

    ref ulong Word(int offset) => ref *(ulong*)(memory + offset);

    // Ends the lease, unless a newer one has replaced it.
    public void EndLease(ulong control) => Interlocked.CompareExchange(ref Word(ControlAt), 0, control);

    public void CountDropped(ulong buffers) => Volatile.Write(ref Word(DroppedAt), Word(DroppedAt) + buffers);

    // Publishes a whole frame or nothing.
    public bool TryWrite(FrameKind kind, ulong control, ulong dropped, ReadOnlySpan<byte> payload)
    {
        ReadOnlySpan<ulong> words = stackalloc[] { (ulong)kind << 32 | (uint)payload.Length, control, dropped };
        var header = MemoryMarshal.AsBytes(words);
        ulong unread = head - Volatile.Read(ref Word(TailAt));
        if (unread > LaneBytes || LaneBytes - unread < (ulong)header.Length + (ulong)payload.Length) return false;
        Append(header);
        Append(payload);
        Volatile.Write(ref Word(HeadAt), head);
        return true;
    }

    void Append(ReadOnlySpan<byte> bytes)
    {
        var lane = new Span<byte>(memory + LaneAt, LaneBytes);
        int start = (int)(head % LaneBytes), first = Math.Min(bytes.Length, LaneBytes - start);
        bytes[..first].CopyTo(lane[start..]);
        bytes[first..].CopyTo(lane);
        head += (ulong)bytes.Length;
    }

    // Null if the system refuses. The descriptor stays open for good: the agent finds it through /proc.
    public static Ring? Create()
    {
        const int FileSizeLimit = 1, CloseOnExec = 1, AllowSealing = 2, AddSeals = 1033, SealShrinkGrowSeal = 7;
        const int ReadWrite = 3, Shared = 1, DoNotDump = 16;

        // Growing a file past this limit would raise a signal that ends the process.
        ulong* limit = stackalloc ulong[2];
        if (!OperatingSystem.IsLinux() || !Environment.Is64BitProcess) return null;
        if (getrlimit(FileSizeLimit, limit) != 0 || limit[0] < TotalBytes) return null;

        int file;
        fixed (byte* name = "awaitscope-dotnet\0"u8) file = memfd_create(name, CloseOnExec | AllowSealing);
        if (file < 0) return null;
        bool isSealed = ftruncate(file, TotalBytes) == 0 && fcntl(file, AddSeals, SealShrinkGrowSeal) == 0;
        nint address = isSealed ? mmap(0, TotalBytes, ReadWrite, Shared, file, 0) : -1;
        if (address == -1)
        {
            close(file);
            return null;
        }
        madvise(address, TotalBytes, DoNotDump);

        var ring = new Ring((byte*)address);
        ReadOnlySpan<int> geometry = stackalloc[] { Version, Lanes, LaneBytes, ChainBytes };
        geometry.CopyTo(new Span<int>(ring.memory + sizeof(ulong), geometry.Length));
        ring.Word(LanesUsedAt) = Lanes;
        Volatile.Write(ref ring.Word(0), Magic);
        return ring;
    }

    [DllImport("libc")] static extern int getrlimit(int resource, ulong* limit);
    [DllImport("libc")] static extern int memfd_create(byte* name, uint flags);
    [DllImport("libc")] static extern int ftruncate(int file, long length);
    [DllImport("libc")] static extern int fcntl(int file, int command, int argument);
    [DllImport("libc")] static extern nint mmap(nint address, nuint length, int protection, int flags, int file, long offset);
    [DllImport("libc")] static extern int madvise(nint address, nuint length, int advice);
    [DllImport("libc")] static extern int close(int file);
}
