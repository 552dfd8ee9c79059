//! What a SyncFanOut would write, wave by wave, if it and the templates in the same files were applied.

use std::collections::{BTreeMap, HashMap};

use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    api::{KindRef, NotReady, ObjectRef, ProblemReason, ReadyReason, SyncPolicy, SyncPolicySet, marks},
    cli::{
        Failure, diff,
        home::{HOME, Home},
        input::{FanOutManifest, PolicyManifest},
        output::{self, BAD, BOLD, GOOD, NOTABLE, PLAIN, Text, cell},
        sets, work,
    },
    cluster::{Cluster, Error, Resource, Selection, WriteMode},
    object::{Key, Object, Side, Write},
    operator::fan_out_plan::{
        Change, FanOutRules, FanOutTarget, Fleet, MAX_TARGETS, Survey, TargetState, Template, View,
        Workspace, too_many_targets,
    },
    plan::content,
    sync::namespaces_to_read,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FanOutRow {
    fan_out: String,
    wave: usize,
    workspace: String,
    #[serde(flatten)]
    object: ObjectRef,
    change: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<String>,
}

const REPORT: &str = "report";

#[derive(Default)]
pub struct FanOutPlan {
    pub rows: Vec<FanOutRow>,
    /// The workspaces that could not be read.
    unseen: Vec<String>,
}

/// The objects that one cluster has of those that matter, by kind and key.
type Listed = HashMap<(KindRef, Key), Object>;

struct Lists {
    fan_out: String,
    control_plane: Listed,
    /// By the workspace's name.
    workspaces: HashMap<String, Result<Listed, NotReady>>,
}

impl View for Lists {
    fn namespace(&self, side: Side, workspace: &Workspace, name: &str) -> Result<Option<Object>, NotReady> {
        self.object(side, workspace, &Resource::namespaces().kind, &Key::new("", name))
    }

    fn object(
        &self,
        side: Side,
        workspace: &Workspace,
        kind: &KindRef,
        key: &Key,
    ) -> Result<Option<Object>, NotReady> {
        let listed = match side {
            Side::ControlPlane => &self.control_plane,
            Side::Workspace => self.workspaces[&workspace.name].as_ref().map_err(Clone::clone)?,
        };
        Ok(listed.get(&(kind.clone(), key.clone())).cloned())
    }

    fn source(&self, kind: &KindRef, key: &Key) -> Option<Object> {
        let object = self.control_plane.get(&(kind.clone(), key.clone()))?;
        (object.label(marks::FAN_OUT) == Some(&self.fan_out)).then(|| object.clone())
    }
}

impl FanOutPlan {
    /// `written` are the policies and sets in the same files, and `applied` the same with each set expanded.
    pub async fn add(
        &mut self,
        home: &Home,
        manifest: &FanOutManifest,
        written: &[PolicyManifest],
        applied: &[PolicyManifest],
        diff: bool,
    ) -> Result<(), Failure> {
        let fan_out = &manifest.fan_out;
        let set = find_set(home, &fan_out.spec.to.set, written).await?;
        let set = set.ok_or_else(|| manifest.locate(FanOutRules::no_set(fan_out)))?;
        let rules = FanOutRules::new(fan_out, &set, &home.namespace).map_err(|why| manifest.locate(why))?;
        let mut policies = home.installed_policies().await?.unwrap_or_default();
        for manifest in applied {
            policies.retain(|live| live.name_any() != manifest.policy.name_any());
            policies.push(manifest.policy.clone());
        }
        let from = home.cluster().get(&Resource::namespaces(), &Key::new("", &rules.from_namespace)).await;
        let mut from = from.map_err(|error| error.not_ready(HOME))?.unwrap_or_default();
        if from.meta.name.is_empty() && manifest.templates.is_empty() {
            return Err(manifest.locate(FanOutRules::no_namespace(fan_out)).into());
        }
        from.meta.name.clone_from(&rules.from_namespace);
        let fleet = Fleet::new(&rules, &set, &Vec::from_iter(&policies), &from, &home.namespace)
            .map_err(|why| manifest.locate(why))?;

        let (resources, templates) =
            read_templates(home.cluster(), &rules, manifest).await.map_err(|error| error.not_ready(HOME))?;
        templates.iter().try_for_each(Template::check).map_err(|why| manifest.locate(why))?;
        let lists = Lists::read(home, &rules, &fleet, &policies, &resources, &templates).await?;
        let survey = Survey {
            rules: &rules,
            fleet: &fleet,
            templates: &templates,
            from_uid: &from.meta.uid,
            view: &lists,
        };
        for unused in survey.unused_overrides() {
            output::warn(manifest.locate(unused));
        }
        for (name, listed) in &lists.workspaces {
            self.unseen.extend(listed.as_ref().err().map(|why| format!("workspace {name}: {why}")));
        }
        let mut targets = Vec::new();
        for (namespace, sources) in lists.namespaces(&rules, &fleet) {
            targets.extend(survey.namespace(&namespace, &sources));
            if targets.len() > MAX_TARGETS {
                return Err(manifest.locate(too_many_targets()).into());
            }
        }
        if fan_out.spec.suspend {
            output::note(format_args!("SyncFanOut {} is suspended, so these changes would wait", rules.name));
        }
        targets.sort_by_key(|target| target.workspace.wave);
        self.rows.extend(targets.iter().filter_map(|target| FanOutRow::new(&survey, target, diff)));
        Ok(())
    }

    /// Fails if anything was left out.
    pub fn check(&self) -> Result<(), Failure> {
        if self.unseen.is_empty() {
            return Ok(());
        }
        Err(format!("the plan leaves out the workspaces that cannot be read:\n{}", self.unseen.join("\n"))
            .into())
    }

    pub fn changes_anything(&self) -> bool {
        self.rows.iter().any(|row| row.change != REPORT)
    }

    pub fn table(&self) -> Text {
        let mut text = Text::default();
        for wave in self.rows.chunk_by(|a, b| (&a.fan_out, a.wave) == (&b.fan_out, b.wave)) {
            text.line(BOLD, format_args!("SyncFanOut {}, wave {}", wave[0].fan_out, wave[0].wave));
            text.table(
                &["CHANGE", "WORKSPACE", "KIND", "SOURCE", "PROBLEM"],
                wave.iter().map(FanOutRow::cells),
            );
            for diff in wave.iter().filter_map(|row| row.diff.as_ref()) {
                text.diff(diff);
            }
            text.gap();
        }
        match self.rows.iter().filter(|row| row.change != REPORT).count() {
            0 => text.line(PLAIN, "No source of a fan-out would change."),
            count => text
                .line(PLAIN, format_args!("{} would change, wave by wave.", output::count(count, "source"))),
        };
        text
    }
}

impl FanOutRow {
    fn new(survey: &Survey<'_, Lists>, target: &FanOutTarget, with_diff: bool) -> Option<Self> {
        let problem = match &target.state {
            TargetState::Problem(reason, message) => Some((reason.as_str(), message.as_str())),
            TargetState::Shadowed(why) => Some((ProblemReason::Shadowed.as_str(), why.as_str())),
            TargetState::Unwanted if target.change.is_none() => {
                Some(("Unwanted", "it stays, because prune is off"))
            }
            _ => None,
        };
        if target.change.is_none() && problem.is_none() {
            return None;
        }
        let diff = with_diff.then(|| survey.write(target)).flatten().and_then(|write| {
            let (Write::Create(after) | Write::Replace(after)) = write else { return None };
            let (kind, after) = (&target.object.kind, Object::parse(after.to_string().as_bytes()).ok()?);
            let before = survey.view.control_plane.get(&(kind.clone(), after.key()));
            Some(diff::of_objects(kind, Side::ControlPlane, [before, Some(&after)]))
        });
        Some(Self {
            fan_out: survey.rules.name.clone(),
            wave: target.workspace.wave,
            workspace: target.workspace.name.clone(),
            object: target.object.clone(),
            change: target.change.map_or(REPORT, Change::as_str),
            problem: problem.map(|(reason, message)| json!({"reason": reason, "message": message})),
            diff,
        })
    }

    fn cells(&self) -> Vec<output::Cell> {
        let style = match self.change {
            "create" => GOOD,
            "delete" => BAD,
            _ => NOTABLE,
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let problem = self
            .problem
            .as_ref()
            .map(|problem| format!("{}: {}", text(&problem["reason"]), text(&problem["message"])));
        vec![
            (style, self.change.into()),
            cell(&self.workspace),
            cell(&self.object.kind.kind),
            cell(self.object.key()),
            (BAD, problem.unwrap_or_default()),
        ]
    }
}

async fn find_set(
    home: &Home,
    name: &str,
    written: &[PolicyManifest],
) -> Result<Option<SyncPolicySet>, Failure> {
    let in_files = written.iter().filter_map(|manifest| manifest.set.as_deref().cloned());
    Ok(in_files.chain(sets::installed(home).await?).find(|set| set.name_any() == name))
}

/// The set's namespaced kinds, and the templates: the live ones, with those in the files laid over them.
async fn read_templates(
    control_plane: &Cluster,
    rules: &FanOutRules,
    manifest: &FanOutManifest,
) -> Result<(Vec<Resource>, Vec<Template>), Error> {
    let (mut resources, mut templates) = (Vec::new(), Vec::new());
    let mut in_files: Vec<_> = manifest.templates.iter().collect();
    for kind in &rules.kinds {
        let Some(resource) = control_plane.discover(&kind.kind).await?.filter(|found| found.namespaced)
        else {
            continue;
        };
        let live = control_plane.list(&resource.within(&rules.from_namespace)).all().await?;
        let mut objects: BTreeMap<_, _> = live.into_iter().map(|object| (object.key(), object)).collect();
        for written in
            in_files.extract_if(.., |written| kind_of(written).group_kind() == kind.kind.group_kind())
        {
            let Ok(object) = Object::parse(written.to_string().as_bytes()) else { continue };
            let applied = as_applied(control_plane, &resource, written, objects.get(&object.key())).await;
            objects.insert(object.key(), applied.unwrap_or(object));
        }
        templates.extend(objects.values().filter_map(|object| Template::new(rules, kind, object)));
        resources.push(resource);
    }
    for written in in_files {
        let (kind, name) = (kind_of(written), written["metadata"]["name"].as_str().unwrap_or_default());
        let set = &manifest.fan_out.spec.to.set;
        output::warn(format_args!(
            "{kind} {name} is no template: SyncPolicySet {set} has no such kind that may be full"
        ));
    }
    Ok((resources, templates))
}

fn kind_of(written: &Value) -> KindRef {
    let text = |field: &str| written[field].as_str().unwrap_or_default();
    KindRef::new(text("apiVersion"), text("kind"))
}

/// The object with the server's defaults. None if the server cannot say, as before its namespace exists.
async fn as_applied(
    cluster: &Cluster,
    resource: &Resource,
    written: &Value,
    live: Option<&Object>,
) -> Option<Object> {
    let mut body = written.clone();
    let key = Key::new(body["metadata"]["namespace"].as_str()?, body["metadata"]["name"].as_str()?);
    let write = match live {
        Some(live) => {
            body["metadata"]["resourceVersion"] = live.meta.resource_version.as_str().into();
            Write::Replace(body)
        }
        None => Write::Create(body),
    };
    let mut applied =
        Object::parse(&cluster.write(resource, &key, &write, WriteMode::DryRun).await.ok()?).ok()?;
    // A dry run keeps the version, by which a Secret's revision goes.
    let content = |object| content::of(&resource.kind, object, Side::Workspace);
    if live.is_some_and(|live| content(live) != content(&applied)) {
        applied.meta.resource_version.clear();
    }
    Some(applied)
}

async fn list_all(cluster: &Cluster, selections: Vec<Selection>) -> Result<Listed, Error> {
    let mut listed = Listed::new();
    for selection in selections.into_iter().chain([Resource::namespaces().within("")]) {
        let objects = cluster.list(&selection).all().await?;
        listed.extend(
            objects.into_iter().map(|object| ((selection.resource.kind.clone(), object.key()), object)),
        );
    }
    Ok(listed)
}

impl Lists {
    async fn read(
        home: &Home,
        rules: &FanOutRules,
        fleet: &Fleet,
        policies: &[SyncPolicy],
        resources: &[Resource],
        templates: &[Template],
    ) -> Result<Self, Failure> {
        let named_like_templates = |resource: &Resource, namespace: &str| {
            let of_kind = templates.iter().filter(|template| template.kind == resource.kind);
            Vec::from_iter(of_kind.map(|template| resource.only(&Key::new(namespace, &template.name))))
        };
        let mut selections = Vec::new();
        for resource in resources {
            let labels = Some(format!("{}={}", marks::FAN_OUT, rules.name));
            selections.push(Selection { labels, ..resource.within("") });
            selections.extend(named_like_templates(resource, ""));
        }
        let control_plane =
            list_all(home.cluster(), selections).await.map_err(|error| error.not_ready(HOME))?;

        let read = async |workspace: &Workspace, policy: &SyncPolicy| {
            let cluster = home.side(policy, Side::Workspace).await;
            let cluster =
                cluster.map_err(|why| NotReady::new(ReadyReason::ClusterUnreachable, why.to_string()))?;
            let mut selections = Vec::new();
            for resource in resources.iter().filter(|_| workspace.is_selected) {
                for namespace in namespaces_to_read(workspace.scope(), resource) {
                    selections.extend(named_like_templates(resource, &namespace));
                }
            }
            list_all(&cluster, selections).await.map_err(|error| error.not_ready(Side::Workspace))
        };
        let members = fleet.workspaces().filter_map(|workspace| {
            Some((workspace, policies.iter().find(|policy| policy.name_any() == workspace.identity.policy)?))
        });
        let reads = work::map("Reading the workspaces", members, async |(workspace, policy)| {
            (workspace.name.clone(), read(workspace, policy).await)
        });
        Ok(Self { fan_out: rules.name.clone(), control_plane, workspaces: reads.await.into_iter().collect() })
    }

    /// The control-plane namespaces that have targets or may, each with the fan-out's sources in it.
    fn namespaces(&self, rules: &FanOutRules, fleet: &Fleet) -> BTreeMap<String, Vec<(KindRef, Key)>> {
        let mut namespaces = BTreeMap::<_, Vec<_>>::new();
        for workspace in fleet.workspaces() {
            let listed = self.workspaces[&workspace.name].iter().flat_map(HashMap::keys);
            let existing = listed.filter(|(_, key)| key.namespace().is_empty()).map(|(_, key)| key.name());
            namespaces.extend(workspace.target_namespaces(rules, existing).map(|name| (name, Vec::new())));
        }
        let mut sources: Vec<_> =
            self.control_plane.keys().filter(|(kind, key)| self.source(kind, key).is_some()).collect();
        sources.sort();
        for (kind, key) in sources {
            namespaces.entry(key.namespace().into()).or_default().push((kind.clone(), key.clone()));
        }
        namespaces
    }
}
