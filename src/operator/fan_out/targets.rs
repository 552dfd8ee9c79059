//! A fan-out's inputs and targets, kept between reconciles so that a change costs only its own namespace.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use tokio::{task::yield_now, time::Instant};

use super::{
    plan::{FanOutRules, FanOutTarget, Fleet, MAX_TARGETS, Survey, Template, too_many_targets},
    watches::{self, FanOutWatches},
};
use crate::{
    api::{KindRef, NotReady},
    object::{Key, Side},
};

/// How long a survey may hold the thread.
const TIME_SLICE: Duration = Duration::from_millis(5);

/// All that the targets follow from, apart from the objects in their own namespaces.
pub struct SurveyInputs {
    pub rules: FanOutRules,
    pub fleet: Fleet,
    pub templates: Vec<Template>,
    /// The UID of the templates' namespace.
    pub from_uid: String,
    /// When any of these last changed.
    pub changed_at: Instant,
}

impl SurveyInputs {
    pub fn survey<'a>(&'a self, view: &'a FanOutWatches) -> Survey<'a, FanOutWatches> {
        Survey {
            rules: &self.rules,
            fleet: &self.fleet,
            templates: &self.templates,
            from_uid: &self.from_uid,
            view,
        }
    }

    /// Reads the templates again, and says whether they have changed.
    pub fn read_templates(&mut self, watches: &FanOutWatches) -> bool {
        let mut templates = Vec::new();
        for kind in &self.rules.kinds {
            let Some(watched) = watches.kinds.iter().find(|watched| watched.resource.kind == kind.kind)
            else {
                continue;
            };
            let objects = watched
                .templates
                .keys()
                .into_iter()
                .filter_map(|key| watched.templates.get(&key)?.parse().ok());
            templates.extend(objects.filter_map(|object| Template::new(&self.rules, kind, &object)));
        }
        templates.sort_by(|a, b| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
        let is_same = templates.len() == self.templates.len()
            && templates.iter().zip(&self.templates).all(|(now, before)| now.is_same(before));
        if !is_same {
            (self.templates, self.changed_at) = (templates, Instant::now());
        }
        !is_same
    }
}

#[derive(Default)]
pub struct Targets {
    /// By control-plane namespace.
    surveyed: BTreeMap<String, Vec<FanOutTarget>>,
    /// The namespaces to survey again, and the prefixes under which all are.
    pub stale: BTreeSet<String>,
    stale_prefixes: BTreeSet<String>,
}

impl Targets {
    /// Everything is to be surveyed again.
    pub fn reset(&mut self) {
        *self = Self { stale_prefixes: BTreeSet::from([String::new()]), ..Self::default() };
    }

    pub fn all(&self) -> impl Iterator<Item = &FanOutTarget> {
        self.surveyed.values().flatten()
    }

    /// Brings the targets level with the watches.
    pub async fn refresh(
        &mut self,
        inputs: &mut SurveyInputs,
        watches: &mut FanOutWatches,
    ) -> Result<(), NotReady> {
        // A template that is missing from an incomplete cache would look unwanted.
        for kind in &watches.kinds {
            watches::check(&kind.templates, Side::ControlPlane)?;
            watches::check(&kind.sources, Side::ControlPlane)?;
        }
        let dirty = watches.take_dirty();
        if (dirty.templates || self.stale_prefixes.contains("")) && inputs.read_templates(watches) {
            self.reset();
        }
        self.stale.extend(dirty.namespaces);
        self.stale_prefixes.extend(dirty.prefixes);
        inputs.templates.iter().try_for_each(Template::check)?;
        if !self.stale_prefixes.is_empty() {
            watch_fleet(inputs, watches);
        }
        let sources = self.sources_to_survey(inputs, watches).await;

        let (survey, mut slice) = (inputs.survey(watches), Instant::now());
        let mut total: usize = self.surveyed.values().map(Vec::len).sum();
        for namespace in std::mem::take(&mut self.stale) {
            total -= self.surveyed.remove(&namespace).map_or(0, |targets| targets.len());
            if total > MAX_TARGETS {
                self.stale.insert(namespace);
                continue;
            }
            let targets = survey.namespace(&namespace, sources.get(&namespace).map_or(&[], Vec::as_slice));
            total += targets.len();
            if !targets.is_empty() {
                self.surveyed.insert(namespace, targets);
            }
            take_turns(&mut slice).await;
        }
        if total > MAX_TARGETS || !self.stale.is_empty() { Err(too_many_targets()) } else { Ok(()) }
    }

    /// Turns the stale prefixes into namespaces, and returns the fan-out's sources in all that are stale.
    async fn sources_to_survey(
        &mut self,
        inputs: &SurveyInputs,
        watches: &FanOutWatches,
    ) -> HashMap<String, Vec<(KindRef, Key)>> {
        let (prefixes, mut slice) = (std::mem::take(&mut self.stale_prefixes), Instant::now());
        let is_stale = |name: &str| {
            !prefixes.is_empty()
                && (0..=name.len()).any(|end| name.get(..end).is_some_and(|start| prefixes.contains(start)))
        };
        self.stale.extend(self.surveyed.keys().filter(|namespace| is_stale(namespace)).cloned());
        for workspace in inputs.fleet.workspaces().filter(|workspace| is_stale(workspace.prefix())) {
            let existing = watches.namespaces_of(workspace);
            self.stale.extend(workspace.target_namespaces(&inputs.rules, existing.iter().map(Key::name)));
            take_turns(&mut slice).await;
        }
        let mut sources = HashMap::<_, Vec<_>>::new();
        for kind in &watches.kinds {
            for key in kind.sources.keys() {
                if self.stale.contains(key.namespace()) || is_stale(key.namespace()) {
                    sources
                        .entry(key.namespace().to_owned())
                        .or_default()
                        .push((kind.resource.kind.clone(), key));
                    take_turns(&mut slice).await;
                }
            }
        }
        sources.values_mut().for_each(|sources| sources.sort());
        self.stale.extend(sources.keys().cloned());
        sources
    }
}

fn watch_fleet(inputs: &SurveyInputs, watches: &mut FanOutWatches) {
    let mut resources: Vec<_> = watches.kinds.iter().map(|kind| kind.resource.clone()).collect();
    resources.retain(|resource| inputs.templates.iter().any(|template| template.kind == resource.kind));
    watches.set_template_names(inputs.templates.iter().map(|template| template.name.clone()).collect());
    watches.watch_fleet(&inputs.fleet, &Vec::from_iter(&resources));
}

/// Lets the other tasks run, if the slice that began at `began` is used up.
async fn take_turns(began: &mut Instant) {
    if began.elapsed() > TIME_SLICE {
        yield_now().await;
        *began = Instant::now();
    }
}
