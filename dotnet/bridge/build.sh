#!/bin/sh
# Builds the bridge: build.sh DOTNET_ROOT [OUTPUT_FOLDER]
#
# DOTNET_ROOT holds a .NET 8 SDK, so that every runtime that takes a hook can load the result.
# One version of the SDK always gives the same bytes.
set -eu
root=$(realpath "$1")
here=$(dirname "$(realpath "$0")")
output=$(realpath "${2:-$here}")
cd "$here"

set -- Listener.cs Pump.cs Ring.cs StartupHook.cs
# A runtime refuses a second, different assembly of one name, and a hook that fails to load ends
# the app. So the name follows the sources and the compiler.
compiler=$(echo "$root"/sdk/8.*/Roslyn/bincore/csc.dll)
assembly=Awaitscope.Bridge.$(cat "$@" build.sh "$compiler" | sha256sum | cut -c1-12).dll
for name in System.Runtime System.Collections.Concurrent System.Diagnostics.Tracing System.Memory \
    System.Runtime.InteropServices System.Threading System.Threading.Thread; do
    set -- "$@" "-reference:$(echo "$root"/packs/Microsoft.NETCore.App.Ref/8.*/ref/net8.0)/$name.dll"
done
DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 "$root/dotnet" "$compiler" \
    -nologo -noconfig -target:library -optimize -deterministic -unsafe -nullable:enable -warnaserror \
    -langversion:12 "-pathmap:$here=." "-out:$output/$assembly" "$@"
mv "$output/$assembly" "$output/Awaitscope.Bridge.dll"
