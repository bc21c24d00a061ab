//! The agent's judgement of a process's rights, against the kernel's own.

use std::fs::{self, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use awaitscope_proc::Proc;
use awaitscope_proc::files::{self, Refusal, Rights, Start};
use rustix::fs::{XattrFlags, setxattr};

use crate::workshop::{AS_USER, USER, Workshop};

const OTHER: u32 = USER + 1;
const STRANGER: u32 = USER + 100;

/// Prints 1 or 0 for each line of `list`: whether it can open that file.
const TRY_ALL: &str = r#"echo ready; read _
while read -r path; do if true 2>&- <"$path"; then printf 1; else printf 0; fi; done <list
echo; read _"#;

/// An entry for one user or group (tags 2 and 8), between those that every ACL has.
fn set_acl(path: &Path, (tag, id, bits): (u16, u32, u16), [group, mask, others]: [u16; 3]) {
    let mut entries = vec![(1, 7, !0), (4, group, !0), (16, mask, !0), (32, others, !0)];
    entries.push((tag, bits, id));
    entries.sort_unstable();
    let mut bytes = 2u32.to_le_bytes().to_vec();
    for (tag, bits, id) in entries {
        bytes.extend([tag.to_le_bytes(), bits.to_le_bytes()].concat());
        bytes.extend(id.to_le_bytes());
    }
    setxattr(path, "system.posix_acl_access", &bytes, XattrFlags::empty()).unwrap();
}

/// Each set of rights once on a file, and once on the folder of a file that is open to all.
fn make_files(workshop: &Workshop) -> Vec<String> {
    let mut paths = Vec::new();
    let mut add = |user, group, protect: &dyn Fn(&Path)| {
        let name = paths.len();
        let (file, folder) = (format!("f{name}"), format!("d{name}"));
        fs::create_dir(workshop.path(&folder)).unwrap();
        for file in [&file, &format!("{folder}/in")] {
            fs::write(workshop.path(file), "").unwrap();
            fs::set_permissions(workshop.path(file), Permissions::from_mode(0o644)).unwrap();
        }
        for path in [&file, &folder].map(|it| workshop.path(it)) {
            chown(&path, Some(user), Some(group)).unwrap();
            protect(&path);
        }
        std::os::unix::fs::symlink(workshop.path(&folder), workshop.path(format!("l{name}")))
            .unwrap();
        let ways = [format!("l{name}/in"), format!("{folder}/../list")];
        paths.extend([file, format!("{folder}/in")].into_iter().chain(ways));
    };
    for user in [0, USER, OTHER, STRANGER] {
        for group in [0, USER, OTHER, STRANGER] {
            for mode in [0, 0o500, 0o050, 0o005, 0o055, 0o505, 0o444, 0o111] {
                add(user, group, &|path| {
                    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
                });
            }
        }
    }
    for group in [USER, STRANGER] {
        for entry in [(2, USER, 5), (2, USER, 0), (8, OTHER, 5), (8, OTHER, 0)] {
            for rest in [[0, 5, 0], [5, 5, 5], [0, 5, 5], [5, 2, 5], [5, 0, 5]] {
                add(STRANGER, group, &|path| set_acl(path, entry, rest));
            }
        }
    }
    paths
}

#[test]
fn a_file_is_opened_just_if_the_process_could_open_it() {
    let workshop = Workshop::new("");
    let paths = make_files(&workshop);
    fs::write(workshop.path("list"), paths.join("\n") + "\n").unwrap();
    fs::write(workshop.path("try"), TRY_ALL).unwrap();
    workshop.run("chmod 644 list try");
    let search = "--inh-caps=+dac_read_search --ambient-caps=+dac_read_search";
    for wrapper in [
        AS_USER.into(),
        format!("setpriv --reuid={USER} --regid={STRANGER} --groups={OTHER}"),
        format!("{AS_USER} {search}"),
        "setpriv --bounding-set=-all --inh-caps=-all".into(),
        // It is the root of a container with ten users, once it has run another program.
        format!(r#"{AS_USER} unshare --user sh -c 'echo ready; read _; exec "$@"' sh"#),
    ] {
        let mut process = workshop.start(&format!("exec {wrapper} sh try"));
        if wrapper.contains("unshare") {
            for map in ["uid_map", "gid_map"] {
                let path = format!("/proc/{}/{map}", process.id());
                fs::write(path, format!("0 {USER} 10")).unwrap();
            }
            process.nudge();
            assert_eq!(process.read_line(), "ready");
        }
        let rights = Rights::of(Proc(process.id())).unwrap();
        process.nudge();
        let by_kernel = process.read_line();
        assert_eq!(by_kernel.len(), paths.len());
        for (path, may) in paths.iter().zip(by_kernel.chars()) {
            let opened = files::open(Start::Inside(None), &workshop.path(path), &rights);
            let expected = match may {
                '1' => Ok(true),
                _ => Err(Refusal::Closed(rights.user())),
            };
            assert_eq!(opened.map(|it| it.is_some()), expected, "{wrapper}: {path}");
        }
    }
}

#[test]
fn no_path_leads_out_of_a_root_or_on_for_ever() {
    let workshop = Workshop::new(
        "mkdir -p root/a; echo outside >file; echo inside >root/file; cd root
         ln -s ../../../file a/up; ln -s /file a/absolute; ln -s loop loop",
    );
    let root = fs::File::open(workshop.path("root")).unwrap();
    let winding = "a/../".repeat(200) + "file";
    let read = |path: &str| {
        let start = Start::Inside(Some(root.as_fd()));
        let file = files::open(start, path.as_ref(), &Rights::of_anyone())?;
        Ok(std::io::read_to_string(file.unwrap()).unwrap())
    };
    for path in ["/../file", "a/up", "/a/absolute", "a/../../file"] {
        assert_eq!(read(path), Ok("inside\n".into()), "{path}");
    }
    for path in ["loop", &winding] {
        assert_eq!(read(path), Err(Refusal::Winding));
    }
    // A process can give this the path of a ring.
    let file = files::find(Start::Named, &workshop.path("file"), Rights::own());
    assert!(file.unwrap().share_memory().is_err());
}
