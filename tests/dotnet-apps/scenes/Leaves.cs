using System.Runtime.CompilerServices;

static partial class Leaves
{
    [MethodImpl(Common.Leaf)] public static void Tasks() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void ValueTasks() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Pooled() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Source() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Configured() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Generic() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void All() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Any() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Timeout() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Offload() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void OffloadAsync() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void ForEach() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Producer() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Consumer() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Sender() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Receiver() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Context() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Continued() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Shared() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Mixed() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Returned() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Caught() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Started() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Deep() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void OwnThread() => Common.Burn();
}
