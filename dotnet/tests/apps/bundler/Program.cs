// Usage: Bundler SINGLEFILEHOST APP.dll OUTPUT-FOLDER plain|compressed
//
// Makes a self-contained single-file app with the SDK's own bundler. `dotnet publish` would want
// a runtime pack from NuGet; this takes the runtime that it runs on.
using System;
using System.IO;
using System.Linq;
using System.Runtime.InteropServices;
using Microsoft.NET.HostModel.AppHost;
using Microsoft.NET.HostModel.Bundle;

var (app, output) = (args[1], args[2]);
var name = Path.GetFileNameWithoutExtension(app);
var host = Path.Join(output, "host");
HostWriter.CreateAppHost(args[0], host, $"{name}.dll");

var settings = Path.Join(output, "settings");
File.WriteAllText(settings, $$"""
    { "runtimeOptions": { "includedFrameworks": [{ "name": "Microsoft.NETCore.App", "version": "{{Environment.Version}}" }] } }
    """);
string[] needed =
[
    "Microsoft.Win32.Primitives", "System.Collections", "System.Console", "System.Diagnostics.StackTrace",
    "System.Linq", "System.Memory", "System.Private.CoreLib", "System.Runtime", "System.Runtime.InteropServices",
    "System.Reflection.Emit.ILGeneration", "System.Reflection.Emit.Lightweight", "System.Reflection.Primitives",
    "System.Text.Encoding.Extensions", "System.Threading", "System.Threading.Thread",
];
var files = needed
    .Select(assembly => Path.Join(RuntimeEnvironment.GetRuntimeDirectory(), $"{assembly}.dll"))
    .Concat([app, Path.ChangeExtension(app, "pdb")])
    .Select(path => new FileSpec(path, Path.GetFileName(path)))
    .Concat([new FileSpec(host, name), new FileSpec(settings, $"{name}.runtimeconfig.json")]);

var options = BundleOptions.BundleSymbolFiles | (args[3] == "compressed" ? BundleOptions.EnableCompression : 0);
var bundler = new Bundler(name, output, options, targetFrameworkVersion: new Version(Environment.Version.Major, 0));
Console.WriteLine(bundler.GenerateBundle(files.ToList()));
