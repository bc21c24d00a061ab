//! The benchmark and the soak. `docs/performance.md` gives their methods and current figures.

mod bpf_time;
mod daemon;
mod dotnet;
mod dotnet_heap;
mod dotnet_waits;
mod hour;
mod kernel;
mod many;
mod namespace;
mod native;
mod page;
mod polls;
mod records;
mod report;
mod runs;
mod soak;
mod switches;
mod symbols;
mod tables;
mod tasks;
mod usage;

fn main() {
    let part = std::env::args().nth(1);
    let wanted = |name| part.as_deref().is_none_or(|part| part == name);
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let cpus = read("/proc/cpuinfo");
    let models: Vec<_> = cpus
        .lines()
        .filter_map(|line| line.strip_prefix("model name\t: "))
        .collect();
    let kernel = read("/proc/sys/kernel/osrelease");
    println!(
        "{} x {}, Linux {kernel}",
        models.len(),
        models.first().unwrap_or(&"?")
    );
    if part.as_deref() == Some("soak") {
        let minutes = std::env::args().nth(2).and_then(|it| it.parse().ok());
        return soak::run(minutes.expect("the minutes follow"));
    }
    if wanted("native") {
        native::measure();
    }
    if wanted("symbols") {
        symbols::measure();
    }
    if wanted("hour") {
        hour::measure();
    }
    if wanted("daemon") {
        daemon::measure();
    }
    if wanted("kernel") {
        kernel::measure();
    }
    if wanted("dotnet-heap") {
        dotnet_heap::measure();
    }
    if wanted("many") {
        many::measure();
    }
    if wanted("polls") {
        polls::measure();
    }
    if wanted("records") {
        records::measure();
    }
    if wanted("tasks") {
        tasks::measure();
    }
    if wanted("report") {
        report::measure();
    }
    if wanted("switches") {
        switches::measure();
    }
    if wanted("page") {
        page::measure();
    }
    if wanted("dotnet") {
        dotnet::measure();
    }
    if wanted("dotnet-waits") {
        dotnet_waits::measure();
    }
    // Last, because children inherit the peak memory of this process.
    if wanted("tables") {
        tables::measure();
    }
}
