// Usage: Frames offsets|stacks|busy
switch (args[0])
{
    case "offsets": Offsets.Run(); break;
    case "stacks": Stacks.Run().Wait(); break;
    case "busy": Busy.Run(); break;
}
System.Console.WriteLine("done");
