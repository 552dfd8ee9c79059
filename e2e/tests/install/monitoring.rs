//! The dashboard and the alerts ask only for metrics and labels that the operator really has.

use std::fs;

use crate::harness::prelude::*;

/// The words of a query that are neither a metric nor one of the operator's labels.
const PROMQL: &str = "absent and by histogram_quantile increase label_values last_over_time max max_over_time min \
    offset on or rate sum time unless vector without __rate_interval";
const ADDED_BY_PROMETHEUS: &str = "instance job namespace pod";

fn queries(value: &Value) -> Vec<&str> {
    match value {
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        Value::Object(fields) => fields.values().flat_map(queries).chain(value["expr"].as_str()).collect(),
        _ => Vec::new(),
    }
}

/// Checks each metric and label that `query` names against the lines of a scrape.
fn check_query(query: &str, scrape: &str) -> Result<()> {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let unquoted = query.split('"').step_by(2).flat_map(|text| text.split(is_separator));
    let words = unquoted.filter(|word| word.starts_with(|c: char| !c.is_ascii_digit()));
    let (metrics, others): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with("syncer_"));
    ensure!(!metrics.is_empty(), "{query} names no metric");
    for metric in metrics {
        let series: Vec<_> =
            scrape.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric)).collect();
        ensure!(!series.is_empty(), "{query}: there is no {metric} in\n{scrape}");
        let known = |word: &&&str| {
            PROMQL.split(' ').chain(ADDED_BY_PROMETHEUS.split(' ')).any(|known| known == **word)
        };
        for label in others.iter().filter(|word| !known(word)) {
            let has_label =
                |line: &&str| line.split(['{', ',']).any(|pair| pair.starts_with(&format!("{label}=")));
            ensure!(series.iter().all(has_label), "{query}: {metric} has no label {label}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_query_names_real_metrics_and_labels() -> Result<()> {
    let scenario = Scenario::on(&Pair::with_own_control_plane().await?, "monitoring", Layout::Hub).await?;
    scenario.home().install_all_crds().await?;
    let template = json!({"kinds": [WIDGET.entry()], "namespaces": {"include": ["a"], "controlPlanePrefix": "{workspace}-"}});
    let set = merged(labels(json!({TEST_LABEL: scenario.name})), json!({"spec": {"template": template}}));
    scenario.home().objects(SYNC_POLICY_SET, "").create("empty", set).await?;
    let spec = json!({"from": {"namespace": "default"}, "to": {"set": "empty", "namespaces": ["a"]}});
    let fan_out = merged(labels(json!({TEST_LABEL: scenario.name})), json!({"spec": spec}));
    scenario.home().objects(SYNC_FAN_OUT, "").create("empty", fan_out).await?;
    let (control_plane, _) = scenario.sides(WIDGET);
    for (name, label) in [("written", "full"), ("orphan", "observed"), ("problem", "Full")] {
        control_plane.create(name, labelled(label, json!({}))).await?;
    }
    let operator = scenario.sync(&[WIDGET]).await?;

    let dashboard: Value = serde_json::from_str(&fs::read_to_string("config/monitoring/dashboard.json")?)?;
    let alerts: Value = serde_saphyr::from_str(&fs::read_to_string("config/monitoring/alerts.yaml")?)?;
    let variable = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let all = [queries(&dashboard), queries(&alerts), vec![variable]];
    assert!(all.iter().all(|queries| !queries.is_empty()));
    let scrape = eventually("every query finds its series", async || {
        let (_, scrape) = operator.get("/metrics").await?;
        all.iter().flatten().try_for_each(|query| check_query(query, &scrape))?;
        for compared in [r#"state="orphaned""#, r#"result="ok""#] {
            ensure!(scrape.contains(compared), "no series has {compared}");
        }
        Ok(scrape)
    })
    .await?;

    assert!(check_query("syncer_object", &scrape).is_err());
    assert!(check_query("sum by (reason) (syncer_objects)", &scrape).is_err());
    Ok(())
}
