//! `syncer get`: who manages what, and what is wrong. It reads the marks on control-plane objects.

mod row;
mod sources;

use std::process::ExitCode;

use kube::core::Selector;

use self::{row::InventoryRow, sources::Search};
use crate::{
    api::{marks, parse_selector},
    cli::{
        Failure, home,
        output::{self, Format},
        scan::{self, ListedObject, ScanResult},
    },
    object::Side,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  syncer get -n team-a
  syncer get deploy,svc -A --manager helm --state observed
  syncer get -A --problems -o json")]
pub struct Args {
    /// The kinds, by any name that kubectl takes [default: all]
    #[arg(value_name = "KIND,...", value_delimiter = ',')]
    kinds: Vec<String>,
    /// The namespace, as either side calls it [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Every namespace, and the cluster-scoped kinds
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only objects that have these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = parse_selector)]
    selector: Option<Selector>,
    /// Only objects in these states
    #[arg(long, value_delimiter = ',', value_parser = ["full", "observed", "orphaned"], ignore_case = true)]
    state: Vec<String>,
    /// Only objects of these managers: argocd, flux, helm, kustomize, web-ui, none, or a release's or tool's name
    #[arg(long, value_name = "MANAGER", value_delimiter = ',')]
    manager: Vec<String>,
    /// Only objects that have a problem
    #[arg(long)]
    problems: bool,
    /// Only objects that this SyncPolicy holds
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    #[command(flatten)]
    output: output::Args,
    #[command(flatten)]
    home: home::Args,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let home = self.home.clone().open().await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| home.default_namespace());
        let search = Search {
            kinds: &self.kinds,
            namespace: if self.all_namespaces { None } else { Some(&namespace) },
            policy: self.policy.as_deref().map(home::policy_name),
        };
        let sources = search.sources(&home).await?;

        let (mut rows, mut errors) = (Vec::new(), sources.errors);
        for (cluster, mut selections) in sources.control_planes {
            for selection in &mut selections {
                selection.labels = Some(self.label_selector(search.policy));
            }
            let scan = ScanResult::<ListedObject>::run(&cluster, Side::ControlPlane, selections).await;
            if !scan.forbidden.is_empty() {
                let place =
                    search.namespace.map_or("every namespace".into(), |name| format!("namespace {name}"));
                let message = format!("you may not list {} in {place}", scan::kind_names(&scan.forbidden));
                if scan.lists.is_empty() {
                    errors.push(format!("{message}; name a namespace of yours with -n"));
                } else {
                    output::note(format_args!("{message}, so those are left out"));
                }
            }
            errors.extend(scan.errors);
            for (kind, objects) in scan.lists {
                rows.extend(objects.into_iter().map(|object| InventoryRow::new(&kind, object.metadata)));
            }
        }
        rows.sort_by(|a, b| (a.object.sort_key(), &a.policy).cmp(&(b.object.sort_key(), &b.policy)));
        rows.dedup_by(|a, b| a.object == b.object && a.policy == b.policy);

        if self.selector.is_none() {
            let is_shown = |object| rows.iter().any(|row| row.object == object && row.is_troubled());
            let unmarked: Vec<_> =
                sources.troubled.into_iter().filter(|object| !is_shown(object.clone())).collect();
            if !unmarked.is_empty() {
                output::note(format_args!(
                    "`syncer status` and `syncer orphans` also report {}, with no mark in the control plane",
                    output::short_list(unmarked, 3)
                ));
            }
        }
        rows.retain(|row| self.wants(row));
        if rows.is_empty() && errors.is_empty() && self.output.output == Format::Table {
            let place = search.namespace.map(|name| format!(" in namespace {name}")).unwrap_or_default();
            output::note(format_args!("no synced objects found{place}"));
        }
        self.output.render(&rows, || row::table(&rows))?.print()?;
        if !errors.is_empty() {
            return Err(errors.join("\n").into());
        }
        Ok(ExitCode::SUCCESS)
    }

    /// The server leaves out what no policy holds.
    fn label_selector(&self, policy: Option<&str>) -> String {
        let mut terms = vec![match policy {
            Some(name) => format!("{}={name}", marks::POLICY),
            None => marks::POLICY.into(),
        }];
        terms.extend(self.selector.iter().map(ToString::to_string));
        terms.join(",")
    }

    fn wants(&self, row: &InventoryRow) -> bool {
        let has_state = |state: &String| row.state.is_some_and(|own| own.eq_ignore_ascii_case(state));
        (self.state.is_empty() || self.state.iter().any(has_state))
            && (self.manager.is_empty() || self.manager.iter().any(|typed| row.has_manager(typed)))
            && (!self.problems || row.problem.is_some())
    }
}
