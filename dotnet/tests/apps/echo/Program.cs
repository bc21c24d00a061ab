// Answers each line of its input with one line.
using System;
using System.Diagnostics;
using System.Diagnostics.Tracing;
using System.Threading;

var events = new EchoEvents();
events.Said("first words");
Console.WriteLine("ready");
while (Console.ReadLine() is string line)
{
    switch (line)
    {
        case "await silence":
            SpinWait.SpinUntil(() => !events.IsEnabled());
            break;
        case "flood":
            for (int i = 0; i < 4000; i++)
                events.Said(new string('x', 500));
            break;
        case "child":
            var start = new ProcessStartInfo(Environment.ProcessPath) { RedirectStandardInput = true };
            start.ArgumentList.Add(typeof(EchoEvents).Assembly.Location);
            using (var child = Process.Start(start))
            {
                child.StandardInput.Close();
                child.WaitForExit();
            }
            break;
        default:
            events.Said(line);
            events.Shouted(line.ToUpperInvariant());
            break;
    }
    Console.WriteLine(events.IsEnabled() ? "traced" : "not traced");
}

[EventSource(Name = "Echo")]
sealed class EchoEvents : EventSource
{
    [Event(1)]
    public void Said(string text) => WriteEvent(1, text);

    [Event(2)]
    public void Shouted(string text) => WriteEvent(2, text);
}

static class StartupHook
{
    public static void Initialize() => Console.WriteLine("hooked");
}
