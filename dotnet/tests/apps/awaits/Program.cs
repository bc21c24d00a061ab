// Each await prints its state machine's MoveNext, the state that the machine is really in while it
// waits, and its own line.
using System;
using System.Collections.Generic;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

await Shapes.Branches();
await Shapes.Handlers();
await Shapes.Disposals();
await Shapes.Generic<string>();
await Shapes.Many();
await foreach (var _ in Shapes.Iterator()) { }
Console.WriteLine("done");

static class Shapes
{
    static Pause Wait([CallerLineNumber] int line = 0) => new(line);

    static int Line([CallerLineNumber] int line = 0) => line;

    static Source Open([CallerLineNumber] int line = 0) => new(line);

    public static async Task Branches()
    {
        await Wait();
        for (int i = 0; i < 2 && await Wait(); i += await Wait() ? 1 : 2)
        {
            if (i == 0)
                await Wait();
            else
                await Wait();
        }
        int count = 0, line;
        while (await Wait() && count++ < 3)
        {
            switch (count)
            {
                case 3: await Wait(); break;
                case 1: await Wait(); break;
                default: await Wait(); break;
            }
        }
        _ = await Wait() & await Wait();
        _ = (line = Line()) switch
        {
            0 => false,
            _ => await Wait(line),
        };
        _ = (count switch { 0 => 1.5, _ => 2.5 }) + (await Wait() ? 1L << 40 : 0);
    }

    public static async ValueTask Handlers()
    {
        try
        {
            await Wait();
            throw new InvalidOperationException();
        }
        catch (InvalidOperationException error) when (error.InnerException is null)
        {
            await Wait();
        }
        finally
        {
            await Wait();
        }
        await Wait();
    }

    public static async Task Disposals()
    {
        await using (Open())
        {
            await Wait();
        }
        await foreach (var item in Open())
        {
            await Wait();
        }
        await using var outer = Open();
        await using var inner = Open();
        await Wait();
    }

    public static async Task<T> Generic<T>()
    {
        Func<Task> lambda = async () =>
        {
            await Wait();
        };
        await lambda();
        await Wait();
        return default;
    }

    public static async Task Many()
    {
        await Wait(); await Wait(); await Wait(); await Wait();
        await Wait(); await Wait(); await Wait(); await Wait();
        await Wait();
        await Wait();
        await Wait();
    }

    public static async Task Forgetful()
    {
        await Task.Yield();
        _ = Many();
        await Task.Yield();
    }

    public static async IAsyncEnumerable<int> Iterator()
    {
        await Wait();
        yield return 1;
        await Wait();
        yield return 2;
        await Wait();
    }
}

sealed class Source(int line)
{
    bool moved;

    public int Current => 0;

    public Source GetAsyncEnumerator() => this;

    public Pause MoveNextAsync() => new(line, moved = !moved);

    public Pause DisposeAsync() => new(line);
}

readonly struct Pause(int line, bool result = true) : INotifyCompletion
{
    const BindingFlags Any = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic;

    public bool IsCompleted => false;

    public Pause GetAwaiter() => this;

    public bool GetResult() => result;

    public void OnCompleted(Action resume)
    {
        if (resume.Target.GetType().GetField("StateMachine", Any)?.GetValue(resume.Target) is object machine)
        {
            var type = machine.GetType();
            var state = type.GetField("<>1__state", Any).GetValue(machine);
            Console.WriteLine($"{type.GetMethod("MoveNext", Any).MetadataToken}\t{state}\t{line}");
        }
        ThreadPool.QueueUserWorkItem(_ => resume());
    }
}
