using System;
using System.Linq;
using System.Reflection.Emit;
using System.Threading.Tasks;

// One method that calls itself from very many places, so that most frames of each sample are new.
static class Roam
{
    const int Sites = 40_000, Depth = 300;

    public static void Start()
    {
        Func<int, int> descend = Compile();
        descend(1);
        _ = Outer(descend);
    }

    static async Task Outer(Func<int, int> descend) => await Inner(descend);

    static async Task Inner(Func<int, int> descend)
    {
        while (true)
        {
            await Task.Delay(1);
            descend(Depth);
        }
    }

    // Past the last site at the bottom.
    public static int Choose(int depth)
    {
        if (depth > 0) return Random.Shared.Next(Sites);
        Work.Burn(4);
        return Sites;
    }

    static Func<int, int> Compile()
    {
        var method = new DynamicMethod("Descend", typeof(int), [typeof(int)], typeof(Roam));
        ILGenerator il = method.GetILGenerator();
        Label[] sites = [.. Enumerable.Range(0, Sites).Select(_ => il.DefineLabel())];
        Label end = il.DefineLabel();
        LocalBuilder below = il.DeclareLocal(typeof(int));
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Ldc_I4_1);
        il.Emit(OpCodes.Sub);
        il.Emit(OpCodes.Stloc, below);
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Call, typeof(Roam).GetMethod(nameof(Choose)));
        il.Emit(OpCodes.Switch, sites);
        il.Emit(OpCodes.Br, end);
        foreach (Label site in sites)
        {
            il.MarkLabel(site);
            il.Emit(OpCodes.Ldloc, below);
            il.Emit(OpCodes.Call, method);
            il.Emit(OpCodes.Pop);
            il.Emit(OpCodes.Br, end);
        }
        il.MarkLabel(end);
        il.Emit(OpCodes.Ldc_I4_0);
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<int, int>>();
    }
}
