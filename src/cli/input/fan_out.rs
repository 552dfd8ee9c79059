//! The SyncFanOuts in the files, and the objects beside them that would be their templates.

use kube::Resource;
use serde_json::Value;

use super::{
    constraints::FAN_OUT_SCHEMA,
    document::{InputFile, InputObject},
    field_named_in, typed,
};
use crate::api::SyncFanOut;

pub struct FanOutManifest {
    pub fan_out: SyncFanOut,
    /// The objects in the files whose namespace is the templates'.
    pub templates: Vec<Value>,
    document: InputObject,
}

impl FanOutManifest {
    /// `message`, after the file and line of the field that it names.
    pub fn locate(&self, message: impl ToString) -> String {
        let message = message.to_string();
        format!("{}: {message}", self.document.place(field_named_in(&message)))
    }
}

pub(super) fn read(files: &[InputFile]) -> Result<Vec<FanOutManifest>, String> {
    let is_fan_out = |document: &InputObject| {
        Ok(typed::is_ours(document)? && document.kind() == Some(&SyncFanOut::kind(&())))
    };
    let mut manifests = Vec::new();
    for file in files.iter().filter(|file| file.text.contains(&*SyncFanOut::kind(&()))) {
        for document in file.clone().documents(is_fan_out)? {
            let fan_out = typed::read(&document, &FAN_OUT_SCHEMA)?;
            manifests.push(FanOutManifest { fan_out, templates: Vec::new(), document });
        }
    }
    if manifests.is_empty() {
        return Ok(manifests);
    }
    let is_template = |manifest: &FanOutManifest, document: &InputObject| {
        document.value["metadata"]["namespace"] == *manifest.fan_out.spec.from.namespace
    };
    for file in files {
        let is_wanted =
            |document: &InputObject| Ok(manifests.iter().any(|manifest| is_template(manifest, document)));
        for document in file.clone().documents(is_wanted)? {
            for manifest in manifests.iter_mut().filter(|manifest| is_template(manifest, &document)) {
                manifest.templates.push(document.value.clone());
            }
        }
    }
    Ok(manifests)
}
