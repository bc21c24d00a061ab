//! What the path of a cgroup says of its processes. Runtimes and kubelets name cgroups in two ways:
//! as folders of their own (`/kubepods/burstable/podUID/ID`), or as units of systemd's
//! (`/kubepods.slice/…/kubepods-burstable-podUID.slice/cri-containerd-ID.scope`).

/// In hexadecimal digits.
const ID_LENGTH: usize = 64;
/// The monitors of a container have its id in their names, and are not inside it.
const MONITORS: [&str; 2] = ["libpod-conmon-", "crio-conmon-"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cgroup {
    pub path: String,
}

impl Cgroup {
    /// From the text of `/proc/PID/cgroup`. Where version 1 is mounted, the unified path may be unused.
    pub fn parse(text: &str) -> Self {
        let path_of = |wanted: &str| {
            text.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                (controllers.split(',').any(|it| it == wanted) && path != "/").then_some(path)
            })
        };
        let path = ["", "name=systemd", "cpu"].into_iter().find_map(path_of);
        Self {
            path: path.unwrap_or("/").trim_end_matches(" (deleted)").into(),
        }
    }

    /// `other` has no slash at its end.
    pub fn is_within(&self, other: &str) -> bool {
        let rest = self.path.strip_prefix(other);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The outermost, which a process cannot change by making cgroups inside its own. Only a user's
    /// own systemd is looked into.
    pub fn unit(&self) -> Option<&str> {
        let mut units =
            (self.parts()).filter(|it| it.ends_with(".service") || it.ends_with(".scope"));
        let outermost = units.next()?;
        let inner = outermost.starts_with("user@").then(|| units.next());
        // One that only stands for a container would be a second label for each of them.
        Some(inner.flatten().unwrap_or(outermost)).filter(|unit| container_id(unit).is_none())
    }

    /// The id of the outermost, or its name where the runtime has no ids.
    pub fn container(&self) -> Option<String> {
        let mut before = "";
        self.parts().find_map(|part| {
            let machine = || part.strip_prefix("machine-")?.strip_suffix(".scope");
            let name = (container_id(part).or_else(|| part.strip_prefix("lxc.payload.")))
                .or_else(machine)
                .or((std::mem::replace(&mut before, part) == "lxc").then_some(part));
            Some(name?.replace("\\x2d", "-"))
        })
    }

    pub fn pod_uid(&self) -> Option<String> {
        self.parts().find_map(|part| {
            // A container of cri-containerd's may follow its slice after a colon.
            let slice = part.split_once(".slice").map_or(part, |it| it.0);
            let uid = slice.rsplit_once("pod")?.1.replace('_', "-");
            let digits = uid.bytes().filter(u8::is_ascii_hexdigit).count();
            (digits == 32 && matches!(uid.len(), 32 | 36)).then_some(uid)
        })
    }

    fn parts(&self) -> impl Iterator<Item = &str> {
        self.path.split('/')
    }
}

fn container_id(part: &str) -> Option<&str> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    (is_id(id) && !MONITORS.iter().any(|it| part.starts_with(it))).then_some(id)
}

pub fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|it| it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::Cgroup;

    #[test]
    fn each_runtimes_paths_give_the_unit_the_container_and_the_pod() {
        let (id, uid) = ("ab12".repeat(16), "0f9c1b2a-1111-2222-3333-444455556666");
        for (text, wanted) in [
            ("0::/", "- - -"),
            ("0::/system.slice/shop.service", "shop.service - -"),
            (
                "0::/system.slice/shop.service/made/up.service",
                "shop.service - -",
            ),
            (
                "0::/user.slice/user-1.slice/user@1.service/app.slice/x.service",
                "x.service - -",
            ),
            ("0::/system.slice/docker-ID.scope", "- ID -"),
            (
                "0::/system.slice/docker-ID.scope/system.slice/inner.service",
                "- ID -",
            ),
            (
                "4:cpu,cpuacct:/docker/ID\n1:name=systemd:/docker/ID\n0::/",
                "- ID -",
            ),
            ("0::/machine.slice/libpod-ID.scope/container", "- ID -"),
            (
                "0::/machine.slice/libpod-conmon-ID.scope",
                "libpod-conmon-ID.scope - -",
            ),
            ("0::/kubepods/burstable/podUUU/ID", "- ID UUU"),
            (
                "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podVVV.slice/cri-containerd-ID.scope",
                "- ID UUU",
            ),
            (
                "0::/system.slice/containerd.service/kubepods-podVVV.slice:cri-containerd:ID",
                "containerd.service ID UUU",
            ),
            ("0::/../crio-ID.scope", "- ID -"),
            ("0::/lxc.payload.web/system.slice", "- web -"),
            (
                "0::/machine.slice/machine-my\\x2dbox.scope",
                "machine-my\\x2dbox.scope my-box -",
            ),
        ] {
            let filled = |text: &str| {
                (text.replace("ID", &id).replace("UUU", uid)).replace("VVV", &uid.replace('-', "_"))
            };
            let cgroup = Cgroup::parse(&filled(text));
            let found = [
                cgroup.unit().map(Into::into),
                cgroup.container(),
                cgroup.pod_uid(),
            ];
            assert_eq!(
                found.map(|it| it.unwrap_or("-".into())).join(" "),
                filled(wanted),
                "{text}"
            );
        }
    }
}
