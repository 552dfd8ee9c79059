//! Runs a kubeconfig's exec plugin.
//!
//! kube can run one too, but with no deadline, without renewing a certificate that it gives, and with
//! errors that quote its output.

use std::{
    io::{self, IsTerminal},
    process::{Output, Stdio},
    time::Duration,
};

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use super::error::UnusableKubeconfig;

/// For a plugin that no person is answering.
const DEADLINE: Duration = Duration::from_secs(60);

/// Held by the plugin that may be asking a person something, so that no two ask at once.
static TERMINAL: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub fn is_plugin_asking() -> bool {
    TERMINAL.try_lock().is_err()
}

/// The status of an ExecCredential.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Issued {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

pub async fn run(plugin: &ExecConfig) -> Result<Issued, UnusableKubeconfig> {
    let Some(program) = &plugin.command else {
        return Err(UnusableKubeconfig::invalid("its exec plugin has no command"));
    };
    // Only the program is named, because its arguments and its output may hold a secret.
    let failed = |why: String| UnusableKubeconfig::NotIssued(format!("the exec plugin {program} {why}"));
    let output = match output(program, plugin).await {
        Ok(output) => output,
        Err(error) if error.kind() == io::ErrorKind::TimedOut => {
            return Err(failed(format!("did not finish in {} s", DEADLINE.as_secs())));
        }
        Err(error) => return Err(failed(format!("cannot be run: {error}"))),
    };
    if !output.status.success() {
        return Err(failed(format!("failed with {}", output.status)));
    }
    parse(&output.stdout)
        .ok_or_else(|| failed("printed no ExecCredential with a token or certificate".into()))
}

async fn output(program: &str, plugin: &ExecConfig) -> io::Result<Output> {
    let interactive =
        plugin.interactive_mode != Some(ExecInteractiveMode::Never) && io::stdin().is_terminal();
    let mut spec = json!({"interactive": interactive});
    if let Some(cluster) = &plugin.cluster {
        spec["cluster"] = json!(cluster);
    }
    let input = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec});

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    for variable in plugin.env.iter().flatten() {
        if let (Some(name), Some(value)) = (variable.get("name"), variable.get("value")) {
            command.env(name, value);
        }
    }
    command.env("KUBERNETES_EXEC_INFO", input.to_string());
    command.stdin(if interactive { Stdio::inherit() } else { Stdio::null() });
    // Prompts and the plugin's own account of a failure go to standard error, as under kubectl.
    command.stdout(Stdio::piped()).stderr(Stdio::inherit()).kill_on_drop(true);
    let _terminal = if interactive { Some(TERMINAL.lock().await) } else { None };
    let finished = command.spawn()?.wait_with_output();
    if interactive { finished.await } else { tokio::time::timeout(DEADLINE, finished).await? }
}

fn parse(stdout: &[u8]) -> Option<Issued> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Issued,
    }
    let mut issued = serde_saphyr::from_slice::<ExecCredential>(stdout).ok()?.status;
    for field in [&mut issued.token, &mut issued.client_certificate_data, &mut issued.client_key_data] {
        field.take_if(|value| value.is_empty());
    }
    if issued.token.is_none() && issued.client_certificate_data.is_none() {
        return None;
    }
    Some(issued)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> ExecConfig {
        ExecConfig {
            command: Some("sh".into()),
            args: Some(vec!["-c".into(), script.into()]),
            interactive_mode: Some(ExecInteractiveMode::Never),
            ..ExecConfig::default()
        }
    }

    #[tokio::test]
    async fn a_failure_names_the_program_but_not_its_arguments_or_output() {
        let missing = ExecConfig { command: Some("/no/such/plugin".into()), ..shell("hunter2") };
        for (plugin, expected) in [
            (shell("echo hunter2; exit 255"), "sh failed with exit status: 255"),
            (shell("echo hunter2"), "sh printed no ExecCredential"),
            (shell(r#"echo '{"status": {"token": ""}}' # hunter2"#), "sh printed no ExecCredential"),
            (missing, "/no/such/plugin cannot be run"),
        ] {
            let Err(UnusableKubeconfig::NotIssued(message)) = run(&plugin).await else {
                panic!("{expected}")
            };
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
