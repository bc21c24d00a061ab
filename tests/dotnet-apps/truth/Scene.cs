using System.Runtime.CompilerServices;

/// <summary>One row of the table. A method that states its waits must be reached by one path only.</summary>
abstract class Scene(string construct)
{
    public static int PauseMilliseconds = 1;

    /// <summary>Plays one round.</summary>
    public abstract Task Play();

    public Call Enter(Call? caller, [CallerMemberName] string method = "") => EnterAs(this, caller, method);

    /// <summary>For a method of another class than the scene's.</summary>
    public Call EnterAs(object owner, Call? caller, [CallerMemberName] string method = "") =>
        new(construct, $"{owner.GetType().Name}.{method}", caller);

    public static Task Pause(int times = 1) => Task.Delay(times * PauseMilliseconds);
}
