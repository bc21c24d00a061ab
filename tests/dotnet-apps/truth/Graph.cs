// Random trees of the constructs, nested in each other.

using System.Runtime.CompilerServices;
using Node = System.Func<Call, System.Threading.Tasks.Task>;

sealed class Graph : Scene
{
    const int Count = 4, TipsOfEach = 6;

    static readonly Pump pump = new();
    readonly bool hasContexts;
    readonly Random random;
    readonly Queue<Node> tips;
    readonly Node root;

    public static IEnumerable<Scene> Grow(int seed, bool hasContexts) =>
        Enumerable.Range(0, Count).Select(index => new Graph(seed, index, hasContexts));

    Graph(int seed, int index, bool hasContexts) : base("random graphs")
    {
        this.hasContexts = hasContexts;
        random = new Random(seed * Count + index);
        tips = new(Tips().Skip(index * TipsOfEach));
        root = Tree(TipsOfEach);
    }

    public override async Task Play()
    {
        using var call = Enter(null);
        await root(call);
    }

    Node Tree(int tipCount)
    {
        if (random.Next(2) == 0)
            return Above(Tree(tipCount));
        if (tipCount == 1)
            return tips.Dequeue();
        int onLeft = random.Next(1, tipCount);
        Node left = Tree(onLeft), right = Tree(tipCount - onLeft);
        return random.Next(4) switch
        {
            0 => caller => InTurn(caller, left, right),
            1 => caller => All(caller, left, right),
            2 => caller => Any(caller, left, right),
            _ => caller => ForEach(caller, left, right),
        };
    }

    Node Above(Node node) => random.Next(hasContexts ? 9 : 8) switch
    {
        0 => caller => Plain(caller, node),
        1 => caller => Yielding(caller, node),
        2 => caller => Valued(caller, node),
        3 => caller => Running(caller, node),
        4 => caller => Continuing(caller, node),
        5 => caller => Limiting(caller, node),
        6 => caller => Iterating(caller, node),
        7 => caller => Catching(caller, node),
        _ => caller => Pumping(caller, node),
    };

    async Task InTurn(Call caller, Node left, Node right)
    {
        using var call = Enter(caller);
        await left(call);
        await right(call);
    }

    async Task All(Call caller, Node left, Node right)
    {
        using var call = Enter(caller);
        await Task.WhenAll(left(call), right(call));
    }

    async Task Any(Call caller, Node left, Node right)
    {
        using var call = Enter(caller);
        Task first = left(call), second = right(call);
        await (await Task.WhenAny(first, second) == first ? second : first);
    }

    async Task ForEach(Call caller, Node left, Node right)
    {
        using var call = Enter(caller);
        await Parallel.ForEachAsync([left, right], (node, _) => new ValueTask(node(call)));
    }

    async Task Plain(Call caller, Node node)
    {
        using var call = Enter(caller);
        await node(call).ConfigureAwait(false);
        call.Compute();
    }

    async Task Yielding(Call caller, Node node)
    {
        using var call = Enter(caller);
        await Task.Yield();
        await node(call);
    }

    async Task Valued(Call caller, Node node)
    {
        using var call = Enter(caller);
        await Pooled(call, node);
    }

    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder))]
    async ValueTask Pooled(Call caller, Node node)
    {
        using var call = Enter(caller);
        await node(call);
        call.Compute();
    }

    async Task Running(Call caller, Node node)
    {
        using var call = Enter(caller);
        await Task.Run(() => node(call));
    }

    async Task Continuing(Call caller, Node node)
    {
        using var call = Enter(caller);
        await node(call).ContinueWith(_ => call.Compute());
    }

    async Task Limiting(Call caller, Node node)
    {
        using var call = Enter(caller);
        await node(call).WaitAsync(TimeSpan.FromHours(1));
    }

    async Task Iterating(Call caller, Node node)
    {
        using var call = Enter(caller);
        await foreach (int item in Items(call, node))
            call.Compute();
    }

    async IAsyncEnumerable<int> Items(Call caller, Node node)
    {
        using var call = Enter(caller);
        await node(call);
        yield return 0;
    }

    async Task Catching(Call caller, Node node)
    {
        using var call = Enter(caller);
        try
        {
            await Throwing(call, node);
        }
        catch (InvalidOperationException)
        {
            call.Compute();
        }
    }

    async Task Throwing(Call caller, Node node)
    {
        using var call = Enter(caller);
        await node(call);
        throw new InvalidOperationException();
    }

    async Task Pumping(Call caller, Node node)
    {
        using var call = Enter(caller);
        await pump.Start(() => node(call));
    }

    // A wait is known by the name of its method, so each place in a tree needs a method of its own.
    Node[] Tips() =>
    [
        Tip0, Tip1, Tip2, Tip3, Tip4, Tip5, Tip6, Tip7, Tip8, Tip9, Tip10, Tip11,
        Tip12, Tip13, Tip14, Tip15, Tip16, Tip17, Tip18, Tip19, Tip20, Tip21, Tip22, Tip23,
    ];

    async Task Tip0(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip1(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip2(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
    async Task Tip3(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip4(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip5(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
    async Task Tip6(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip7(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip8(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
    async Task Tip9(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip10(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip11(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
    async Task Tip12(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip13(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip14(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
    async Task Tip15(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip16(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip17(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
    async Task Tip18(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip19(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip20(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
    async Task Tip21(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(1); call.Compute(); }
    async Task Tip22(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(2); call.Compute(); }
    async Task Tip23(Call caller) { using var call = Enter(caller); using (call.Waits()) await Pause(3); call.Compute(); }
}
