using System;
using System.Collections;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Text;

// Runs a wide mix of the framework's precompiled code until it is killed.
static class Busy
{
    public static void Run()
    {
        for (long count = 0; ; count++)
        {
            // The same work over and over, so that nothing is left to load when it says "ready".
            long round = count % 2 + 10;
            var text = new StringBuilder().AppendFormat("{0:O} {1:N3} {2} {3}", DateTime.UnixEpoch.AddHours(round), round / 7.0, Guid.Parse("0f8fad5b-d9cb-469f-a165-70867728950e"), round * 1.5m);
            var words = text.ToString().Split(' ', '-').Select(word => word.ToUpperInvariant()).Order().ToList();
            var table = Hashtable.Synchronized([]);
            words.ForEach(word => table[word] = double.TryParse(word, CultureInfo.InvariantCulture, out _));
            using var stream = new MemoryStream();
            using var writer = new StreamWriter(stream);
            writer.Write(Convert.ToBase64String(Encoding.UTF8.GetBytes(string.Join("é", words))));
            _ = new Uri($"http://localhost/{words[0]}/../a b?{round}").AbsoluteUri;
            _ = DateTime.Parse("2001-02-03 04:05", CultureInfo.InvariantCulture) + TimeSpan.Parse("1:02");
            _ = Enum.Parse<DayOfWeek>("Friday").ToString() + Path.GetFullPath("/a/../b");
            if (count is 4 or 8)
                Console.WriteLine(count == 4 ? "warm" : "ready");
        }
    }
}
