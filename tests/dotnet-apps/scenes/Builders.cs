// The kinds of async method.

using System.Runtime.CompilerServices;

// stack: Tasks.Outer;Tasks.Middle;Tasks.Inner;Leaves.Tasks
static class Tasks
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Middle(); // waits
        await Task.Yield();
    }

    static async Task<string> Middle()
    {
        await Task.Yield();
        await Task.Yield();
        decimal total = await Inner(); // waits
        return $"{total}";
    }

    static async Task<decimal> Inner()
    {
        await Task.Delay(1);
        Leaves.Tasks();
        return 1;
    }
}

// stack: ValueTasks.Outer;ValueTasks.Middle;ValueTasks.Inner;Leaves.ValueTasks
static class ValueTasks
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Middle(); // waits
    }

    static async ValueTask Middle()
    {
        await Inner(); // waits
        await Task.Yield();
    }

    static async ValueTask<int> Inner()
    {
        await Task.Delay(1);
        Leaves.ValueTasks();
        return 1;
    }
}

// stack: Pooled.Outer;Pooled.Converted;Pooled.Middle;Pooled.Inner;Leaves.Pooled
static class Pooled
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Converted().AsTask(); // waits
    }

    [RuntimeAsyncMethodGeneration(false)]
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder))]
    static async ValueTask Converted()
    {
        await Task.Yield();
        await Middle(); // waits
    }

    [RuntimeAsyncMethodGeneration(false)]
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    static async ValueTask<(string, long)> Middle()
    {
        await Task.Yield();
        return ("", await Inner()); // waits
    }

    [RuntimeAsyncMethodGeneration(false)]
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    static async ValueTask<int> Inner()
    {
        await Task.Delay(1);
        Leaves.Pooled();
        return 1;
    }
}

// stack: Generic.Outer;Generic.Middle;Generic.Inner;Leaves.Generic
static class Generic
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Middle(new Uri("urn:a")); // waits
    }

    static async Task<T> Middle<T>(T value)
    {
        await Task.Yield();
        return (await Inner((value, Guid.Empty))).value; // waits
    }

    static async Task<T> Inner<T>(T value)
    {
        await Task.Delay(1);
        Leaves.Generic();
        return value;
    }
}

// stack: Iterator.Outer;Iterator.Consume;Iterator.Filter;Iterator.Rows;Leaves.Producer
// stack: Iterator.Outer;Iterator.Consume;Leaves.Consumer
static class Iterator
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Consume(); // waits
    }

    static async Task Consume()
    {
        await foreach (int row in Filter()) // waits
            Leaves.Consumer();
    }

    static async IAsyncEnumerable<int> Filter()
    {
        await foreach (string row in Rows()) // waits
            yield return row.Length;
    }

    static async IAsyncEnumerable<string> Rows()
    {
        for (int row = 0; row < 3; row++)
        {
            await Task.Delay(1);
            Leaves.Producer();
            yield return "row";
        }
    }
}

// With runtime async, the two kinds take turns.
// stack: Mixed.Outer;Mixed.First;Mixed.Second;Mixed.Third;Mixed.Inner;Leaves.Mixed
static class Mixed
{
    public static async Task Outer()
    {
        await First(); // waits
    }

    [RuntimeAsyncMethodGeneration(false)]
    static async Task First()
    {
        await Task.Yield();
        await Second(); // waits
    }

    static async Task Second()
    {
        await Third(); // waits
    }

    [RuntimeAsyncMethodGeneration(false)]
    static async ValueTask Third()
    {
        await Task.Yield();
        await Inner(); // waits
    }

    static async Task Inner()
    {
        await Task.Delay(1);
        Leaves.Mixed();
    }
}
