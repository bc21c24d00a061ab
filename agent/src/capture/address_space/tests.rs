use awaitscope_ebpf::FileId;

use super::*;

fn file(inode: u64, addresses: Range<u64>, offset: u64) -> Source {
    let file = FileId {
        device: (0, 0),
        inode,
    };
    let mapped = MappedFile {
        addresses,
        offset,
        file,
        path: "".into(),
    };
    Source::new(mapped, 0)
}

fn at(space: &AddressSpace, address: u64) -> Option<(u64, u64, u32)> {
    let Mapping {
        source, known_from, ..
    } = space.find(address)?;
    Some((
        source.mapped.file.inode,
        source.file_offset(address),
        *known_from,
    ))
}

#[test]
fn a_new_mapping_replaces_only_what_it_covers() {
    let mut space = AddressSpace::default();
    space.map(file(7, 100..400, 1000), 1);
    space.map(file(8, 200..300, 0), 2);
    assert_eq!(
        [99, 199, 200, 300, 400].map(|address| at(&space, address)),
        [
            None,
            Some((7, 1099, 1)),
            Some((8, 0, 2)),
            Some((7, 1200, 1)),
            None
        ]
    );
}

#[test]
fn the_same_code_mapped_again_makes_no_walk_stale() {
    let mut space = AddressSpace::default();
    space.map(file(7, 100..400, 1000), 1);
    space.map(file(7, 200..300, 1100), 2);
    assert_eq!(at(&space, 250), Some((7, 1150, 1)));
}

#[test]
fn generated_code_that_grows_makes_no_walk_stale() {
    let mut space = AddressSpace::default();
    space.map(file(0, 100..200, 0), 1);
    space.map(file(0, 200..300, 0), 2);
    space.map(file(0, 100..400, 0), 2);
    assert!(space.find(150).unwrap().known_from <= 1);
}

#[test]
fn generated_neighbours_are_published_as_one() {
    let mut space = AddressSpace::default();
    for addresses in [100..200, 200..300, 400..500] {
        space.map(file(0, addresses, 0), 1);
    }
    let published: Vec<_> = space
        .code(false)
        .into_iter()
        .map(|code| code.addresses)
        .collect();
    assert_eq!(published, [100..300, 400..500]);
}

#[test]
fn a_replaced_library_leaves_its_place_unsettled_for_a_while() {
    let mut space = AddressSpace::default();
    space.map(file(7, 100..400, 0), 1);
    space.map(file(9, 500..600, 0), 1);
    space.map(file(8, 200..400, 0), 2);
    let unsettled = |space: &AddressSpace| [150, 250, 550].map(|it| space.is_unsettled(it));
    assert!(!space.settle(NANOSECONDS_TO_SETTLE));
    assert_eq!(unsettled(&space), [true, true, false]);
    assert!(space.settle(NANOSECONDS_TO_SETTLE + 1));
    assert_eq!(unsettled(&space), [false; 3]);
}
