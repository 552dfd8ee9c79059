//! Where the long-running commands write their logs.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// How log lines are written to standard error; RUST_LOG sets their level
    #[arg(long, env = "SYNCER_LOG_FORMAT", value_enum, default_value = "text")]
    log_format: LogFormat,
}

impl Args {
    pub fn start(&self) {
        // kube logs response bodies that it cannot parse, and those may hold a Secret's values.
        let wanted = std::env::var("RUST_LOG").unwrap_or_else(|_| "info".into());
        let filter = EnvFilter::new(format!("{wanted},kube_client=off"));
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Json => logs.json().flatten_event(true).with_target(false).init(),
            LogFormat::Text => {
                let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                logs.with_ansi(colour).with_target(false).init();
            }
        }
    }
}
