using System;
using System.Collections.Generic;
using System.Globalization;
using System.Runtime.CompilerServices;
using System.Threading;

static class Common
{
    /// <summary>Compiled once and never inlined, so that every sample in it names it.</summary>
    public const MethodImplOptions Leaf = MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization;

    public static int Rounds = 100_000;
    public static ulong Sink;

    [MethodImpl(MethodImplOptions.AggressiveInlining)]
    public static void Burn()
    {
        ulong value = Sink;
        for (int round = Rounds; round > 0; round--)
            value = (value ^ (value >> 29)) * 0x9E3779B97F4A7C15 + 1;
        Sink = value;
    }

    /// <summary>Removes an option and its number from the arguments.</summary>
    public static int? TakeOption(List<string> arguments, string name)
    {
        int at = arguments.IndexOf(name);
        if (at < 0)
            return null;
        int value = int.Parse(arguments[at + 1], CultureInfo.InvariantCulture);
        arguments.RemoveRange(at, 2);
        return value;
    }

    public static void CompactIfAsked(List<string> arguments)
    {
        if (TakeOption(arguments, "--compact") is not int milliseconds)
            return;
        new Thread(() =>
        {
            while (true)
            {
                Thread.Sleep(milliseconds);
                GC.Collect(2, GCCollectionMode.Forced, blocking: true, compacting: true);
            }
        }) { IsBackground = true }.Start();
    }
}

namespace System.Runtime.CompilerServices
{
    /// <summary>The compiler knows this by name; false keeps a method a state machine.</summary>
    [AttributeUsage(AttributeTargets.Method)]
    sealed class RuntimeAsyncMethodGenerationAttribute(bool runtimeAsync) : Attribute
    {
        public bool RuntimeAsync => runtimeAsync;
    }
}
