using System.Diagnostics;

/// <summary>
/// One call of a method, from its first statement to its return. Each method is handed its caller's,
/// so the true stack owes nothing to the runtime.
/// </summary>
sealed class Call : IDisposable
{
    readonly string construct, method;
    readonly Call? caller;
    readonly List<Call> callees = [];
    readonly long entered = Stopwatch.GetTimestamp();
    long returned = long.MaxValue;

    public Call(string construct, string method, Call? caller)
    {
        (this.construct, this.method, this.caller) = (construct, method, caller);
        if (caller != null)
            lock (caller.callees)
                caller.callees.Add(this);
    }

    public void Dispose() => Volatile.Write(ref returned, Stopwatch.GetTimestamp());

    /// <summary>Uses the CPU, in a leaf that no other stack has.</summary>
    public void Compute() => Statements.LeafOf(construct, PathAt(Stopwatch.GetTimestamp()))();

    /// <summary>Times the await that it encloses.</summary>
    public IDisposable Waits() => new Wait(this);

    bool IsPendingAt(long time) => entered <= time && time < Volatile.Read(ref returned);

    /// <summary>Innermost first. A method that has returned is nobody's caller.</summary>
    IEnumerable<Call> CallersAt(long time)
    {
        for (Call? call = caller; call != null && call.IsPendingAt(time); call = call.caller)
            yield return call;
    }

    string PathAt(long time) => string.Join(';', CallersAt(time).Prepend(this).Reverse().Select(call => call.method));

    /// <summary>Each caller's time is split equally among its pending callees.</summary>
    double ShareAt(long time) =>
        CallersAt(time).Aggregate(1.0, (share, call) => share / call.callees.Count(callee => callee.IsPendingAt(time)));

    public sealed class Wait(Call call) : IDisposable
    {
        readonly long began = Stopwatch.GetTimestamp();
        long ended;

        public void Dispose()
        {
            ended = Stopwatch.GetTimestamp();
            Statements.Add(this);
        }

        /// <summary>Only for when all calls have returned.</summary>
        public string Statement()
        {
            long[] changes = call.CallersAt(began)
                .SelectMany(caller => caller.callees)
                .SelectMany(branch => new[] { branch.entered, branch.returned })
                .Where(time => began < time && time < ended)
                .Append(began).Append(ended).Order().ToArray();
            double ticks = changes.Zip(changes.Skip(1), (from, to) => (to - from) * call.ShareAt(from)).Sum();
            return $"wait\t{call.construct}\t{call.PathAt(began)}\t{ticks * 1e6 / Stopwatch.Frequency:F0}";
        }
    }
}
