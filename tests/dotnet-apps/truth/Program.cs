// Plays all scenes side by side, and states their true stacks and waits.

static class Program
{
    static readonly AsyncLocal<string> Ambient = new();

    static void Main(string[] given)
    {
        var arguments = given.ToList();
        Common.CompactIfAsked(arguments);
        Common.Rounds = Common.TakeOption(arguments, "--work") ?? Common.Rounds;
        int pause = Common.TakeOption(arguments, "--pause") ?? Scene.PauseMilliseconds;
        bool hasContexts = !arguments.Remove("--graphs-without-contexts");
        int seed = Common.TakeOption(arguments, "--seed") ?? 0;

        using var server = new Server();
        List<Scene> scenes =
        [
            new Delay(), new Yield(), new Run(), new StartNew(), new ContinueWith(), new WaitAsync(),
            new WhenAll(), new WhenAny(), .. WhenEach.IfSupported(), new ForEachAsync(),
            new InlineSource(), new QueuedSource(), new Semaphores(), new Channels(),
            new ValueTasks(), new Iterators(), new AsyncVoid(), new AwaitUsing(), new Exceptions(), new Cancellation(),
            new CustomAwaiter(), new Context(), new ContextSources(), new Sockets(), new Files(), new Http(server),
            .. server.Scenes, .. Graph.Grow(seed, hasContexts), new AwaitedLater(), new SeveralWaiters(), new Bridged(),
        ];
        if (arguments.Count > 0)
            scenes.RemoveAll(scene => !arguments.Contains(scene.GetType().Name));

        WarmUp(scenes, pause);
        Console.WriteLine("ready");
        while (Console.ReadLine() is { } command)
        {
            if (command == "stacks")
                Console.WriteLine(string.Join('\n', Statements.OfStacks()));
            else if (command == "waits")
                Console.WriteLine(string.Join('\n', Statements.OfWaits()));
            else if (command == "warm")
                WarmUp(scenes, pause);
            else
                Play(scenes, int.Parse(command));
            Console.WriteLine("done");
        }
    }

    static void WarmUp(List<Scene> scenes, int laterPause)
    {
        Scene.PauseMilliseconds = 1;
        Play(scenes, 2);
        Statements.ForgetWaits();
        Scene.PauseMilliseconds = laterPause;
    }

    // Nobody awaits the scenes, so each has a timeline of its own.
    static void Play(List<Scene> scenes, int rounds)
    {
        using var playing = new CountdownEvent(scenes.Count);
        foreach (Scene scene in scenes)
            ThreadPool.QueueUserWorkItem(_ => Repeat(scene, rounds, playing));
        playing.Wait();
    }

    static async void Repeat(Scene scene, int rounds, CountdownEvent playing)
    {
        for (int round = 0; round < rounds; round++)
        {
            // The runtime resumes a method in another way if its execution context is not the default one.
            Ambient.Value = round % 2 == 0 ? null! : "set";
            await scene.Play();
        }
        playing.Signal();
    }
}
