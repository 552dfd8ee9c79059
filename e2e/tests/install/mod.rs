//! What ships in `config/`: the chart, the manifests rendered from it, and the GitOps and monitoring files.

mod chart;
mod gitops;
mod monitoring;
mod rendered;
