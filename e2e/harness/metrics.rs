//! What an operator serves at `/metrics`.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};

use super::operator::get;
use super::{Kind, Operator, eventually};

pub struct Metrics(pub String);

impl Operator {
    pub async fn metrics(&self) -> Result<Metrics> {
        Metrics::scrape(self.address()).await
    }

    /// Waits until the series that have these labels add up to `value`.
    pub async fn wait_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) -> Result<()> {
        eventually(&format!("{name}{labels:?} is {value}"), async || {
            let sum = self.metrics().await?.sum(name, labels)?;
            ensure!(sum == value, "it is {sum}");
            Ok(())
        })
        .await
    }
}

impl Metrics {
    pub(super) async fn scrape(address: SocketAddr) -> Result<Self> {
        let (code, text) = get(address, "/metrics").await?;
        ensure!(code == 200, "/metrics answers {code}");
        Ok(Self(text))
    }

    /// The sum of the series that have these labels. There must be one.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        let wanted = |series: &str| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")))
        };
        let samples = self.0.lines().filter_map(|line| line.rsplit_once(' '));
        let values =
            samples.filter(|(series, _)| wanted(series)).filter_map(|(_, value)| value.parse::<f64>().ok());
        values.reduce(|a, b| a + b).with_context(|| format!("there is no {name}{labels:?} in:\n{}", self.0))
    }
}

impl Kind {
    /// As metrics and logs spell it.
    pub fn label(self) -> String {
        match self.group_and_version().0 {
            "" => self.kind.into(),
            group => format!("{}.{group}", self.kind),
        }
    }
}
