//! The names that the kernel gives one by one, against its own list.

use awaitscope_ebpf::KernelNames;
use awaitscope_symbolizer::KernelSymbols;

#[test]
fn the_kernel_names_an_address_as_its_list_does() {
    let text = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let (listed, mut asked) = (KernelSymbols::parse(&text), KernelNames::load().unwrap());
    // Modules and programs come and go, and the code that starts the kernel has been freed.
    let lasting = text.lines().take_while(|line| !line.ends_with(" _etext"));
    let functions = lasting.filter(|line| line.contains(" T ") && !line.contains(" __pfx_"));
    let mut compared = 0;
    for line in functions.step_by(20) {
        let address = u64::from_str_radix(&line[..16], 16).unwrap();
        let name = asked.name(address);
        assert!(name.is_some(), "{line}");
        assert_eq!(name.as_deref(), listed.name(address), "{line}");
        compared += 1;
    }
    assert!(compared > 200, "{compared}");
    assert_eq!(asked.name(4096), None);
}
