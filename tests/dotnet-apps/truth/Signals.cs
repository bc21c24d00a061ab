// One method wakes another, and is not its caller.

using System.Threading.Channels;

/// <summary>Receive runs on the stack of Send.</summary>
sealed class InlineSource() : Scene("TaskCompletionSource, inline")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        var message = new TaskCompletionSource();
        await Task.WhenAll(Listen(call, message.Task), Send(call, message));
    }

    async Task Listen(Call caller, Task message)
    {
        using var call = Enter(caller);
        await Receive(call, message);
    }

    async Task Receive(Call caller, Task message)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await message;
        call.Compute();
    }

    async Task Send(Call caller, TaskCompletionSource message)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        message.SetResult();
        call.Compute();
    }
}

/// <summary>Receive goes through the thread pool.</summary>
sealed class QueuedSource() : Scene("TaskCompletionSource, queued")
{
    public override async Task Play()
    {
        using var call = Enter(null);
        var message = new TaskCompletionSource(TaskCreationOptions.RunContinuationsAsynchronously);
        await Task.WhenAll(Listen(call, message.Task), Send(call, message));
    }

    async Task Listen(Call caller, Task message)
    {
        using var call = Enter(caller);
        await Receive(call, message);
    }

    async Task Receive(Call caller, Task message)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await message;
        call.Compute();
    }

    async Task Send(Call caller, TaskCompletionSource message)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        message.SetResult();
        call.Compute();
    }
}

sealed class Semaphores() : Scene("SemaphoreSlim")
{
    readonly SemaphoreSlim semaphore = new(1);

    public override async Task Play()
    {
        using var call = Enter(null);
        await Task.WhenAll(Hold(call), Acquire(call, Timeout.Infinite), Acquire(call, 3_600_000));
    }

    async Task Hold(Call caller)
    {
        using var call = Enter(caller);
        await semaphore.WaitAsync();
        using (call.Waits())
            await Pause();
        semaphore.Release();
        call.Compute();
    }

    async Task Acquire(Call caller, int milliseconds)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await semaphore.WaitAsync(milliseconds);
        call.Compute();
        semaphore.Release();
    }
}

sealed class Channels() : Scene("Channel")
{
    int round;

    public override async Task Play()
    {
        using var call = Enter(null);
        var options = new BoundedChannelOptions(1) { AllowSynchronousContinuations = round++ % 4 < 2 };
        var channel = Channel.CreateBounded<int>(options);
        await Task.WhenAll(Consume(call, channel), Produce(call, channel));
    }

    async Task Produce(Call caller, ChannelWriter<int> writer)
    {
        using var call = Enter(caller);
        await Pause();
        for (int item = 0; item < 3; item++)
            await Write(call, writer);
        writer.Complete();
        call.Compute();
    }

    async ValueTask Write(Call caller, ChannelWriter<int> writer)
    {
        using var call = Enter(caller);
        ValueTask written = writer.WriteAsync(0);
        using (call.Waits())
            await written;
    }

    async Task Consume(Call caller, ChannelReader<int> reader)
    {
        using var call = Enter(caller);
        await Read(call, reader);
        await Pause();
        await foreach (int item in reader.ReadAllAsync())
            call.Compute();
    }

    async Task Read(Call caller, ChannelReader<int> reader)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await reader.ReadAsync();
        call.Compute();
    }
}
