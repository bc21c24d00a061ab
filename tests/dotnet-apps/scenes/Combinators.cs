// Tasks of the library's own between a method and its caller.

// stack: All.Outer;All.Gather;All.Branch;Leaves.All
static class All
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Gather(); // waits
    }

    static async Task Gather()
    {
        await Task.Yield();
        await Task.WhenAll(Task.WhenAll(Branch(), Branch()), Task.Delay(1)); // waits
    }

    static async Task<int> Branch()
    {
        await Task.Delay(1);
        Leaves.All();
        return 1;
    }
}

// stack: Any.Outer;Any.OfTwo;Any.OfThree;Any.Winner;Leaves.Any
static class Any
{
    public static async Task Outer()
    {
        await Task.Yield();
        await OfTwo(); // waits
    }

    static Task Never() => new TaskCompletionSource().Task;

    static async Task OfTwo()
    {
        await Task.WhenAny(Never(), OfThree()); // waits
    }

    static async Task OfThree()
    {
        await Task.WhenAny(Never(), Winner(), Never()); // waits
    }

    static async Task Winner()
    {
        await Task.Delay(1);
        Leaves.Any();
    }
}

// stack: Timeout.Outer;Timeout.Inner;Leaves.Timeout
static class Timeout
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Inner().WaitAsync(TimeSpan.FromHours(1)); // waits
    }

    static async Task Inner()
    {
        await Task.Delay(1);
        Leaves.Timeout();
    }
}

// stack: Offload.Outer;Offload.Middle;Offload.Crunch;Leaves.Offload
static class Offload
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Middle(); // waits
    }

    static async Task Middle()
    {
        await Task.Delay(1);
        await Task.Run(Crunch); // waits
    }

    [System.Runtime.CompilerServices.MethodImpl(Common.Leaf)]
    static int Crunch()
    {
        // A loop gives the method a frame pointer.
        for (int turn = Environment.CurrentManagedThreadId; turn != 0; turn = 0)
            Leaves.Offload();
        return Environment.CurrentManagedThreadId + Environment.ProcessorCount;
    }
}

// stack: OffloadAsync.Outer;OffloadAsync.Inner;Leaves.OffloadAsync
static class OffloadAsync
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Task.Run(Inner); // waits
    }

    static async Task Inner()
    {
        await Task.Delay(1);
        Leaves.OffloadAsync();
    }
}

// stack: ForEach.Outer;ForEach.Body;Leaves.ForEach
static class ForEach
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Parallel.ForEachAsync([1, 2, 3], Body); // waits
    }

    static async ValueTask Body(int item, CancellationToken cancellation)
    {
        await Task.Delay(1, cancellation);
        Leaves.ForEach();
    }
}

// stack: Continued.Outer;Continued.Inner;Leaves.Continued
static class Continued
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Inner().ContinueWith(_ => { }); // waits
    }

    static async Task Inner()
    {
        await Task.Delay(1);
        Leaves.Continued();
    }
}

// Two methods wait for one task, and neither is more its caller than the other.
// stack: Shared.Middle;Shared.Inner;Leaves.Shared
static class Shared
{
    public static Task Outer()
    {
        var gate = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        Task shared = Middle(gate.Task);
        Task both = Task.WhenAll(Wait(shared), Wait(shared));
        gate.SetResult();
        return both;
    }

    static async Task Wait(Task shared) => await shared;

    static async Task Middle(Task gate)
    {
        await gate;
        await Inner(); // waits
    }

    static async Task Inner()
    {
        await Task.Delay(1);
        Leaves.Shared();
    }
}
