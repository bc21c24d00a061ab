// Two endpoints that share all their helpers. Only the leaf tells whose request it is.

using System.Runtime.CompilerServices;

static class Program
{
    static void Main(string[] given)
    {
        var arguments = given.ToList();
        Common.CompactIfAsked(arguments);
        Common.Rounds = Common.TakeOption(arguments, "--work") ?? Common.Rounds;

        var builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        builder.WebHost.UseUrls("http://127.0.0.1:0");
        using var app = builder.Build();
        app.MapGet("/checkout", Shop.Checkout);
        app.MapGet("/search", Shop.Search);
        app.Start();
        Console.WriteLine(new Uri(app.Urls.Single()).Port);
        Console.In.ReadToEnd();
    }
}

static class Shop
{
    public static async Task Checkout(HttpContext context)
    {
        int total = await Cart.Total(checkout: true);
        await Reply(context, total);
    }

    public static async Task Search(HttpContext context)
    {
        int total = await Cart.Total(checkout: false);
        await Reply(context, total);
    }

    static Task Reply(HttpContext context, int total)
    {
        string text = $"{total}\n";
        context.Response.ContentLength = text.Length;
        return context.Response.WriteAsync(text);
    }
}

static class Cart
{
    public static async Task<int> Total(bool checkout)
    {
        int total = 0;
        for (int item = 0; item < 2; item++)
            total += await Price(checkout);
        return total;
    }

    static async ValueTask<int> Price(bool checkout)
    {
        // Stands for a database.
        await Task.Yield();
        if (checkout)
            Leaves.Checkout();
        else
            Leaves.Search();
        return 1;
    }
}

static class Leaves
{
    [MethodImpl(Common.Leaf)] public static void Checkout() => Common.Burn();
    [MethodImpl(Common.Leaf)] public static void Search() => Common.Burn();
}
