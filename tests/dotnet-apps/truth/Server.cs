// ASP.NET Core. A request's calls are handed on in its features.

using Microsoft.AspNetCore.Mvc;
using Microsoft.AspNetCore.Mvc.Filters;

sealed class Server : IDisposable
{
    readonly WebApplication app;
    readonly HttpClient client = new(new SocketsHttpHandler { UseProxy = false });

    public Scene[] Scenes { get; }

    public Server()
    {
        var (minimal, mvc, middleware) = (new MinimalApi(this), new Mvc(this), new Middleware(this));
        Scenes = [minimal, mvc, middleware];

        var builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        builder.WebHost.UseUrls("http://127.0.0.1:0");
        builder.Services.AddKeyedSingleton<Scene>(nameof(Mvc), mvc).AddControllers(options => options.Filters.Add(mvc));
        app = builder.Build();
        app.Map("/middleware", branch => branch.Use(middleware.Outer).Use(middleware.Inner).Run(middleware.Last));
        app.MapGet("/minimal/{id}", minimal.Endpoint).AddEndpointFilter(minimal.Filter);
        app.MapControllers();
        app.Map("/slow", () => Scene.Pause());
        app.Start();
    }

    public string Url(string path) => app.Urls.Single() + path;

    public Task Get(string path) => client.GetStringAsync(Url(path));

    public void Dispose() => ((IDisposable)app).Dispose();
}

sealed class MinimalApi(Server server) : Scene("ASP.NET Core: minimal API")
{
    public override Task Play() => server.Get("/minimal/7");

    public async ValueTask<object?> Filter(EndpointFilterInvocationContext context, EndpointFilterDelegate next)
    {
        using var call = Enter(null);
        context.HttpContext.Features.Set(call);
        object? result = await next(context);
        call.Compute();
        return result;
    }

    public async Task<IResult> Endpoint(int id, HttpContext context)
    {
        using var call = Enter(context.Features.Get<Call>());
        call.Compute();
        await Query(call);
        return Results.Ok(new { id });
    }

    async Task Query(Call caller)
    {
        using var call = Enter(caller);
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}

sealed class Mvc(Server server) : Scene("ASP.NET Core: MVC"), IAsyncActionFilter
{
    public override Task Play() => server.Get("/orders/7");

    public async Task OnActionExecutionAsync(ActionExecutingContext context, ActionExecutionDelegate next)
    {
        using var call = Enter(null);
        context.HttpContext.Features.Set(call);
        await next();
        call.Compute();
    }
}

[ApiController]
public sealed class OrdersController : ControllerBase
{
    Scene Scene => HttpContext.RequestServices.GetRequiredKeyedService<Scene>(nameof(Mvc));

    [HttpGet("/orders/{id}")]
    public async Task<IActionResult> Get(int id)
    {
        using var call = Scene.EnterAs(this, HttpContext.Features.Get<Call>());
        call.Compute();
        await Query(call);
        return Ok(new { id });
    }

    async Task Query(Call caller)
    {
        using var call = Scene.EnterAs(this, caller);
        using (call.Waits())
            await Scene.Pause();
        call.Compute();
    }
}

sealed class Middleware(Server server) : Scene("ASP.NET Core: middleware")
{
    public override Task Play() => server.Get("/middleware");

    public async Task Outer(HttpContext context, RequestDelegate next)
    {
        using var call = Enter(null);
        context.Features.Set(call);
        call.Compute();
        await next(context);
    }

    public async Task Inner(HttpContext context, Func<Task> next)
    {
        using var call = Enter(context.Features.Get<Call>());
        context.Features.Set(call);
        await next();
        call.Compute();
    }

    public async Task Last(HttpContext context)
    {
        using var call = Enter(context.Features.Get<Call>());
        using (call.Waits())
            await Pause();
        call.Compute();
    }
}
