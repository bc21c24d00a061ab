// Two callers share helpers of every kind and switch threads all the time, so that stacks are full of
// stale words that point at running boxes of the very same types.

using System.Runtime.CompilerServices;

static class Twins
{
    public static void Start()
    {
        Common.Rounds = 3000;
        for (int pair = 0; pair < 8; pair++)
        {
            _ = Callers.Left();
            _ = Callers.Right();
        }
    }
}

static class Callers
{
    public static async Task Left()
    {
        while (true)
            await Helpers.Each(left: true); // waits
    }

    public static async Task Right()
    {
        while (true)
            await Helpers.Each(left: false); // waits
    }
}

// stack: Callers.Left;Helpers.Each;Helpers.Plain;Leaves.LeftPlain
// stack: Callers.Right;Helpers.Each;Helpers.Plain;Leaves.RightPlain
// stack: Callers.Left;Helpers.Each;Helpers.Pooled;Helpers.PooledInner;Leaves.LeftPooled
// stack: Callers.Right;Helpers.Each;Helpers.Pooled;Helpers.PooledInner;Leaves.RightPooled
// stack: Callers.Left;Helpers.Each;Helpers.Rows;Leaves.LeftRow
// stack: Callers.Right;Helpers.Each;Helpers.Rows;Leaves.RightRow
// stack: Callers.Left;Helpers.Each;Leaves.LeftOffload
// stack: Callers.Right;Helpers.Each;Leaves.RightOffload
// stack: Callers.Left;Helpers.Each;Helpers.Tight;Leaves.LeftFrameless
// stack: Callers.Right;Helpers.Each;Helpers.Tight;Leaves.RightFrameless
static class Helpers
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static async Task Each(bool left)
    {
        await Plain(left); // waits
        await Pooled(left); // waits
        await foreach (int row in Rows(left)) // waits
            Common.Sink++;
        await Task.Run(left ? Leaves.LeftOffload : (Action)Leaves.RightOffload); // waits
        await Tight(left); // waits
    }

    static async Task Plain(bool left)
    {
        for (int turn = 0; turn < 2; turn++)
        {
            await Task.Yield();
            if (left) Leaves.LeftPlain(); else Leaves.RightPlain();
        }
    }

    [RuntimeAsyncMethodGeneration(false)]
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder))]
    static async ValueTask Pooled(bool left)
    {
        for (int turn = 0; turn < 2; turn++)
            await PooledInner(left); // waits
    }

    [RuntimeAsyncMethodGeneration(false)]
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder))]
    static async ValueTask PooledInner(bool left)
    {
        await Task.Yield();
        if (left) Leaves.LeftPooled(); else Leaves.RightPooled();
    }

    static async IAsyncEnumerable<int> Rows(bool left)
    {
        for (int row = 0; row < 2; row++)
        {
            await Task.Yield();
            if (left) Leaves.LeftRow(); else Leaves.RightRow();
            yield return row;
        }
    }

    // Its leaves have no frame, so a frame-pointer walk steps over it. Its loop is hot enough for
    // on-stack replacement.
    static async Task Tight(bool left)
    {
        await Task.Yield();
        for (int turn = 0; turn < 2000; turn++)
            Common.Sink = left ? Leaves.LeftFrameless(Common.Sink) : Leaves.RightFrameless(Common.Sink);
    }
}

static partial class Leaves
{
    [MethodImpl(Common.Leaf)] public static void LeftPlain() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void RightPlain() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void LeftPooled() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void RightPooled() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void LeftRow() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void RightRow() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void LeftOffload() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void RightOffload() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static ulong LeftFrameless(ulong value) => ~value / (value % 97 + 1);
    [MethodImpl(Common.Leaf)] public static ulong RightFrameless(ulong value) => ~value / (value % 97 + 1);
}
