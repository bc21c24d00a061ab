//! Reads the files in `deploy` as a kubelet and an image builder would.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use awaitscope_tests::{agent, output, tool, workspace};
use serde_json::Value;

const AS_JSON: &str =
    "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(open(sys.argv[1])))))";

pub fn path(name: &str) -> PathBuf {
    workspace().join("deploy").join(name)
}

/// With the checker of schemas, and its reader of YAML.
pub fn python() -> Command {
    let mut python = Command::new("/usr/bin/python3");
    python.env("PYTHONPATH", tool("kubernetes-schemas"));
    python
}

/// The template of the pods in a manifest.
pub fn pod_spec(name: &str) -> Value {
    let objects = output(
        python()
            .args(["-c", AS_JSON])
            .arg(path("kubernetes").join(name)),
    );
    let objects: Vec<Value> = serde_json::from_str(&objects).unwrap();
    objects.last().unwrap()["spec"]["template"]["spec"].clone()
}

/// The items of a list that may be left out.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn words(list: &Value) -> Vec<String> {
    items(list).iter().map(|it| text(it).into()).collect()
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|it| it["name"] == name).unwrap()
}

/// A container's variables. `field` is the downward API.
pub fn variables(container: &Value, field: impl Fn(&str) -> String) -> Vec<(String, String)> {
    let mut all: Vec<(String, String)> = Vec::new();
    for variable in items(&container["env"]) {
        let value = match variable["value"].as_str() {
            Some(value) => all.iter().fold(value.to_owned(), |value, (name, earlier)| {
                value.replace(&format!("$({name})"), earlier)
            }),
            None => field(text(&variable["valueFrom"]["fieldRef"]["fieldPath"])),
        };
        all.push((text(&variable["name"]).into(), value));
    }
    all
}

#[derive(Default)]
pub struct Image {
    /// Files or folders of this machine, and where the image has them.
    pub files: Vec<(PathBuf, PathBuf)>,
    pub entry_point: Vec<String>,
    pub variables: Vec<(String, String)>,
}

impl Image {
    /// What the Dockerfile's last stage holds.
    pub fn of_agent() -> Self {
        let dockerfile = fs::read_to_string(path("Dockerfile")).unwrap();
        let (_, stage) = dockerfile.rsplit_once("\nFROM scratch\n").unwrap();
        let mut image = Self::default();
        for line in stage.lines() {
            match line.split_once(' ').unwrap() {
                ("COPY", rest) => match rest.split(' ').collect::<Vec<_>>()[1..] {
                    ["/package/usr/bin/awaitscope", to] => image.add_program(agent(), to),
                    ["/package/usr/share/doc/awaitscope", _] => {}
                    [from, to] => image.files.push((from.into(), to.into())),
                    _ => panic!("{line}"),
                },
                ("ENV", rest) => {
                    let (name, value) = rest.split_once('=').unwrap();
                    image.variables.push((name.into(), value.into()));
                }
                ("ENTRYPOINT", list) => image.entry_point = serde_json::from_str(list).unwrap(),
                ("#" | "CMD" | "EXPOSE", _) => {}
                _ => panic!("this test does not know {line}"),
            }
        }
        image
    }

    /// With the libraries that it links. The agent of a release has none.
    pub fn add_program(&mut self, program: &Path, to: &str) {
        self.files.push((program.into(), to.into()));
        let listed = Command::new("ldd").arg(program).output().unwrap().stdout;
        let listed = String::from_utf8(listed).unwrap();
        let libraries = listed.split_whitespace().filter(|it| it.starts_with('/'));
        self.files
            .extend(libraries.map(|it| (it.into(), it.into())));
    }
}
