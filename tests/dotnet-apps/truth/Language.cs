// The async features of C#.

using System.Runtime.CompilerServices;

sealed class ValueTasks() : Scene("ValueTask, plain and pooled")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await Plain(call);
    }

    async ValueTask Plain(Call caller)
    {
        using var call = Enter(caller);
        await Pooled(call);
        call.Compute();
    }

    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    async ValueTask<int> Pooled(Call caller)
    {
        using var call = Enter(caller);
        await Inner(call);
        call.Compute();
        return 1;
    }

    async Task Inner(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}

sealed class Iterators() : Scene("async iterators")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await foreach (int row in Filter(call))
            call.Compute();
    }

    async IAsyncEnumerable<int> Filter(Call caller)
    {
        using var call = Enter(caller);
        await foreach (string row in Rows(call))
            yield return row.Length;
    }

    async IAsyncEnumerable<string> Rows(Call caller)
    {
        using var call = Enter(caller);
        for (int row = 0; row < 2; row++)
        {
            using (call.Waits())
                await Pause();
            call.Compute();
            yield return "row";
        }
    }
}

/// <summary>An event's handler. It has a caller until its first await, at which Raise returns.</summary>
sealed class AsyncVoid() : Scene("async void")
{
    public override Task Play()
    {
        TaskCompletionSource raised = new(TaskCreationOptions.RunContinuationsAsynchronously), handled = new();
        Raise(raised.Task, handled);
        raised.SetResult();
        return handled.Task;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    void Raise(Task raised, TaskCompletionSource handled)
    {
        using var call = Enter(null);
        Handle(call, raised, handled);
    }

    async void Handle(Call caller, Task raised, TaskCompletionSource handled)
    {
        using (var call = Enter(caller))
        {
            call.Compute();
            await raised;
            await Inner(call);
            call.Compute();
        }
        handled.SetResult();
    }

    async Task Inner(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}

sealed class AwaitUsing() : Scene("await using")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await Use(call);
    }

    async Task Use(Call caller)
    {
        using var call = Enter(caller);
        await using (new Resource(this, call))
            await Inner(call);
        call.Compute();
    }

    async Task Inner(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}

sealed class Resource(Scene scene, Call caller) : IAsyncDisposable
{
    public async ValueTask DisposeAsync()
    {
        using var call = scene.EnterAs(this, caller);
        using (call.Waits())
            await Scene.Pause();
        call.Compute();
    }
}

sealed class Exceptions() : Scene("exceptions")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        try
        {
            await Pass(call);
        }
        catch (InvalidOperationException)
        {
            await Recover(call);
        }
        try
        {
            Refuse(call);
        }
        catch (NotSupportedException)
        {
            // The frame of Refuse is still on the thread's stack.
            call.Compute();
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    void Refuse(Call caller)
    {
        using var call = Enter(caller);
        call.Compute();
        throw new NotSupportedException();
    }

    async Task Pass(Call caller)
    {
        using var call = Enter(caller);
        try
        {
            await Throw(call);
        }
        finally
        {
            call.Compute();
        }
    }

    async Task Throw(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
        throw new InvalidOperationException();
    }

    async Task Recover(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}

/// <summary>Cancel runs a callback, and may run the cancelled method, on its own stack.</summary>
sealed class Cancellation() : Scene("cancellation")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        using var source = new CancellationTokenSource();
        await Task.WhenAll(Catch(call, source.Token), Cancel(call, source));
    }

    async Task Catch(Call caller, CancellationToken token)
    {
        using var call = Enter(caller);
        try
        {
            await Hang(call, token);
        }
        catch (OperationCanceledException)
        {
            call.Compute();
        }
    }

    async Task Hang(Call caller, CancellationToken token)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Task.Delay(Timeout.Infinite, token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        call.Compute();
        token.ThrowIfCancellationRequested();
    }

    async Task Cancel(Call caller, CancellationTokenSource source)
    {
        using var call = Enter(caller);
        using var registration = source.Token.Register(call.Compute);
        using (call.Waits())
            await Pause();
        source.Cancel();
    }
}
