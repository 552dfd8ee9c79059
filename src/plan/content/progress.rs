//! The annotations in which a controller keeps track of its own work. Adoption leaves them to it: in a
//! source they would be set back to the day of the adoption each time that the controller moved on.

use serde_json::Value;

use crate::{
    object::{
        Object,
        fields::{self, FIELD_MANAGER, FieldSet},
    },
    plan::vendors,
};

/// The keys of such annotations on a workspace object.
pub fn annotations(object: &Object) -> Vec<&str> {
    let controllers = controllers(object);
    let is_controller = |manager: &String| controllers.contains(&manager.as_str());
    let by_controllers = fields::owned_by(object, |entry| is_controller(&entry.manager));
    let by_others = fields::owned_by(object, |entry| !is_controller(&entry.manager));
    let is_progress = |key: &&str| {
        let path = ["metadata", "annotations", key];
        let only_by_controllers = by_controllers.at(&path).is_some() && by_others.at(&path).is_none();
        // A copy that is made again without the name of its cloud resource would make a second one.
        vendors::records_progress(key) || only_by_controllers && !vendors::names_cloud_resource(key)
    };
    object.meta.annotations.keys().map(String::as_str).filter(is_progress).collect()
}

/// Takes those annotations out of the content of `object`.
pub fn strip(object: &Object, content: &mut Value) {
    let Some(map) = content["metadata"]["annotations"].as_object_mut() else { return };
    for key in annotations(object) {
        map.remove(key);
    }
}

/// The field managers that write the object's status and are not its author. The author is whoever owns
/// most of its spec; a controller may own some, which it filled in.
fn controllers(object: &Object) -> Vec<&str> {
    let fields_of = |manager: &str| fields::owned_by(object, |entry| entry.manager == manager);
    let managers = object.meta.managed_fields.iter().map(|entry| entry.manager.as_str());
    let managers: Vec<_> = managers.filter(|manager| *manager != FIELD_MANAGER).collect();
    let spec_size = |manager: &str| fields_of(manager).field("spec").map_or(0, count_fields);
    let largest = managers.iter().map(|manager| spec_size(manager)).max().unwrap_or(0);
    let is_controller = |manager: &&str| {
        !fields::is_interactive(manager)
            && fields_of(manager).field("status").is_some()
            && spec_size(manager) < largest
    };
    managers.into_iter().filter(is_controller).collect()
}

fn count_fields(set: &FieldSet) -> usize {
    1 + set.children().map(|(_, child)| count_fields(child)).sum::<usize>()
}
