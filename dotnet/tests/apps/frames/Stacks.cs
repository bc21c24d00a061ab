using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

// Prints the frames that should be shown, then the real stack as modules and tokens, root first.
static class Stacks
{
    public static async Task Run()
    {
        await Task.Yield();
        Print("Stacks.Run");
        await Outer();
        await Task.Run(() => Print("Stacks.Run.lambda#1"));
        await Task.Yield();
        await foreach (var _ in Items()) { }

        var done = new TaskCompletionSource();
        ThreadPool.QueueUserWorkItem(_ =>
        {
            Print("Stacks.Run.lambda#2");
            done.SetResult();
        });
        await done.Task;

        var gate = new TaskCompletionSource();
        var waiting = Inline(gate.Task);
        gate.SetResult();
        await waiting;
    }

    static async Task Outer() => await Inner();

    static async ValueTask Inner()
    {
        Print("Stacks.Run;Stacks.Outer;Stacks.Inner");
        await Task.Yield();
        Print("Stacks.Inner");
    }

    static async IAsyncEnumerable<int> Items()
    {
        await Task.Yield();
        Print("Stacks.Items");
        yield break;
    }

    static async Task Inline(Task gate)
    {
        await gate;
        Print("Stacks.Inline");
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Print(string shown)
    {
        var methods = new StackTrace(1).GetFrames().Select(frame => frame.GetMethod()).Reverse();
        var frames = methods.Select(method => $"{method.Module.FullyQualifiedName}\t{method.MetadataToken}");
        Console.WriteLine($"{shown}\t{string.Join('\t', frames)}");
    }
}
