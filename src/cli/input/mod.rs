//! `-f`: the SyncPolicies, SyncPolicySets and SyncFanOuts in whatever kubectl would take.

mod constraints;
mod document;
mod fan_out;
mod lines;
#[cfg(test)]
mod tests;
mod typed;

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

pub use self::fan_out::FanOutManifest;
use self::{
    constraints::{POLICY_SCHEMA, SET_SCHEMA},
    document::{InputFile, InputObject},
};
use super::Failure;
use crate::{
    api::{SyncPolicy, SyncPolicySet},
    cluster::kubeconfig,
};

/// The most that one file, or standard input, may hold.
const MAX_BYTES: u64 = 8 << 20;

const MAX_POLICIES: usize = 5000;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A file or folder with SyncPolicies in YAML or JSON, or - for standard input; may be repeated
    #[arg(short = 'f', long, value_name = "FILE", value_delimiter = ',', required = true)]
    filename: Vec<PathBuf>,
    /// Read the folders within a folder too
    #[arg(short = 'R', long)]
    recursive: bool,
}

/// A policy or a set, and where it was written.
#[derive(Clone)]
pub struct PolicyManifest {
    /// For a set: one of its policies, or at first its bare template under the set's name.
    pub policy: SyncPolicy,
    pub set: Option<Rc<SyncPolicySet>>,
    document: Rc<InputObject>,
}

impl PolicyManifest {
    /// The fields of `live`'s spec that this lacks, and that are not at their defaults.
    pub fn lacks(&self, live: &SyncPolicy) -> Vec<String> {
        if self.set.is_some() {
            return Vec::new();
        }
        lacking("spec", &json!(live.spec), &json!(self.policy.spec), &self.as_written()["spec"])
    }

    /// The object without the defaults that reading it fills in.
    pub fn as_written(&self) -> Value {
        self.document.value.clone()
    }

    /// The same manifest, for one of its set's policies.
    pub fn for_member(&self, policy: SyncPolicy) -> Self {
        Self { policy, ..self.clone() }
    }

    /// `message`, after the file and line of a field of the policy, such as `spec.kinds[0]`.
    pub fn at(&self, field: &str, message: impl std::fmt::Display) -> String {
        let in_template = field.strip_prefix("spec.").map(|rest| format!("spec.template.{rest}"));
        let field = if self.set.is_some() { in_template.as_deref().unwrap_or(field) } else { field };
        format!("{}: {message}", self.document.place(field))
    }

    /// `message`, after the file and line of the field that it names.
    pub fn locate(&self, message: impl ToString) -> String {
        let message = message.to_string();
        self.at(field_named_in(&message), &message)
    }
}

/// The path of the first field that a message names. It is empty if there is none.
fn field_named_in(message: &str) -> &str {
    let start = ["spec.", "metadata.", "spec:"].into_iter().find_map(|root| message.find(root));
    start.and_then(|start| message[start..].split([':', ' ', '"']).next()).unwrap_or_default()
}

impl Args {
    pub fn is_given(&self) -> bool {
        !self.filename.is_empty()
    }

    /// The policies and sets, of which there must be one.
    pub fn read(&self) -> Result<Vec<PolicyManifest>, Failure> {
        let manifests = self.read_files(drop)?;
        if manifests.is_empty() { Err(self.no_policy()) } else { Ok(manifests) }
    }

    /// The same, with the fan-outs. Either will do.
    pub fn read_with_fan_outs(&self) -> Result<(Vec<PolicyManifest>, Vec<FanOutManifest>), Failure> {
        let mut files = Vec::new();
        let manifests = self.read_files(|file| files.push(file))?;
        let fan_outs = fan_out::read(&files)?;
        if manifests.is_empty() && fan_outs.is_empty() {
            Err(self.no_policy())
        } else {
            Ok((manifests, fan_outs))
        }
    }

    fn no_policy(&self) -> Failure {
        let names: Vec<_> = self.filename.iter().map(|path| path.display().to_string()).collect();
        format!("there is no SyncPolicy in {}", names.join(", ")).into()
    }

    /// `keep` is given each file once it has been read.
    fn read_files(&self, mut keep: impl FnMut(InputFile)) -> Result<Vec<PolicyManifest>, Failure> {
        let mut files = Vec::new();
        for path in &self.filename {
            self.gather(path, &mut files).map_err(|error| unreadable(path, &error))?;
        }
        let mut manifests = Vec::new();
        for path in files {
            let name =
                if path == Path::new("-") { "standard input".into() } else { path.display().to_string() };
            let bytes = bytes(&path).map_err(|error| unreadable(&path, &error))?;
            manifests.extend(parse(&name, &bytes)?);
            keep(decode(&name, &bytes)?);
        }
        let mut by_name = HashMap::new();
        for manifest in &manifests {
            let name = manifest.policy.name_any();
            if let Some(twin) = by_name.insert((name.clone(), manifest.set.is_some()), manifest) {
                let first = twin.document.place("");
                return Err(manifest
                    .at("", format!("SyncPolicy {name} is also at {first}; keep one"))
                    .into());
            }
        }
        Ok(manifests)
    }

    /// For a command that cannot ask the home cluster which policies a set has.
    pub fn read_policies(&self) -> Result<Vec<SyncPolicy>, Failure> {
        let policy = |manifest: PolicyManifest| match manifest.set {
            Some(_) => Err(manifest
                .at("kind", "this command takes a SyncPolicy, not a set; name one of its policies")
                .into()),
            None => Ok(manifest.policy),
        };
        self.read()?.into_iter().map(policy).collect()
    }

    fn gather(&self, path: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
        if path == Path::new("-") || !fs::metadata(path)?.is_dir() {
            files.push(path.into());
            return Ok(());
        }
        let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let is_manifest =
                path.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json");
            // A link to a folder is not followed, so there can be no loop.
            if entry.file_type()?.is_dir() && self.recursive {
                self.gather(&path, files)?;
            } else if is_manifest && path.is_file() {
                files.push(path);
            }
        }
        Ok(())
    }
}

/// `read` is what was `written`, with its defaults. Lists are not entered, since an apply replaces them.
fn lacking(path: &str, live: &Value, read: &Value, written: &Value) -> Vec<String> {
    let (Some(fields), Some(written)) = (live.as_object(), written.as_object()) else { return Vec::new() };
    let mut lacked = Vec::new();
    for (key, value) in fields.iter().filter(|(key, value)| **value != read[key] && **value != json!({})) {
        let path = format!("{path}.{key}");
        match written.get(key) {
            Some(written) => lacked.extend(lacking(&path, value, &read[key], written)),
            None => lacked.push(path),
        }
    }
    lacked
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    match path.to_string_lossy() {
        url if url.contains("://") => format!("{url} is not a file; download it, or pipe it to -f -"),
        path => format!("cannot read {path}: {error}"),
    }
}

/// One byte more than is allowed, at most, so that an endless stream is refused too.
fn bytes(path: &Path) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn decode(file: &str, bytes: &[u8]) -> Result<InputFile, String> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(format!("{file} is over {} MiB; pass only the part with the policies", MAX_BYTES >> 20));
    }
    let text = kubeconfig::text(bytes).filter(|text| !text.contains('\0'));
    let text = text
        .ok_or_else(|| format!("{file} is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8"))?;
    Ok(InputFile { name: file.into(), text })
}

fn parse(file: &str, bytes: &[u8]) -> Result<Vec<PolicyManifest>, String> {
    let documents = decode(file, bytes)?.documents(typed::is_policy_or_set)?;
    if documents.len() > MAX_POLICIES {
        return Err(format!("{file} has over {MAX_POLICIES} SyncPolicies; split it"));
    }
    documents.into_iter().map(manifest).collect()
}

fn manifest(document: InputObject) -> Result<PolicyManifest, String> {
    let (policy, set) = if document.kind() == Some(&SyncPolicySet::kind(&())) {
        let set: SyncPolicySet = typed::read(&document, &SET_SCHEMA)?;
        (SyncPolicy::new(&set.name_any(), set.spec.template.clone()), Some(Rc::new(set)))
    } else {
        (typed::read(&document, &POLICY_SCHEMA)?, None)
    };
    Ok(PolicyManifest { policy, set, document: Rc::new(document) })
}
