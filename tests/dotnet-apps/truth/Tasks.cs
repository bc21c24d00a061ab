// The ways to start a task and to go on after it.

using System.Runtime.CompilerServices;

sealed class Delay() : Scene("Task.Delay")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await Middle(call);
    }

    async Task Middle(Call caller)
    {
        using var call = Enter(caller);
        call.Compute();
        await Inner(call).ConfigureAwait(false);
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

sealed class Yield() : Scene("Task.Yield")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await Inner(call);
        call.Compute();
    }

    async Task Inner(Call caller)
    {
        using var call = Enter(caller);
        for (int turn = 0; turn < 2; turn++)
        {
            using (call.Waits())
                await Task.Yield();
            call.Compute();
        }
    }
}

sealed class Run() : Scene("Task.Run")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await Task.Run(() => Crunch(call));
        await Task.Run(() => Middle(call));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    void Crunch(Call caller)
    {
        using var call = Enter(caller);
        call.Compute();
    }

    async Task Middle(Call caller)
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

sealed class StartNew() : Scene("StartNew")
{
    readonly TaskScheduler exclusive = new ConcurrentExclusiveSchedulerPair().ExclusiveScheduler;

    public override async Task Play()
    {
        using var call = Enter(null);
        await Task.Factory.StartNew(() => Crunch(call));
        await Task.Factory.StartNew(() => Scheduled(call), default, TaskCreationOptions.None, exclusive).Unwrap();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    int Crunch(Call caller)
    {
        using var call = Enter(caller);
        call.Compute();
        return 1;
    }

    async Task Scheduled(Call caller)
    {
        using var call = Enter(caller);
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

sealed class ContinueWith() : Scene("ContinueWith")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        await First(call)
            .ContinueWith(_ => Crunch(call))
            .ContinueWith(_ => Last(call), TaskContinuationOptions.ExecuteSynchronously)
            .Unwrap();
    }

    async Task First(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    void Crunch(Call caller)
    {
        using var call = Enter(caller);
        call.Compute();
    }

    async Task Last(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}

sealed class WaitAsync() : Scene("WaitAsync")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        using var source = new CancellationTokenSource();
        await Timed(call).WaitAsync(TimeSpan.FromHours(1));
        await Cancellable(call).WaitAsync(source.Token);
        await Expiring(call);
    }

    async Task Timed(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }

    async Task Cancellable(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }

    async Task Expiring(Call caller)
    {
        using var call = Enter(caller);
        Task limited = new TaskCompletionSource().Task.WaitAsync(TimeSpan.FromMilliseconds(PauseMilliseconds));
        using (call.Waits())
            await limited.ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        call.Compute();
    }
}
