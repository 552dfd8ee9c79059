//! Puts deleted sources back: saves them all, lets them all go, and creates each again.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::journal::Journal;
use crate::{
    api::{KindRef, SyncPolicy},
    cli::{
        Failure, confirm,
        home::{self, Home},
        lookup::{FilterArgs, ObjectPattern, PolicyPair, Query},
        output::{self, GOOD, Text, cell},
        work::{self, Poll},
    },
    object::{Key, Object, Side},
    plan::{
        self, PlanInput, Scope, Step,
        manual::undo::{SavedSource, UndoStep},
        related::{self, InputUse},
    },
    preview::KindSnapshot,
    sync::confirmed::Sent,
};

pub struct Undo<'a> {
    home: &'a Home,
    policies: &'a [SyncPolicy],
    /// By the UID of the deleted source.
    sources: BTreeMap<String, Restoration>,
}

/// One source that is to be put back.
struct Restoration {
    saved: SavedSource,
    snapshot: Rc<KindSnapshot>,
}

impl<'a> Undo<'a> {
    pub fn new(home: &'a Home, policies: &'a [SyncPolicy]) -> Self {
        Self { home, policies, sources: BTreeMap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// Adds what an earlier run has left unfinished. Somebody has confirmed all of that, so only the policy
    /// and the namespace narrow it.
    pub async fn add_interrupted(
        &mut self,
        policy: Option<&str>,
        filter: &FilterArgs,
    ) -> Result<(), Failure> {
        let mut snapshots = BTreeMap::<(String, KindRef), Rc<KindSnapshot>>::new();
        for saved in Journal(self.home).read().await? {
            let Some(live) = self.policies.iter().find(|live| live.name_any() == saved.policy) else {
                let key = Journal(self.home).key(&saved);
                output::warn(format_args!(
                    "Secret {key} holds a source of SyncPolicy {}, which is gone",
                    saved.policy
                ));
                continue;
            };
            let scope = Scope::new(live.spec.namespaces.as_ref(), &self.home.namespace)?;
            let is_in_namespace =
                |typed: &str| home::workspace_namespace(&scope, typed) == Some(saved.pair_key().namespace());
            if policy.is_some_and(|name| home::policy_name(name) != saved.policy)
                || !filter.namespace.as_deref().is_none_or(is_in_namespace)
            {
                continue;
            }
            let id = (saved.policy.clone(), saved.kind.clone());
            if !snapshots.contains_key(&id) {
                let connected = self.home.connect(live, self.policies).await?;
                let mut kinds = connected.rules.into_iter();
                let rules = kinds.find(|rules| rules.kind == saved.kind).ok_or_else(|| {
                    format!(
                        "SyncPolicy {} no longer syncs {}; add the kind, and run this again",
                        saved.policy, saved.kind
                    )
                })?;
                snapshots
                    .insert(id.clone(), Rc::new(KindSnapshot::open(rules, &connected.connection).await?));
            }
            self.sources.insert(saved.uid.clone(), Restoration { saved, snapshot: snapshots[&id].clone() });
        }
        Ok(())
    }

    /// Adds the selected sources, and those that cannot stay behind: their deleted inputs, and all the others
    /// in a deleted namespace, which goes only when they have.
    pub async fn add(&mut self, selected: Vec<PolicyPair>) -> Result<(), Failure> {
        let parents: BTreeSet<_> = selected.iter().map(parent_name).collect();
        let has_companions = |target: &&PolicyPair| {
            is_in_deleted_namespace(target) || !target.snapshot.rules().related.is_empty()
        };
        let namespaces: BTreeSet<_> = selected
            .iter()
            .filter(has_companions)
            .map(|target| target.control_plane_key().namespace().to_owned())
            .collect();
        let mut targets = selected;
        for namespace in namespaces {
            let patterns = vec![ObjectPattern { kind: None, name: None }];
            let query = Query { policy: None, patterns, namespace: Some(&namespace), whole_policies: false };
            let found = query.run(self.home, self.policies).await?;
            if let Some(error) = found.errors.into_iter().next() {
                return Err(format!(
                    "cannot read all of namespace {namespace}, so nothing was changed: {error}"
                )
                .into());
            }
            targets.extend(found.pairs.into_iter().filter(|target| {
                let is_input = match target.snapshot.ask(&target.pair, related::input_use) {
                    InputUse::ByCopy(users) => {
                        users.into_iter().any(|user| parents.contains(&(namespace.clone(), user)))
                    }
                    InputUse::Unused | InputUse::ForGood => false,
                };
                target.control_plane_key().namespace() == namespace
                    && (is_input || is_in_deleted_namespace(target))
                    && target.snapshot.ask(&target.pair, plan::awaits_deletion)
            }));
        }
        for PolicyPair { snapshot, pair, .. } in targets {
            if let Some(saved) = snapshot.ask(&pair, SavedSource::new) {
                self.sources.entry(saved.uid.clone()).or_insert(Restoration { saved, snapshot });
            }
        }
        Ok(())
    }

    pub async fn run(self, confirm: &confirm::Args, timeout: Duration) -> Result<(), Failure> {
        let mut sources: Vec<_> = self.sources.into_values().collect();
        sources.sort_by_cached_key(|source| (source.saved.policy.clone(), source.to_string()));
        describe(&sources)?;
        let total = sources.len();
        if !confirm.ask(&format!("Go ahead and put {} back?", output::count(total, "source")))? {
            return Ok(());
        }
        let journal = Journal(self.home);
        let saves = work::map_or_report("Saving", &sources, async |source: &Restoration| {
            journal.save(&source.saved).await.map_err(|why| format!("cannot save {source}: {why}"))
        });
        if saves.await.len() < total {
            return Err("no source was touched; put that right, and run this again".into());
        }

        let (mut inputs, mut others): (Vec<_>, Vec<_>) =
            sources.iter().partition(|source| source.saved.is_input);
        for group in [&mut inputs, &mut others] {
            let count = group.len();
            let let_go =
                async |source| source_step(source, "release", Restoration::let_go(source, timeout).await);
            *group = work::map_or_report("Releasing", std::mem::take(group), let_go).await;
            if group.len() < count {
                return Err(
                    "the undo is not finished, and no copy was deleted; put that right, and run this again"
                        .into(),
                );
            }
        }
        let (deadline, mut done) = (Instant::now() + timeout, Vec::new());
        for group in [inputs, others] {
            let put_back = async |source| {
                source_step(source, "put back", Restoration::put_back(source, &journal, deadline).await)
            };
            done.extend(work::map_or_report("Putting back", group, put_back).await);
        }
        let mut text = Text::default();
        for source in &done {
            text.line(GOOD, format_args!("{source} is back"));
        }
        text.print()?;
        if done.len() < total {
            let left = output::count(total - done.len(), "source");
            return Err(format!(
                "{left} not put back; each is saved in a Secret in namespace {}, and its copy stays; put that right, and \
                 run this again",
                self.home.namespace
            )
            .into());
        }
        Ok(())
    }
}

/// `source` if what was done to it succeeded, and otherwise the message.
fn source_step<'a>(
    source: &'a Restoration,
    verb: &str,
    result: Result<(), Failure>,
) -> Result<&'a Restoration, String> {
    result.map(|()| source).map_err(|why| format!("cannot {verb} {source}: {why}"))
}

fn is_in_deleted_namespace(target: &PolicyPair) -> bool {
    target.pair.namespaces.control_plane.as_deref().is_some_and(Object::is_deleting)
}

/// The pair's control-plane namespace, and its name as an input's use gives it.
fn parent_name(target: &PolicyPair) -> (String, String) {
    (
        target.control_plane_key().namespace().into(),
        format!("{} {}", target.kind().kind, target.pair.key.name()),
    )
}

fn describe(sources: &[Restoration]) -> Result<(), Failure> {
    let row = |Restoration { saved, .. }: &Restoration| {
        vec![
            cell(&saved.policy),
            cell(&saved.kind.kind),
            cell(Key::new(&saved.meta.namespace, &saved.meta.name)),
        ]
    };
    Text::default().table(&["POLICY", "KIND", "OBJECT"], sources.iter().map(row)).print()?;
    let namespaces = sources.iter().filter_map(|source| Some(&source.saved.namespace.as_ref()?.name));
    for name in BTreeSet::from_iter(namespaces) {
        output::warn(format_args!(
            "namespace {name} is made again with its labels, its annotations and the sources above, and its mirrors \
             return by themselves; objects that no policy syncs, such as its RoleBindings, quotas and tenant \
             credentials, cannot be brought back, and neither can sources whose deletion has finished"
        ));
    }
    Ok(())
}

impl Restoration {
    /// Sends the step that `decide` gives for the pair as it is now, until it gives none or that is done.
    async fn send(
        &self,
        deadline: Instant,
        decide: impl Fn(&PlanInput<'_>) -> Option<Step>,
    ) -> Result<(), Failure> {
        let mut poll = Poll::until(deadline);
        loop {
            let pair = self.snapshot.pair(&self.saved.pair_key()).await?;
            let Some(step) = self.snapshot.ask(&pair, &decide) else { return Ok(()) };
            if self.snapshot.send(&pair, &step).await? == Sent::Done {
                return Ok(());
            }
            if !poll.again().await {
                return Err("it keeps changing".into());
            }
        }
    }

    async fn let_go(&self, timeout: Duration) -> Result<(), Failure> {
        let deadline = Instant::now() + timeout;
        // In a deleted namespace, its dependents are being deleted anyway.
        if self.saved.namespace.is_none()
            && self.snapshot.may_own_a_source(&self.saved.meta.namespace).await?
        {
            self.send(deadline, |input| self.saved.orphan_dependents(input)).await?;
            output::warn(format_args!("any object that {self} owned stays, without its reference to it"));
        }
        self.send(deadline, |input| self.saved.let_go(input)).await
    }

    async fn put_back(&self, journal: &Journal<'_>, deadline: Instant) -> Result<(), Failure> {
        let mut saved = self.saved.clone();
        for owner in std::mem::take(&mut saved.meta.owner_references) {
            if self.is_alive(&owner).await? {
                saved.meta.owner_references.push(owner);
            } else {
                output::warn(format_args!(
                    "{self} loses its owner, {} {}, which was deleted",
                    owner.kind, owner.name
                ));
            }
        }
        let mut poll = Poll::until(deadline);
        loop {
            let pair = self.snapshot.pair(&saved.pair_key()).await?;
            let next = self.snapshot.ask(&pair, |input| saved.put_back(input));
            let obstacle = match next
                .map_err(|why| format!("{why}; to give it up, delete Secret {}", journal.key(&saved)))?
            {
                UndoStep::Done => return Ok(journal.remove(&saved).await?),
                UndoStep::Take(step) => {
                    let sent = self.snapshot.send(&pair, &step).await;
                    match sent
                        .map_err(|why| format!("{why}; to use other rights, pass --control-plane-context"))?
                    {
                        Sent::Done => continue,
                        Sent::Stale => "it keeps changing".into(),
                    }
                }
                UndoStep::Wait(obstacle) => {
                    format!("{obstacle}; let their controllers finish, or remove those finalizers")
                }
            };
            if !poll.again().await {
                return Err(format!("in the control plane, {obstacle}").into());
            }
        }
    }

    /// Garbage collection would delete a source again whose owner has gone, or is about to.
    async fn is_alive(&self, owner: &OwnerReference) -> Result<bool, Failure> {
        let cluster = self.snapshot.cluster(Side::ControlPlane);
        let Some(resource) = cluster.discover(&KindRef::new(&owner.api_version, &owner.kind)).await? else {
            return Ok(false);
        };
        let namespace = if resource.namespaced { self.saved.meta.namespace.as_str() } else { "" };
        let live = cluster.get(&resource, &Key::new(namespace, &owner.name)).await?;
        Ok(live.is_some_and(|live| live.meta.uid == owner.uid && !live.is_deleting()))
    }
}

impl std::fmt::Display for Restoration {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.saved.kind.kind, Key::new(&self.saved.meta.namespace, &self.saved.meta.name))
    }
}
