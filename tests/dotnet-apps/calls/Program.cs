// Runs every kind of managed frame, on one thread, until it is killed. A method's name is its
// true stack: `Tiny_A_B` is called by `Tiny_A`, which is called by `Tiny`, which is called by `Main`.
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

static class Calls
{
    const MethodImplOptions Optimized = NoInlining | AggressiveOptimization;
    const int Rounds = 200_000;
    static long sink;

    [MethodImpl(NoInlining | NoOptimization)]
    static void Main()
    {
        Console.WriteLine("ready");
        while (true)
        {
            Tiny();
            Replaced();
            Virtual();
            Large();
            Sized(sink % 2 == 0 ? 40 : 80);
            Finally();
            Catch();
            Sort();
            Dynamic();
        }
    }

    // These keep no frame pointer, and are little more than a prolog and an epilog.
    [MethodImpl(Optimized)]
    static void Tiny()
    {
        for (int round = 0; round < Rounds; round++)
            sink += Tiny_A(round);
    }

    [MethodImpl(Optimized)]
    static long Tiny_A(long x) => Tiny_A_B(x) + x;

    [MethodImpl(Optimized)]
    static long Tiny_A_B(long x) => Tiny_A_B_C(x) * 3;

    [MethodImpl(Optimized)]
    static long Tiny_A_B_C(long x) => x * x;

    // With tiers, its loop moves to optimized code while it runs.
    [MethodImpl(NoInlining)]
    static void Replaced()
    {
        for (int round = 0; round < 2 * Rounds; round++)
            sink += Replaced_A(round);
    }

    [MethodImpl(NoInlining)]
    static long Replaced_A(long x) => x * x + 1;

    // Calls of an interface go through the runtime's stubs.
    static readonly IShape[] Shapes = [new Shape<byte>(), new Shape<short>(), new Shape<int>()];

    [MethodImpl(Optimized)]
    static void Virtual()
    {
        for (int round = 0; round < Rounds; round++)
            sink += Shapes[round % 3].Corners();
    }

    interface IShape
    {
        int Corners();
    }

    sealed class Shape<T> : IShape
    {
        public int Corners() => Unsafe.SizeOf<T>();
    }

    [InlineArray(2000)]
    struct Pages
    {
        long first;
    }

    [MethodImpl(Optimized)]
    static void Large()
    {
        for (int round = 0; round < Rounds / 20; round++)
            Large_A(round);
    }

    // Its prolog probes the stack.
    [MethodImpl(Optimized)]
    static void Large_A(int x)
    {
        var pages = new Pages();
        pages[x % 2000] = x;
        sink += Large_A_B(pages);
    }

    [MethodImpl(Optimized)]
    static long Large_A_B(ReadOnlySpan<long> words) => words[1] + words[^1];

    // Its frame is counted from the frame pointer.
    [MethodImpl(Optimized)]
    static void Sized(int length)
    {
        Span<long> words = stackalloc long[length];
        for (int round = 0; round < 2 * Rounds; round++)
            words[round % length] = Sized_A(round);
        sink += words[0];
    }

    [MethodImpl(Optimized)]
    static long Sized_A(long x) => x * x;

    // Unoptimized code calls a handler as a function of its own.
    [MethodImpl(NoInlining | NoOptimization)]
    static void Finally()
    {
        for (int round = 0; round < Rounds; round++)
        {
            try { sink++; }
            finally { sink += Finally_A(round); }
        }
    }

    [MethodImpl(Optimized)]
    static long Finally_A(long x) => x * x;

    // A handler runs on top of the thrower's frames.
    [MethodImpl(Optimized)]
    static void Catch()
    {
        try { Catch_Throw(); }
        catch (InvalidOperationException)
        {
            for (int round = 0; round < 2 * Rounds; round++)
                sink += Catch_A(round);
        }
    }

    [MethodImpl(Optimized)]
    static void Catch_Throw() => throw new InvalidOperationException();

    [MethodImpl(Optimized)]
    static long Catch_A(long x) => x * x;

    // The framework's code is between these two.
    [MethodImpl(Optimized)]
    static void Sort()
    {
        var words = Enumerable.Range(0, 6000).Select(n => (n * 7919 % 6007).ToString()).ToArray();
        Array.Sort(words, Sort_Compare);
        sink += words[0].Length;
    }

    [MethodImpl(Optimized)]
    static int Sort_Compare(string one, string other) => string.CompareOrdinal(one, other) * 2;

    // Such code is in a heap of its own, with its header after it.
    static readonly Func<long, long> Made = Make();

    static Func<long, long> Make()
    {
        var method = new DynamicMethod("Dynamic_A", typeof(long), [typeof(long)], typeof(Calls));
        var il = method.GetILGenerator();
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Call, ((Func<long, long>)Dynamic_A_B).Method);
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Add);
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<long, long>>();
    }

    [MethodImpl(Optimized)]
    static void Dynamic()
    {
        for (int round = 0; round < Rounds; round++)
            sink += Made(round);
    }

    [MethodImpl(Optimized)]
    static long Dynamic_A_B(long x) => x * x;
}
