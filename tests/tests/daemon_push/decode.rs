//! Requests as the published definitions read them: opentelemetry-proto, and Grafana's crate `pyroscope`.

use std::collections::BTreeMap;
use std::process::Command;

use awaitscope_tests::{output, tool};
use serde_json::Value;

use crate::receiver::Request;

/// Prints each request as a line of JSON, and fails at a field that the definitions lack.
/// Grafana's are Rust for prost, whose attributes are turned back into descriptors.
const READER: &str = r#"
import glob, gzip, json, re, sys
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import ExportProfilesServiceRequest

Field = descriptor_pb2.FieldDescriptorProto
file = descriptor_pb2.FileDescriptorProto(name="pyroscope.proto", syntax="proto3")
source = "".join(open(path).read() for path in glob.glob(sys.argv[1] + "/*.rs"))
for name, body in re.findall(r"^pub struct (\w+) \{\n(.*?)^\}", source, re.M | re.S):
    fields = file.message_type.add(name=name).field
    for kind, rest, tag, field, rust in re.findall(r'prost\((\w+)(.*)tag = "(\d+)"\)\]\s+pub (?:r#)?(\w+): .*?(\w+)>?,', body):
        label = Field.LABEL_REPEATED if "repeated" in rest else Field.LABEL_OPTIONAL
        fields.add(name=field, number=int(tag), label=label, type="TYPE_" + kind.upper(), type_name=rust if kind == "message" else None)
pool = descriptor_pool.DescriptorPool()
pool.Add(file)
PushRequest, Profile = (message_factory.GetMessageClass(pool.FindMessageTypeByName(it)) for it in ["PushRequest", "Profile"])

def read(kind, data):
    message = kind.FromString(data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    assert message.ByteSize() == size, "unknown fields"
    return json_format.MessageToDict(message, True, True)

for path in sys.argv[2:]:
    data = open(path, "rb").read()
    if path.endswith(".gz"):
        print(json.dumps(read(ExportProfilesServiceRequest, gzip.decompress(data))))
        continue
    request = read(PushRequest, data)
    for series, raw in zip(request["series"], PushRequest.FromString(data).series):
        [sample] = raw.samples
        series["profile"] = read(Profile, gzip.decompress(sample.raw_profile))
    print(json.dumps(request))
"#;

/// Weights by stack, whose names are joined by `;` from the root.
pub type Stacks = BTreeMap<String, u64>;

/// One series or resource, in one window.
#[derive(Debug)]
pub struct Profile {
    pub labels: BTreeMap<String, String>,
    /// Such as `samples/count`. The stacks have weights of this.
    pub kind: String,
    pub time: u64,
    /// Only Pyroscope's have one.
    pub id: String,
    pub stacks: Stacks,
}

impl Profile {
    pub fn total(&self) -> u64 {
        self.stacks.values().sum()
    }
}

/// In the order in which they came.
pub fn profiles(requests: &[Request]) -> Vec<Profile> {
    let folder = tempfile::tempdir().unwrap();
    let files = requests.iter().enumerate().map(|(number, request)| {
        let header = |name| request.headers.get(name).map(String::as_str);
        let types = (header("content-type").unwrap(), header("content-encoding"));
        let ending = match (&*request.path, types) {
            ("/push.v1.PusherService/Push", ("application/proto", None)) => "pb",
            ("/v1development/profiles", ("application/x-protobuf", Some("gzip"))) => "gz",
            other => panic!("no store takes {other:?}"),
        };
        let file = folder.path().join(format!("{number}.{ending}"));
        std::fs::write(&file, &request.body).unwrap();
        file
    });
    let mut python = Command::new(tool("otlp-reader/bin/python"));
    python
        .args(["-c", READER])
        .arg(tool("pyroscope-definitions"));
    let read = output(python.args(files));
    let each = read.lines().flat_map(|line| {
        let request: Value = serde_json::from_str(line).unwrap();
        match request.get("series") {
            Some(series) => list(series).iter().map(of_series).collect(),
            None => of_export(&request),
        }
    });
    each.collect()
}

fn of_series(series: &Value) -> Profile {
    let pprof = &series["profile"];
    let string = |index: &Value| text(&pprof["string_table"][number(index) as usize]);
    let by_id = |table: &str| {
        BTreeMap::from_iter(list(&pprof[table]).iter().map(|it| (number(&it["id"]), it)))
    };
    let (locations, functions) = (by_id("location"), by_id("function"));
    let name = |location: &Value| {
        let line = &locations[&number(location)]["line"][0];
        string(&functions[&number(&line["function_id"])]["name"])
    };
    let mut stacks = Stacks::new();
    for sample in list(&pprof["sample"]) {
        assert!(list(&sample["label"]).is_empty(), "each would be a series");
        assert_eq!(
            list(&sample["value"]).len(),
            list(&pprof["sample_type"]).len()
        );
        let names = list(&sample["location_id"]).iter().map(name);
        *stacks.entry(folded(names)).or_default() += number(&sample["value"][0]);
    }
    let pairs = list(&series["labels"]).iter();
    let labels = BTreeMap::from_iter(pairs.map(|it| (text(&it["name"]), text(&it["value"]))));
    assert_eq!(labels.len(), list(&series["labels"]).len());
    let kind = &pprof["sample_type"][0];
    Profile {
        labels,
        kind: format!("{}/{}", string(&kind["type"]), string(&kind["unit"])),
        time: number(&pprof["time_nanos"]),
        id: text(&series["samples"][0]["id"]),
        stacks,
    }
}

fn of_export(request: &Value) -> Vec<Profile> {
    let entry = |table: &str, index: &Value| &request["dictionary"][table][number(index) as usize];
    let string = |index: &Value| text(entry("string_table", index));
    let name = |location: &Value| {
        let line = &entry("location_table", location)["lines"][0];
        string(&entry("function_table", &line["function_index"])["name_strindex"])
    };
    let mut profiles = Vec::new();
    for resource in list(&request["resource_profiles"]) {
        let attributes = list(&resource["resource"]["attributes"]).iter().map(|it| {
            let value = it["value"].as_object().unwrap().values().next().unwrap();
            (text(&it["key"]), text(value))
        });
        let labels = BTreeMap::from_iter(attributes);
        for profile in list(&resource["scope_profiles"][0]["profiles"]) {
            let mut stacks = Stacks::new();
            for sample in list(&profile["samples"]) {
                let stack = entry("stack_table", &sample["stack_index"]);
                let names = list(&stack["location_indices"]).iter().map(name);
                let weight = list(&sample["values"]).iter().map(number).sum::<u64>();
                *stacks.entry(folded(names)).or_default() += weight;
            }
            let kind = ["type_strindex", "unit_strindex"].map(|it| &profile["sample_type"][it]);
            profiles.push(Profile {
                labels: labels.clone(),
                kind: kind.map(string).join("/"),
                time: number(&profile["time_unix_nano"]),
                id: String::new(),
                stacks,
            });
        }
    }
    profiles
}

fn folded(leaf_first: impl DoubleEndedIterator<Item = String>) -> String {
    Vec::from_iter(leaf_first.rev().map(|name| name.replace(';', ","))).join(";")
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

/// Protobuf's JSON has those of 64 bits as text.
fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| text(value).parse().unwrap())
}
