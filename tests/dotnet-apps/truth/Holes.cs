// Callers that are true, but to which nothing on the heap leads.

/// <summary>Second has no waiter while its caller awaits First.</summary>
sealed class AwaitedLater() : Scene("hole: awaited later")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        var end = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        Task first = First(call, end.Task), second = Second(call, end);
        await first;
        await second;
    }

    async Task First(Call caller, Task end)
    {
        using var call = Enter(caller);
        await end;
        call.Compute();
    }

    async Task Second(Call caller, TaskCompletionSource end)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
        end.SetResult();
    }
}

/// <summary>As in a cache of tasks: one method starts the work, and another awaits it too.</summary>
sealed class SeveralWaiters() : Scene("hole: several waiters")
{
    Task? cached;

    public override async Task Play()
    {
        using var call = Enter(null);
        await Task.WhenAll(Miss(call), Hit(call));
    }

    async Task Miss(Call caller)
    {
        using var call = Enter(caller);
        await (cached = Load(call));
    }

    async Task Hit(Call caller)
    {
        using var call = Enter(caller);
        await cached!;
        call.Compute();
    }

    async Task Load(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}

/// <summary>The caller awaits a completion source that its callee will complete.</summary>
sealed class Bridged() : Scene("hole: result by completion source")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        var result = new TaskCompletionSource();
        _ = Work(call, result);
        await result.Task;
        call.Compute();
    }

    async Task Work(Call caller, TaskCompletionSource result)
    {
        using (var call = Enter(caller))
        {
            using (call.Waits())
                await Pause();
            call.Compute();
        }
        result.SetResult();
    }
}
