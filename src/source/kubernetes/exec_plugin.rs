//! Runs a kubeconfig's exec plugin, which prints a token or a client certificate.
//!
//! kube can do this too. But it runs the plugin three times for each client, and for each request in a token's last
//! minute, and never after a 401. A plugin can take seconds or ask for a second factor, so Landfall runs it itself.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use landfall_core::words::quote_safely;
use serde::Deserialize;
use serde_json::json;

#[derive(Deserialize)]
struct ExecCredential {
    status: Credentials,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Credentials {
    token: String,
    /// This and the key are in PEM.
    client_certificate_data: String,
    client_key_data: String,
    expiration_timestamp: Option<Time>,
}

/// Replaces the user's exec plugin, if there is one, with what it prints. Returns when that expires.
pub fn replace_with_credentials(user: &mut AuthInfo) -> anyhow::Result<Option<Timestamp>> {
    let Some(plugin) = user.exec.take() else { return Ok(None) };

    // As in kubectl, credentials that the kubeconfig itself gives come first.
    let has_token = user.token.is_some() || user.token_file.is_some();
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    if has_token || has_certificate || user.username.is_some() {
        return Ok(None);
    }

    let program = plugin.command.as_deref().context("the kubeconfig's exec plugin has no command")?;
    let credentials =
        run(program, &plugin).with_context(|| format!("the exec plugin {} failed", quote_safely(program)))?;

    if !credentials.token.is_empty() {
        user.token = Some(credentials.token.into());
    }
    if !credentials.client_certificate_data.is_empty() {
        user.client_certificate_data = Some(BASE64.encode(credentials.client_certificate_data));
        user.client_key_data = Some(BASE64.encode(credentials.client_key_data).into());
    }
    Ok(credentials.expiration_timestamp.map(|Time(timestamp)| timestamp))
}

fn run(program: &str, plugin: &ExecConfig) -> anyhow::Result<Credentials> {
    let is_interactive = is_interactive(plugin)?;
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = serde_json::to_value(cluster)?;
    }

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten());
    for variable in plugin.env.iter().flatten() {
        if let (Some(name), Some(value)) = (variable.get("name"), variable.get("value")) {
            command.env(name, value);
        }
    }
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() });
    command.stderr(Stdio::inherit());

    let output = match (command.output(), &plugin.install_hint) {
        (Err(error), Some(hint)) if error.kind() == io::ErrorKind::NotFound => bail!("{error}. {}", quote_safely(hint)),
        (outcome, _) => outcome?,
    };
    ensure!(output.status.success(), "it ended with {}", output.status);

    // A parser's error could quote the token, so it is not passed on.
    let as_json = serde_json::from_slice(&output.stdout).ok();
    let printed: Option<ExecCredential> = as_json.or_else(|| serde_saphyr::from_slice(&output.stdout).ok());
    let credentials = printed.context("it did not print an ExecCredential with a status")?.status;

    let has_certificate = !credentials.client_certificate_data.is_empty() && !credentials.client_key_data.is_empty();
    ensure!(!credentials.token.is_empty() || has_certificate, "it gave neither a token nor a certificate and its key");
    Ok(credentials)
}

/// Whether the plugin may read standard input, which could otherwise be a manifest on its way to Landfall.
fn is_interactive(plugin: &ExecConfig) -> anyhow::Result<bool> {
    let has_terminal = io::stdin().is_terminal();
    match plugin.interactive_mode {
        Some(ExecInteractiveMode::Never) => Ok(false),
        Some(ExecInteractiveMode::Always) if !has_terminal => bail!("it needs a terminal on standard input"),
        _ => Ok(has_terminal),
    }
}
