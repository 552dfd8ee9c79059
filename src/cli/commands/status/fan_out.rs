//! The progress of fan-outs.

use kube::ResourceExt;
use serde::Serialize;

use super::{CONDITION_HEADINGS, condition, problems};
use crate::{
    api::{FanOutSummary, SyncFanOut, SyncFanOutStatus},
    cli::{
        Failure,
        home::{self, HOME, Home},
        output::{BAD, BOLD, GOOD, NOTABLE, Text, cell},
    },
    cluster::Resource,
};

#[derive(PartialEq, Serialize)]
pub struct FanOutOutput {
    pub name: String,
    generation: i64,
    pub set: String,
    #[serde(flatten)]
    status: SyncFanOutStatus,
}

/// Somebody who may not read them, or a cluster without their CRD, has none.
pub async fn read(home: &Home) -> Result<Vec<FanOutOutput>, Failure> {
    let listed = match home::list_as::<SyncFanOut>(home.cluster(), &Resource::fan_outs().within("")).await {
        Err(error) if !matches!(error.code(), Some(403 | 404)) => return Err(error.not_ready(HOME).into()),
        listed => listed.unwrap_or_default(),
    };
    let output = |fan_out: SyncFanOut| FanOutOutput {
        name: fan_out.name_any(),
        generation: fan_out.metadata.generation.unwrap_or_default(),
        set: fan_out.spec.to.set,
        status: fan_out.status.unwrap_or_default(),
    };
    Ok(listed.into_iter().map(output).collect())
}

pub fn table(fan_outs: &[FanOutOutput]) -> Text {
    let row = |FanOutOutput { name, generation, status, .. }: &FanOutOutput| {
        let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
        let mut cells = match ready.filter(|_| status.observed_generation == *generation) {
            Some(ready) if ready.status == "True" => {
                vec![cell(name), (GOOD, "True".into()), cell(&ready.reason)]
            }
            Some(ready) => vec![cell(name), (BAD, "False".into()), cell(&ready.reason)],
            None => vec![cell(name), (BAD, "Unknown".into()), cell("Unseen")],
        };
        let FanOutSummary { templates, targets, current, waiting, problems, unwanted } =
            status.summary.unwrap_or_default();
        cells.push(cell(status.wave.map_or("-".into(), |wave| wave.to_string())));
        cells.extend([templates, targets, current, waiting, problems, unwanted].map(cell));
        cells
    };
    let headings = [
        "FAN-OUT",
        "READY",
        "STATUS",
        "WAVE",
        "TEMPLATES",
        "TARGETS",
        "CURRENT",
        "WAITING",
        "PROBLEMS",
        "UNWANTED",
    ];
    let mut text = Text::default();
    text.table(&headings, fan_outs.iter().map(row));
    text
}

pub fn details(fan_out: &FanOutOutput) -> Text {
    let (mut text, status) = (Text::default(), &fan_out.status);
    text.line(BOLD, format_args!("SyncFanOut {}", fan_out.name));
    if status.observed_generation < fan_out.generation {
        text.line(NOTABLE, "No operator has seen its latest spec; check that one runs and selects it.");
    }
    text.append(&table(std::slice::from_ref(fan_out))).gap();
    text.table(&CONDITION_HEADINGS, status.conditions.iter().map(condition))
        .append(&problems(&status.problems));
    text
}
