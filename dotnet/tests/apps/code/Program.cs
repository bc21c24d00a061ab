using System;
using System.Diagnostics.Tracing;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

// Makes one kind of code for each line of its input, and answers with a line.
static class Program
{
    static long sink;

    static void Main()
    {
        Console.WriteLine("ready");
        while (Console.ReadLine() is string command)
        {
            Console.WriteLine(command switch
            {
                "loop" => Outer(20_000_000),
                "precompiled" => Convert.ToHexString(new byte[] { 1 }).Length,
                "dynamic" => Dynamic(),
                "flood" => Flood.Run(),
                _ => 0,
            });
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Outer(long rounds) => Caller(rounds) + 1;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long Caller(long rounds) => HotLoop(rounds) + 1;

    // Called once, so it is replaced while on the stack.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static long HotLoop(long rounds)
    {
        for (long i = 0; i < rounds; i++) sink = sink * 31 + i;
        return sink;
    }

    static long Dynamic()
    {
        long result = CallOnce();
        for (int i = 0; i < 4; i++)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
        return result;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long CallOnce()
    {
        var method = new DynamicMethod("ShortLived", typeof(int), Type.EmptyTypes);
        var il = method.GetILGenerator();
        il.Emit(OpCodes.Ldc_I4_7);
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<int>>()();
    }
}

[EventSource(Name = "Flood")]
sealed class Flood : EventSource
{
    static readonly Flood log = new();

    [Event(1)]
    public void Drip(string text) => WriteEvent(1, text);

    public static long Run()
    {
        string text = new('x', 500);
        for (int i = 0; i < 20_000; i++) log.Drip(text);
        return 0;
    }
}
