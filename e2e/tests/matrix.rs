//! Every combination of labels on the two sides, in both layouts.

use crate::harness::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Absent,
    Unlabelled,
    Full,
    Observed,
    Mistyped,
}

use Side::{Absent, Full, Mistyped, Observed, Unlabelled};

const SIDES: [Side; 5] = [Absent, Unlabelled, Full, Observed, Mistyped];
const IN_CONTROL_PLANE: u32 = 1;
const IN_WORKSPACE: u32 = 2;

impl Side {
    fn label(self) -> Option<&'static str> {
        match self {
            Absent | Unlabelled => None,
            Full => Some("full"),
            Observed => Some("observed"),
            Mistyped => Some("Full"),
        }
    }

    async fn create(self, objects: &Objects, name: &str, content: u32) -> Result<Value> {
        if self == Absent {
            return Ok(Value::Null);
        }
        objects.create(name, merged(size(content), labels(json!({MANAGEMENT_POLICY: self.label()})))).await
    }
}

#[tokio::test]
async fn an_agent_follows_the_matrix() -> Result<()> {
    follows_the_matrix("matrix-agent", Layout::Agent).await
}

#[tokio::test]
async fn a_hub_follows_the_matrix() -> Result<()> {
    follows_the_matrix("matrix-hub", Layout::Hub).await
}

async fn follows_the_matrix(name: &str, layout: Layout) -> Result<()> {
    let t = Scenario::on(&Pair::shared().await?, name, layout).await?;
    let (cp, ws) = t.sides(WIDGET);
    let mut pairs = Vec::new();
    for (above, below) in SIDES.into_iter().flat_map(|above| SIDES.map(|below| (above, below))) {
        let name = format!("{above:?}-{below:?}").to_lowercase();
        above.create(&cp, &name, IN_CONTROL_PLANE).await?;
        let original = below.create(&ws, &name, IN_WORKSPACE).await?;
        pairs.push((name, above, below, original));
    }
    let (_, ws_audit) = t.audits().await?;
    let _operator = t.sync(&[WIDGET]).await?;
    t.wait_status(json!({
        "summary": {"kinds": 1, "full": 6, "observed": 15, "orphaned": 2, "problems": 9},
        "orphans": [
            {"name": "absent-full", "reason": "MissingInControlPlane"},
            {"name": "observed-absent", "reason": "MissingInWorkspace"},
        ],
    }))
    .await?;
    t.settle().await?;

    for (name, above, below, original) in &pairs {
        let marks = |state: &str, label: Option<&str>, finalizers: &[&str]| {
            let labels = json!({STATE: state, POLICY: t.name, MANAGEMENT_POLICY: label});
            json!({"metadata": {"labels": labels, "finalizers": finalizers}})
        };
        match (above, below) {
            (Absent, Absent) => tokio::try_join!(cp.assert_absent(name), ws.assert_absent(name)).map(drop)?,
            (Absent, Full) => {
                tokio::try_join!(cp.assert_absent(name), ws.assert_untouched(original)).map(drop)?
            }
            (Mistyped, Absent) => ws.assert_absent(name).await?,
            (Observed, Absent) => {
                cp.assert(name, marks("orphaned", Some("observed"), &[])).await?;
                ws.assert_absent(name).await?;
            }
            (_, Full) | (Unlabelled | Full, Absent) => {
                cp.assert(name, marks("full", above.label(), &[FINALIZER])).await?;
                cp.assert(name, size(IN_CONTROL_PLANE)).await?;
                ws.assert(name, labelled("full", size(IN_CONTROL_PLANE))).await?;
            }
            (_, Unlabelled | Observed | Mistyped) => {
                cp.assert(name, marks("observed", above.label().or(Some("observed")), &[])).await?;
                cp.assert(name, size(IN_WORKSPACE)).await?;
                ws.assert_untouched(original).await?;
                ws_audit.named(name).assert_no_writes().await?;
            }
        }
        if *above == Mistyped || *below == Mistyped {
            mentions(cp.wait_problem(name, "InvalidLabel").await?, &["Full"])?;
        }
    }
    ws_audit.of(EVENT).in_namespace(&t.name).assert_no_writes().await
}

#[tokio::test]
async fn modes_leave_the_other_behaviour_alone() -> Result<()> {
    let t = Scenario::new("modes").await?;
    let kinds = [WIDGET.with(json!({"modes": ["observed"]})), GADGET.with(json!({"modes": ["full"]}))];
    let _operator = t.run(json!({"kinds": kinds})).await?;
    let ((cp_widgets, ws_widgets), (cp_gadgets, ws_gadgets)) = (t.sides(WIDGET), t.sides(GADGET));

    cp_widgets.create("pushed", size(1)).await?;
    ws_gadgets.create("local", size(1)).await?;
    t.mirror(WIDGET, "allowed", size(1)).await?;
    t.push(GADGET, "allowed", size(1)).await?;

    cp_widgets.wait_problem("pushed", "ModeNotAllowed").await?;
    t.settle().await?;
    t.wait_status(json!({"problems": [{"name": "pushed", "reason": "ModeNotAllowed"}]})).await?;
    cp_widgets.assert("pushed", json!({"metadata": {"finalizers": []}})).await?;
    ws_widgets.assert_absent("pushed").await?;
    cp_gadgets.assert_absent("local").await
}

#[tokio::test]
async fn a_child_that_inherited_the_label_full_is_only_mirrored() -> Result<()> {
    let t = Scenario::new("inherited-label").await?;
    let _operator = t.sync(&[WIDGET]).await?;
    let (cp, ws) = t.sides(WIDGET);
    let parent = t.push(WIDGET, "parent", size(1)).await?;
    let owner = WIDGET.with(json!({"name": "parent", "uid": parent["metadata"]["uid"], "controller": true}));
    let child = labelled("full", json!({"metadata": {"ownerReferences": [owner]}}));
    let child = t.mirror(WIDGET, "child", child).await?;

    cp.delete("child").await?;
    cp.wait_for("child", state("observed")).await?;
    ws.assert_untouched(&child).await
}
