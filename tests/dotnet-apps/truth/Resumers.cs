// Code of the app's own resumes its methods.

using System.Collections.Concurrent;
using System.Runtime.CompilerServices;

sealed class CustomAwaiter() : Scene("custom awaiter")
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
                await new Alarm();
            call.Compute();
        }
    }

    sealed class Alarm : INotifyCompletion
    {
        Timer? timer;

        public Alarm GetAwaiter() => this;

        public bool IsCompleted => false;

        public void OnCompleted(Action continuation)
        {
            timer = new Timer(_ => continuation());
            timer.Change(PauseMilliseconds, Timeout.Infinite);
        }

        public void GetResult() => timer!.Dispose();
    }
}

sealed class Context() : Scene("SynchronizationContext")
{
    readonly Pump pump = new();

    public override async Task Play()
    {
        using var call = Enter(null);
        await pump.Start(() => Outer(call));
    }

    async Task Outer(Call caller)
    {
        using var call = Enter(caller);
        await OnPump(call);
        await OffPump(call);
        call.Compute();
    }

    async Task OnPump(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }

    async Task OffPump(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause().ConfigureAwait(false);
        call.Compute();
    }
}

/// <summary>Neither is a task, and the context stands between its end and its caller's resume.</summary>
sealed class ContextSources() : Scene("pooled method or iterator on a context")
{
    readonly Pump pump = new();

    public override Task Play() => pump.Start(Outer);

    async Task Outer()
    {
        using var call = Enter(null);
        await Pooled(call);
        await foreach (int item in Items(call))
            call.Compute();
    }

    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder))]
    async ValueTask Pooled(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }

    async IAsyncEnumerable<int> Items(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
        yield return 0;
    }
}

/// <summary>A thread with a message loop, as a user interface has.</summary>
sealed class Pump : SynchronizationContext
{
    readonly BlockingCollection<(SendOrPostCallback, object?)> messages = new();

    public Pump() => new Thread(Loop) { IsBackground = true }.UnsafeStart();

    public override void Post(SendOrPostCallback callback, object? state) => messages.Add((callback, state));

    /// <summary>Calls a method whose awaits come back to this thread.</summary>
    public Task Start(Func<Task> method)
    {
        SynchronizationContext? before = Current;
        SetSynchronizationContext(this);
        Task started = method();
        SetSynchronizationContext(before);
        return started;
    }

    void Loop()
    {
        SetSynchronizationContext(this);
        foreach (var (callback, state) in messages.GetConsumingEnumerable())
            callback(state);
    }
}
