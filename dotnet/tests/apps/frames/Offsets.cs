using System;
using System.Collections;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;

// Has small precompiled assemblies call it back, and prints the native and IL offsets that the
// runtime gives for their frames.
static class Offsets
{
    static readonly HashSet<string> Printed = [];

    public static void Run()
    {
        new ConcurrentDictionary<string, string>().GetOrAdd("key", Print);
        new ConcurrentDictionary<string, string>().AddOrUpdate("key", Print, (key, old) => old);
        var comparer = Comparer<string>.Create((one, other) => string.CompareOrdinal(Print(one), other));
        new SortedSet<string>(comparer) { "a", "b" }.Remove("a");
        new SortedList<string, string>(comparer) { ["a"] = "b", ["b"] = "c" }.ContainsKey("a");
        new SortedList(comparer) { ["a"] = "b", ["b"] = "c" }.Remove("a");
    }

    static string Print(string text)
    {
        foreach (var frame in new StackTrace().GetFrames())
        {
            var method = frame.GetMethod();
            var path = method.Module.FullyQualifiedName;
            var line = $"{path}\t{method.MetadataToken}\t{frame.GetNativeOffset()}\t{frame.GetILOffset()}";
            if (path.Contains("System.Collections") && Printed.Add(line))
                Console.WriteLine(line);
        }
        return text;
    }
}
