//! The caches that a fan-out reads. Those of workspaces and of target namespaces are the policies' own,
//! wherever the policies run in this process.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    connection::WorkspaceConnection,
    plan::{Fleet, View, Workspace},
};
use crate::{
    api::{KindRef, NotReady, ReadyReason, marks},
    cluster::{Cluster, Health, Keep, Resource, Selection, Subscription, WatchEvent},
    object::{Key, Object, Side},
    operator::context::Operator,
    plan::own_types,
    sync::{Tasks, Trigger, namespaces_to_read},
};

/// What the watches have shown since the last reconcile. Namespaces have their control-plane names.
#[derive(Default)]
pub struct Dirty {
    pub templates: bool,
    pub namespaces: BTreeSet<String>,
    /// Every namespace that begins with one of these.
    pub prefixes: BTreeSet<String>,
}

/// Where the watches report to.
struct Inbox {
    dirty: Mutex<Dirty>,
    /// No object of another name matters, unless it has the fan-out's label.
    template_names: Mutex<HashSet<String>>,
    trigger: Trigger,
}

impl Inbox {
    fn note(&self, change: impl FnOnce(&mut Dirty)) {
        change(&mut self.dirty.lock());
        self.trigger.fire();
    }

    /// Any object in `namespace` may have changed, or any under `prefix` if that is empty.
    fn note_place(&self, prefix: &str, namespace: &str) {
        self.note(|dirty| {
            let places = if namespace.is_empty() { &mut dirty.prefixes } else { &mut dirty.namespaces };
            places.insert([prefix, namespace].concat());
        });
    }
}

/// One cluster's namespaces, and its objects of the templates' kinds.
struct Site {
    cluster: Arc<Cluster>,
    prefix: String,
    namespaces: Subscription,
    /// By kind and namespace, which is empty for all.
    objects: HashMap<(KindRef, String), Subscription>,
}

struct WatchedWorkspace {
    policy_uid: Option<String>,
    connection: WorkspaceConnection,
    site: Result<Site, NotReady>,
}

/// A kind that templates may have.
pub struct WatchedKind {
    pub resource: Resource,
    pub templates: Subscription,
    /// Those with the fan-out's label, in any namespace.
    pub sources: Subscription,
}

pub struct FanOutWatches {
    operator: Arc<Operator>,
    inbox: Arc<Inbox>,
    pub tasks: Tasks,
    control_plane: Site,
    /// By the policy's name.
    workspaces: HashMap<String, WatchedWorkspace>,
    pub kinds: Vec<WatchedKind>,
}

impl FanOutWatches {
    pub fn new(operator: Arc<Operator>, control_plane: Arc<Cluster>, trigger: Trigger) -> Self {
        let tasks = Tasks::new(trigger.clone());
        let inbox = Arc::new(Inbox { dirty: Mutex::default(), template_names: Mutex::default(), trigger });
        let control_plane = Site::new(&operator, control_plane, "", &inbox);
        Self { operator, inbox, tasks, control_plane, workspaces: HashMap::new(), kinds: Vec::new() }
    }

    pub fn control_plane(&self) -> &Arc<Cluster> {
        &self.control_plane.cluster
    }

    pub fn take_dirty(&self) -> Dirty {
        std::mem::take(&mut self.inbox.dirty.lock())
    }

    pub fn set_template_names(&self, names: HashSet<String>) {
        *self.inbox.template_names.lock() = names;
    }

    /// Watches the templates and the sources of these kinds. A watch that is running carries on.
    pub fn watch_kinds(&mut self, resources: Vec<Resource>, fan_out: &str, from_namespace: &str) {
        let (informers, cluster) = (&self.operator.informers, &self.control_plane.cluster);
        let watch = |resource: Resource| {
            let inbox = self.inbox.clone();
            let templates = informers.subscribe(cluster, selection(&resource, from_namespace), move |_| {
                inbox.note(|dirty| dirty.templates = true);
            });
            let (inbox, labels) = (self.inbox.clone(), Some(format!("{}={fan_out}", marks::FAN_OUT)));
            let sources =
                informers.subscribe(cluster, Selection { labels, ..resource.within("") }, move |event| {
                    inbox.note_place("", changed_key(event).map_or("", Key::namespace));
                });
            WatchedKind { resource, templates, sources }
        };
        self.kinds = resources.into_iter().map(watch).collect();
    }

    /// Watches the fleet's workspaces, and in the selected ones the kinds that have templates.
    pub fn watch_fleet(&mut self, fleet: &Fleet, resources: &[&Resource]) {
        let (operator, inbox) = (&self.operator, &self.inbox);
        let (mut before, mut in_control_plane) = (std::mem::take(&mut self.workspaces), Vec::new());
        for workspace in fleet.workspaces() {
            let Some(policy) = operator.policies.store.get(&workspace.identity.policy) else { continue };
            let Some(kubeconfig) = policy.spec.kubeconfig(Side::Workspace) else { continue };
            let known = before
                .remove(&workspace.identity.policy)
                .filter(|known| known.policy_uid == policy.metadata.uid);
            let mut watched = known.unwrap_or_else(|| {
                let (inbox, prefix) = (inbox.clone(), workspace.prefix().to_owned());
                let changed = Trigger::new(move || inbox.note_place(&prefix, ""));
                let connection = WorkspaceConnection::start(operator, kubeconfig, changed, &self.tasks);
                WatchedWorkspace { policy_uid: policy.metadata.uid.clone(), connection, site: Err(unknown()) }
            });
            watched.site = watched.connection.cluster().map(|cluster| {
                let same = watched.site.ok().filter(|site| Arc::ptr_eq(&site.cluster, &cluster));
                same.unwrap_or_else(|| Site::new(operator, cluster, workspace.prefix(), inbox))
            });
            let mut wanted = Vec::new();
            for resource in resources.iter().copied().filter(|_| workspace.is_selected) {
                for namespace in namespaces_to_read(workspace.scope(), resource) {
                    in_control_plane
                        .push((resource, workspace.scope().name_on(Side::ControlPlane, &namespace)));
                    wanted.push((resource, namespace));
                }
            }
            if let Ok(site) = &mut watched.site {
                site.watch_objects(operator, wanted, inbox);
            }
            self.workspaces.insert(workspace.identity.policy.clone(), watched);
        }
        self.control_plane.watch_objects(operator, in_control_plane, inbox);
    }

    pub fn control_plane_namespace(&self, name: &str) -> Result<Option<Object>, NotReady> {
        read(&self.control_plane.namespaces, Side::ControlPlane, &Key::new("", name))
    }

    /// The names of a workspace's namespaces.
    pub fn namespaces_of(&self, workspace: &Workspace) -> Vec<Key> {
        self.site(Side::Workspace, workspace).map(|site| site.namespaces.keys()).unwrap_or_default()
    }

    /// Why a workspace's namespaces are not known, if they are not.
    pub fn check(&self, workspace: &Workspace) -> Result<(), NotReady> {
        check(&self.site(Side::Workspace, workspace)?.namespaces, Side::Workspace)
    }

    /// Takes in the server's answer to our own write to a source, or to a namespace.
    pub fn written(&self, resource: &Resource, json: &[u8]) {
        let sources = self.kinds.iter().find(|kind| kind.resource == *resource).map(|kind| &kind.sources);
        // A delete may be answered with a Status, which has no name.
        let Some(object) = Object::parse(json).ok().filter(|object| !object.meta.name.is_empty()) else {
            return;
        };
        match sources {
            // A released source leaves that cache with its watch event.
            Some(sources) if object.label(marks::FAN_OUT).is_some() => sources.written(&object, json),
            Some(_) => {}
            None => self.control_plane.namespaces.written(&object, json),
        }
    }

    fn site(&self, side: Side, workspace: &Workspace) -> Result<&Site, NotReady> {
        match side {
            Side::ControlPlane => Ok(&self.control_plane),
            Side::Workspace => {
                let watched = self.workspaces.get(&workspace.identity.policy).ok_or_else(unknown)?;
                watched.site.as_ref().map_err(Clone::clone)
            }
        }
    }
}

impl View for FanOutWatches {
    fn namespace(&self, side: Side, workspace: &Workspace, name: &str) -> Result<Option<Object>, NotReady> {
        read(&self.site(side, workspace)?.namespaces, side, &Key::new("", name))
    }

    fn object(
        &self,
        side: Side,
        workspace: &Workspace,
        kind: &KindRef,
        key: &Key,
    ) -> Result<Option<Object>, NotReady> {
        let objects = &self.site(side, workspace)?.objects;
        let cache =
            [key.namespace(), ""].into_iter().find_map(|name| objects.get(&(kind.clone(), name.into())));
        read(cache.ok_or_else(unknown)?, side, key)
    }

    fn source(&self, kind: &KindRef, key: &Key) -> Option<Object> {
        self.kinds.iter().find(|watched| watched.resource.kind == *kind)?.sources.get(key)?.parse().ok()
    }
}

impl Site {
    fn new(operator: &Operator, cluster: Arc<Cluster>, prefix: &str, inbox: &Arc<Inbox>) -> Self {
        let (inbox, under) = (inbox.clone(), prefix.to_owned());
        let namespaces =
            operator.informers.subscribe(&cluster, Resource::namespaces().within(""), move |event| {
                inbox.note_place(&under, changed_key(event).map_or("", Key::name));
            });
        Self { cluster, prefix: prefix.into(), namespaces, objects: HashMap::new() }
    }

    fn watch_objects(&mut self, operator: &Operator, wanted: Vec<(&Resource, String)>, inbox: &Arc<Inbox>) {
        let mut before = std::mem::take(&mut self.objects);
        for (resource, namespace) in wanted {
            let subscribe = || {
                let (inbox, prefix, watched) = (inbox.clone(), self.prefix.clone(), namespace.clone());
                operator.informers.subscribe(&self.cluster, selection(resource, &namespace), move |event| {
                    match changed_key(event) {
                        Some(key) if !inbox.template_names.lock().contains(key.name()) => {}
                        Some(key) => inbox.note_place(&prefix, key.namespace()),
                        None => inbox.note_place(&prefix, &watched),
                    }
                })
            };
            let id = (resource.kind.clone(), namespace.clone());
            self.objects.entry(id).or_insert_with_key(|id| before.remove(id).unwrap_or_else(subscribe));
        }
    }
}

/// As a policy's kind selects them, so that the two share a watch.
fn selection(resource: &Resource, namespace: &str) -> Selection {
    Selection { keep: Keep::WholeExceptTypes(own_types(&resource.kind)), ..resource.within(namespace) }
}

/// None if any object may have changed.
fn changed_key(event: &WatchEvent) -> Option<&Key> {
    match event {
        WatchEvent::Changed(key) | WatchEvent::Deleted(key, _) => Some(key),
        _ => None,
    }
}

fn unknown() -> NotReady {
    NotReady::new(ReadyReason::Starting, "its objects are being listed")
}

pub fn check(cache: &Subscription, side: Side) -> Result<(), NotReady> {
    match cache.health() {
        Health::Live | Health::CatchingUp => Ok(()),
        Health::Syncing => Err(unknown()),
        Health::Failed(error) => Err(error.not_ready(side)),
    }
}

fn read(cache: &Subscription, side: Side, key: &Key) -> Result<Option<Object>, NotReady> {
    check(cache, side)?;
    Ok(cache.get(key).and_then(|stored| stored.parse().ok()))
}
