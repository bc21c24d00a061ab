using System;
using System.Runtime.CompilerServices;
using System.Threading;

// The runtime looks for this class, in no namespace. A hook can never be unloaded, and an
// exception that leaves it ends the app.
internal static class StartupHook
{
    // Shared by all versions of the bridge. The runtime applies one hook at a time.
    const string StartedKey = "Awaitscope.Bridge.Started";

    public static void Initialize()
    {
        try
        {
            Start();
        }
        catch
        {
            // The app goes on without a bridge, and the agent finds none.
        }
    }

    // A method of its own, so that a failure to load what it needs is caught as well.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Start()
    {
        // The ring is made here, so that it exists when the agent's command returns.
        if (AppContext.GetData(StartedKey) != null || Awaitscope.Ring.Create() is not { } ring) return;
        AppContext.SetData(StartedKey, true);
        new Thread(new Awaitscope.Pump(ring).Run) { IsBackground = true, Name = "awaitscope" }.UnsafeStart();
    }
}
