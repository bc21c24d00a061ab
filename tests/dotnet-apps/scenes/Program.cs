// Plays the scenes that the arguments name, or all, side by side and over and over.
//
// Each chain first waits for a timer, so that its callers have reached their awaits when it resumes.

static class Program
{
    static readonly Dictionary<string, Func<Task>> Scenes = new()
    {
        ["Tasks"] = Tasks.Outer,
        ["ValueTasks"] = ValueTasks.Outer,
        ["Pooled"] = Pooled.Outer,
        ["Source"] = Source.Outer,
        ["Configured"] = Configured.Outer,
        ["Generic"] = Generic.Outer,
        ["All"] = All.Outer,
        ["Any"] = Any.Outer,
        ["Timeout"] = Timeout.Outer,
        ["Offload"] = Offload.Outer,
        ["OffloadAsync"] = OffloadAsync.Outer,
        ["ForEach"] = ForEach.Outer,
        ["Iterator"] = Iterator.Outer,
        ["Inline"] = Inline.Outer,
        ["Context"] = Context.Outer,
        ["Continued"] = Continued.Outer,
        ["Shared"] = Shared.Outer,
        ["Mixed"] = Mixed.Outer,
        ["Unwinding"] = Unwinding.Outer,
        ["Started"] = Started.Outer,
        ["Deep"] = Deep.Outer,
        ["OwnThread"] = OwnThread.Outer,
    };

    static void Main(string[] given)
    {
        var arguments = given.ToList();
        Common.CompactIfAsked(arguments);
        if (arguments is ["--twins"])
            Twins.Start();
        else
            foreach (string name in arguments.Count > 0 ? arguments : Scenes.Keys.ToList())
                Repeat(Scenes[name]);
        Console.WriteLine("ready");
        Console.In.ReadToEnd();
    }

    // Not an async method, which would be the root of every scene.
    static void Repeat(Func<Task> scene) => scene().ContinueWith(played =>
    {
        if (played.Exception is { } error)
            Environment.FailFast(null, error);
        Repeat(scene);
    });
}
