// Sockets, files and HTTP, all within this process.

using System.Net;
using System.Net.Sockets;

sealed class Sockets : Scene
{
    readonly Socket near = new(AddressFamily.InterNetwork, SocketType.Stream, ProtocolType.Tcp) { NoDelay = true };
    readonly Socket far;

    public Sockets() : base("sockets")
    {
        using var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        near.Connect(listener.LocalEndpoint);
        far = listener.AcceptSocket();
        far.NoDelay = true;
    }

    public override async Task Play()
    {
        using var call = Enter(null);
        await Task.WhenAll(Echo(call), Ask(call));
    }

    async Task Ask(Call caller)
    {
        using var call = Enter(caller);
        await Pause();
        await near.SendAsync(new byte[1]);
        await ReadStream(call);
    }

    async Task Echo(Call caller)
    {
        using var call = Enter(caller);
        await Receive(call);
        await Pause();
        await far.SendAsync(new byte[1]);
        call.Compute();
    }

    async Task Receive(Call caller)
    {
        using var call = Enter(caller);
        ValueTask<int> received = far.ReceiveAsync(new byte[1].AsMemory());
        using (call.Waits())
            await received;
        call.Compute();
    }

    async Task ReadStream(Call caller)
    {
        using var call = Enter(caller);
        using var stream = new NetworkStream(near);
        ValueTask read = stream.ReadExactlyAsync(new byte[1]);
        using (call.Waits())
            await read;
        call.Compute();
    }
}

sealed class Files() : Scene("files")
{
    readonly byte[] bytes = new byte[4 << 20];
    readonly FileStream file = File.Create(Path.GetTempFileName(), 4096, FileOptions.Asynchronous | FileOptions.DeleteOnClose);

    public override async Task Play()
    {
        using var call = Enter(null);
        await Write(call);
        await Read(call);
    }

    async Task Write(Call caller)
    {
        using var call = Enter(caller);
        ValueTask written = RandomAccess.WriteAsync(file.SafeFileHandle, bytes, 0);
        using (call.Waits())
            await written;
        call.Compute();
    }

    async Task Read(Call caller)
    {
        using var call = Enter(caller);
        file.Position = 0;
        ValueTask read = file.ReadExactlyAsync(bytes);
        using (call.Waits())
            await read;
        call.Compute();
    }
}

/// <summary>The library's own async methods stand between those of the scene.</summary>
sealed class Http(Server server) : Scene("HttpClient")
{
    readonly HttpMessageHandler connections = new SocketsHttpHandler { UseProxy = false };

    public override async Task Play()
    {
        using var call = Enter(null);
        await Get(call);
        using var client = new HttpClient(new Handler(this, call) { InnerHandler = connections }, disposeHandler: false);
        using var response = await client.PostAsync(server.Url("/slow"), null);
        response.EnsureSuccessStatusCode();
    }

    async Task Get(Call caller)
    {
        using var call = Enter(caller);
        Task got = server.Get("/slow");
        using (call.Waits())
            await got;
        call.Compute();
    }
}

sealed class Handler(Scene scene, Call caller) : DelegatingHandler
{
    protected override async Task<HttpResponseMessage> SendAsync(HttpRequestMessage request, CancellationToken token)
    {
        using var call = scene.EnterAs(this, caller);
        request.Content = new Upload(scene, call);
        HttpResponseMessage response = await base.SendAsync(request, token);
        call.Compute();
        return response;
    }
}

sealed class Upload(Scene scene, Call caller) : HttpContent
{
    protected override async Task SerializeToStreamAsync(Stream stream, TransportContext? context)
    {
        using var call = scene.EnterAs(this, caller);
        using (call.Waits())
            await Scene.Pause();
        call.Compute();
        await stream.WriteAsync(new byte[1]);
    }

    protected override bool TryComputeLength(out long length)
    {
        length = 1;
        return true;
    }
}
