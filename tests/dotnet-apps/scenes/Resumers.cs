// The ways in which a method comes to run.

using System.Threading.Tasks.Sources;

// stack: Source.Outer;Source.Inner;Leaves.Source
sealed class Source : IValueTaskSource<int>
{
    ManualResetValueTaskSourceCore<int> core;

    public static async Task Outer()
    {
        await Task.Yield();
        await Inner(new Source()); // waits
    }

    static async Task Inner(Source source)
    {
        await source.Read();
        Leaves.Source();
    }

    ValueTask<int> Read()
    {
        Task.Delay(1).ContinueWith(_ => core.SetResult(1));
        return new(this, core.Version);
    }

    public int GetResult(short token) => core.GetResult(token);

    public ValueTaskSourceStatus GetStatus(short token) => core.GetStatus(token);

    public void OnCompleted(Action<object?> continuation, object? state, short token, ValueTaskSourceOnCompletedFlags flags) =>
        core.OnCompleted(continuation, state, token, flags);
}

// stack: Configured.Outer;Configured.Middle;Configured.Inner;Leaves.Configured
static class Configured
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Middle().ConfigureAwait(false); // waits
    }

    static async ValueTask Middle()
    {
        await Task.Yield();
        await Inner().ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing); // waits
    }

    static async Task Inner()
    {
        await Task.Delay(1).ConfigureAwait(false);
        Leaves.Configured();
    }
}

// Send completes a task and so runs Receive on its own stack, but is not its caller.
// stack: Inline.Listen;Inline.Receive;Leaves.Receiver
// stack: Inline.Talk;Inline.Send;Leaves.Sender
static class Inline
{
    public static Task Outer()
    {
        var message = new TaskCompletionSource();
        Task listening = Listen(message.Task);
        return Talk(message).ContinueWith(_ => listening).Unwrap();
    }

    static async Task Listen(Task message)
    {
        await Receive(message); // waits
    }

    static async Task Receive(Task message)
    {
        await message;
        Leaves.Receiver();
    }

    static async Task Talk(TaskCompletionSource message)
    {
        await Send(message); // waits
    }

    static async Task Send(TaskCompletionSource message)
    {
        await Task.Delay(1);
        message.SetResult();
        Leaves.Sender();
    }
}

// Scheduled waits through a task scheduler, and Middle through a synchronization context.
// stack: Context.Scheduled;Context.Middle;Context.Inner;Leaves.Context
sealed class Context : SynchronizationContext
{
    static readonly TaskScheduler Scheduler = new ConcurrentExclusiveSchedulerPair().ExclusiveScheduler;

    public static Task Outer() =>
        Task.Factory.StartNew(Scheduled, CancellationToken.None, TaskCreationOptions.None, Scheduler).Unwrap();

    static async Task Scheduled()
    {
        SetSynchronizationContext(new Context());
        Task middle = Middle();
        SetSynchronizationContext(null);
        await middle; // waits
    }

    static async Task Middle()
    {
        await Inner(); // waits
    }

    static async Task Inner()
    {
        await Task.Delay(1);
        Leaves.Context();
    }
}

// Callers resume on the stack of the method that they waited for, after a result and after an exception.
// stack: Unwinding.Outer;Unwinding.Catcher;Unwinding.Thrower;Leaves.Returned
// stack: Unwinding.Outer;Unwinding.Catcher;Leaves.Caught
static class Unwinding
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Catcher(); // waits
    }

    static async Task Catcher()
    {
        try
        {
            await Thrower(); // waits
        }
        catch (InvalidOperationException)
        {
        }
        Leaves.Caught();
    }

    static async Task Thrower()
    {
        await Nap();
        Leaves.Returned();
        throw new InvalidOperationException();
    }

    static async Task Nap() => await Task.Delay(1);
}

// Inner has not suspended yet, so it is on the stack below the resumed method.
// stack: Started.Outer;Started.Middle;Started.Inner;Leaves.Started
static class Started
{
    public static async Task Outer()
    {
        await Task.Yield();
        await Middle(); // waits
    }

    static async Task Middle()
    {
        await Task.Delay(1);
        await Inner(); // calls
    }

    static async Task Inner()
    {
        Leaves.Started();
        await Task.Yield();
    }
}

// stack: Deep.Outer;Deep.Descend;Deep.Descend;Deep.Descend;Deep.Descend;Deep.Descend;Deep.Descend;Deep.Descend;Deep.Descend;Deep.Descend;Deep.Descend;Leaves.Deep
static class Deep
{
    public static async Task Outer()
    {
        await Descend(9); // waits
    }

    static async Task Descend(int levels)
    {
        if (levels > 0)
        {
            await Descend(levels - 1); // waits
            return;
        }
        await Task.Delay(1);
        Leaves.Deep();
    }
}

// No async code runs on this thread.
// stack: OwnThread.Work;Leaves.OwnThread
static class OwnThread
{
    public static Task Outer()
    {
        new Thread(Work) { IsBackground = true }.Start();
        return new TaskCompletionSource().Task;
    }

    static void Work()
    {
        while (true)
        {
            Leaves.OwnThread();
            Thread.Sleep(4);
        }
    }
}
