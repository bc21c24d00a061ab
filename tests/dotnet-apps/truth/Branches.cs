// A caller with several pending callees.

sealed class WhenAll() : Scene("WhenAll")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await Task.WhenAll(Pair(call), Slow(call));
    }

    async Task Pair(Call caller)
    {
        using var call = Enter(caller);
        await Task.WhenAll(Quick(call), Quick(call));
        call.Compute();
    }

    async Task Quick(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }

    async Task Slow(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause(3);
        call.Compute();
    }
}

sealed class WhenAny() : Scene("WhenAny")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await Race(call);
        await Drain(call);
    }

    async Task Race(Call caller)
    {
        using var call = Enter(caller);
        var end = new TaskCompletionSource();
        Task loser = Loser(call, end.Task);
        await Task.WhenAny(Winner(call), loser);
        end.SetResult();
        await loser;
        call.Compute();
    }

    async Task Winner(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }

    async Task Loser(Call caller, Task end)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await end;
    }

    async Task Drain(Call caller)
    {
        using var call = Enter(caller);
        List<Task> pending = [Item(call, 1), Item(call, 2), Item(call, 3)];
        while (pending.Count > 0)
            pending.Remove(await Task.WhenAny(pending));
    }

    async Task Item(Call caller, int pauses)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause(pauses);
        call.Compute();
    }
}

sealed class WhenEach(WhenEach.Method whenEach) : Scene("WhenEach")
{
    public delegate IAsyncEnumerable<Task> Method(Task[] tasks);

    /// <summary>It came with .NET 9, and one build serves all runtimes.</summary>
    public static Scene[] IfSupported() => Environment.Version.Major < 9
        ? []
        : [new WhenEach(typeof(Task).GetMethod("WhenEach", 0, [typeof(Task[])])!.CreateDelegate<Method>())];

    public override async Task Play()
    {
        using var call = Enter(null);
        await Consume(call);
    }

    async Task Consume(Call caller)
    {
        using var call = Enter(caller);
        await foreach (Task item in whenEach([Item(call, 1), Item(call, 2), Item(call, 3)]))
            await item;
        call.Compute();
    }

    async Task Item(Call caller, int pauses)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause(pauses);
        call.Compute();
    }
}

sealed class ForEachAsync() : Scene("Parallel.ForEachAsync")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        var options = new ParallelOptions { MaxDegreeOfParallelism = 2 };
        await Parallel.ForEachAsync(Enumerable.Range(0, 4), options, (_, _) => Body(call));
    }

    async ValueTask Body(Call caller)
    {
        using var call = Enter(caller);
        call.Compute();
        await Inner(call);
    }

    async Task Inner(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}
