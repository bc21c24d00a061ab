// Runs each kind of method that the compiler renames. Each prints where the runtime says that it
// is, and the name that it should be shown by. Then the program waits for its input to end.
using System;
using System.Collections;
using System.Collections.Generic;
using System.Diagnostics;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading.Tasks;
using Shop;

Here.Is("Program.Main");
Action first = () => Here.Is("Program.Main.lambda#1");
Func<Task> second = async () => { await Task.Yield(); Here.Is("Program.Main.lambda#2"); };
first();
await second();
Helper();

var cart = new Cart<string>(1);
await cart.Total(cart.Price);
await new Cart<int>(2).Total(1);
_ = cart.Items().ToList();
await foreach (var _ in cart.Stream()) { }
_ = ((IEnumerable<KeyValuePair<string, int[]>>)cart).Count();
await ((IAsyncDisposable)cart).DisposeAsync();
Cart<long>.Line.Deep.Convert<byte, string>();
Hidden.Run();
Console.WriteLine("ready");
Console.ReadLine();

static void Helper() => Here.Is("Program.Main.Helper");

namespace Shop
{
    class Cart<T> : IEnumerable<KeyValuePair<T, int[]>>, IAsyncDisposable
    {
        static Cart() => Here.Is("Shop.Cart.static Cart");

        public Cart(int count)
        {
            Here.Is("Shop.Cart.Cart");
            Func<Task> fill = async () => { await Task.Delay(count); Here.Is("Shop.Cart.Cart.lambda#1"); };
            fill().Wait();
        }

        public int Price => Here.Is("Shop.Cart.get_Price");

        public async Task Total(int price)
        {
            await Task.Yield();
            Here.Is("Shop.Cart.Total");
            Func<int> captures = () => price + Here.Is("Shop.Cart.Total.lambda#1");
            captures();
            await Add<T>();

            async ValueTask Add<U>()
            {
                await Task.Yield();
                Here.Is("Shop.Cart.Total.Add");
            }
        }

        public IEnumerable<int> Items()
        {
            try
            {
                yield return Here.Is("Shop.Cart.Items");
            }
            finally
            {
                Here.Is("Shop.Cart.Items.finally");
            }
        }

        public async IAsyncEnumerable<int> Stream()
        {
            await Task.Yield();
            yield return Here.Is("Shop.Cart.Stream");
        }

        IEnumerator<KeyValuePair<T, int[]>> IEnumerable<KeyValuePair<T, int[]>>.GetEnumerator()
        {
            Here.Is("Shop.Cart.GetEnumerator");
            yield break;
        }

        IEnumerator IEnumerable.GetEnumerator() => null;

        ValueTask IAsyncDisposable.DisposeAsync()
        {
            Here.Is("Shop.Cart.DisposeAsync");
            return default;
        }

        public struct Line
        {
            public static class Deep
            {
                public static void Convert<TFrom, TTo>() => Here.Is("Shop.Cart.Line.Deep.Convert");
            }
        }
    }

    file static class Hidden
    {
        public static void Run()
        {
#line 700 "Page.razor"
            Here.Is("Shop.Hidden.Run");
#line default
            Here.Is("Shop.Hidden.Run");
        }
    }

    static class Here
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        public static int Is(string name, [CallerFilePath] string file = "", [CallerLineNumber] int line = 0)
        {
            var frame = new StackFrame(1);
            Console.WriteLine($"{frame.GetMethod().MetadataToken}\t{frame.GetILOffset()}\t{name}\t{file}\t{line}");
            return 0;
        }
    }
}
