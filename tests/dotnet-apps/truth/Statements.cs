using System.Collections.Concurrent;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

/// <summary>What the program says of itself, in the form that tests/src/truth.rs reads.</summary>
static class Statements
{
    sealed record Leaf(string Statement, Func<int> Run);

    static readonly ConcurrentDictionary<(string Construct, string Path), Leaf> leaves = new();
    static readonly ConcurrentQueue<Call.Wait> waits = new();
    static int leafCount;

    /// <summary>A method that is made for this one stack, so that its name in a sample tells the truth.</summary>
    public static Func<int> LeafOf(string construct, string path) => leaves.GetOrAdd((construct, path), NewLeaf).Run;

    static Leaf NewLeaf((string Construct, string Path) stack)
    {
        string name = $"Leaf{Interlocked.Increment(ref leafCount)}";
        var method = new DynamicMethod(name, typeof(int), [], typeof(Statements));
        ILGenerator code = method.GetILGenerator();
        code.Emit(OpCodes.Call, ((Func<int>)Burn).Method);
        // Or it would be a tail call.
        code.Emit(OpCodes.Neg);
        code.Emit(OpCodes.Ret);
        return new($"stack\t{stack.Construct}\t{stack.Path};{name}", method.CreateDelegate<Func<int>>());
    }

    [MethodImpl(Common.Leaf)]
    static int Burn()
    {
        Common.Burn();
        return 0;
    }

    public static void Add(Call.Wait wait) => waits.Enqueue(wait);

    public static void ForgetWaits() => waits.Clear();

    public static IEnumerable<string> OfStacks() => leaves.Values.Select(leaf => leaf.Statement);

    public static IEnumerable<string> OfWaits() => waits.Select(wait => wait.Statement());
}
