using System;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

// Runs the commands of its arguments, then those of its input, and answers each with a line.
foreach (string command in args) Run(command);
Console.WriteLine("ready");
while (Console.ReadLine() is string line) Console.WriteLine(Run(line));

static string Run(string command)
{
    switch (command.Split(' '))
    {
        case ["await"]: Task.Run(Routes.Left); Task.Run(Routes.Right); break;
        case ["mimic"]: new Thread(Mimic.Run) { IsBackground = true }.Start(); break;
        case ["nap"]: return Mimic.Nap().ToString();
        case ["flush"]: Source.Log.Flush(); break;
        case ["damage"]: Source.Log.Damage(); break;
        case ["source"]: return Source.Log.IsEnabled() ? "enabled" : "disabled";
        case ["serve"]: Service.Start(); break;
        case ["hurry"]: Service.Hurry(); break;
        case ["answers"]: return Service.Counts();
        case ["traced"]: return Service.IsTraced() ? "yes" : "no";
        case ["probe"]: return Service.MakeSource().ToString();
        case ["tangle"]: Tangle.Start(); break;
        case ["hoard"]: Tangle.Hoard(); break;
        case ["roam"]: Roam.Start(); break;
        case ["relay"]: Relay.Start(null); break;
        case ["relay", var path]: Relay.Start(path); break;
        case ["hang"]: Relay.Hang(); break;
        case ["cut"]: Relay.Cut(); break;
        case ["burn", var milliseconds]: Work.Burn(int.Parse(milliseconds)); break;
        case ["exit", var status]: Environment.Exit(int.Parse(status)); break;
        default: throw new ArgumentException(command);
    }
    return "done";
}

static class Work
{
    // Spends its time in itself and not in the clock.
    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    public static void Burn(int milliseconds)
    {
        long end = Stopwatch.GetTimestamp() + milliseconds * Stopwatch.Frequency / 1000;
        while (Stopwatch.GetTimestamp() < end)
        {
            for (int i = 0; i < 20_000; i++) { }
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    public static void ForLeft() => Burn(3);

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    public static void ForRight() => Burn(3);
}

// Two real chains that share a helper. The leaf tells which it is in.
static class Routes
{
    public static async Task Left()
    {
        while (true) await Shared(true);
    }

    public static async Task Right()
    {
        while (true) await Shared(false);
    }

    static async Task Shared(bool left)
    {
        await Task.Delay(3);
        if (left) Work.ForLeft();
        else Work.ForRight();
    }
}
