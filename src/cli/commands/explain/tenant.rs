//! `explain` for somebody who can read only the control-plane object.

use super::explanation::Explanation;
use crate::{
    api::marks,
    cli::{Failure, catalog::Catalog, home::Home},
    object::{Key, Side},
    ownership::OwnershipRules,
};

/// `obstacle` is why the policy or the workspace could not be read.
pub async fn explain(
    home: &Home,
    typed_kind: &str,
    namespace: &str,
    name: &str,
    rules: &OwnershipRules,
    obstacle: &Failure,
) -> Result<Explanation, Failure> {
    let cluster = home.presumed_control_plane().await?;
    let catalog = Catalog::of_cluster(&cluster, Side::ControlPlane).await?;
    let Some(resource) = catalog.find(typed_kind)?.and_then(|kind| catalog.resource(kind)) else {
        return Err(format!(
            "this cluster serves no kind {typed_kind}{}\n{obstacle}",
            catalog.hint(typed_kind)
        )
        .into());
    };
    let key = Key::new(if resource.namespaced { namespace } else { "" }, name);
    let object = cluster.get(&resource, &key).await.map_err(|error| error.not_ready(Side::ControlPlane))?;
    let what = format!("{} {key}", resource.kind.kind);
    match object {
        Some(object) if object.label(marks::POLICY).is_some() => {
            Ok(Explanation::of_control_plane_object(&resource.kind, &object, rules, obstacle))
        }
        Some(_) => {
            Err(format!("{what} has no marks of a SyncPolicy, and more could not be read: {obstacle}").into())
        }
        None => Err(format!("{what} is not in this cluster, and more could not be read: {obstacle}").into()),
    }
}
