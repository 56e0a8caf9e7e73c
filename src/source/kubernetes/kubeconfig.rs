//! Finds the API server and the user that kubectl would use.
//!
//! kube parses and merges the files. The choices that follow are made here, because kube refuses some kubeconfigs that
//! kubectl takes: a missing file in `$KUBECONFIG`, an empty string for an absent field, a `server` without a scheme.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, ensure};
use http::Uri;
use itertools::Itertools;
use kube::config::{AuthInfo, Cluster, Context, ExecAuthCluster, InClusterError, Kubeconfig, KubeconfigError};
use landfall_core::words::quote_safely;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::proxy;

/// A JWT whose only claim is `{"exp":0}`.
const EXPIRED_ID_TOKEN: &str = "e30.eyJleHAiOjB9.";

#[derive(Debug, thiserror::Error)]
#[error("no kubeconfig has a current context, and a pod's service account cannot be used ({0})")]
struct NothingConfigured(InClusterError);

/// As [`find_config`], for the cluster that is to be asked about.
pub async fn config(path: Option<&Path>, context: Option<String>) -> anyhow::Result<kube::Config> {
    find_config(path, context.as_deref()).map_err(|error| {
        if error.is::<NothingConfigured>() {
            error.context("no cluster to ask: give --cluster FILE, --kubeconfig FILE or --demo")
        } else {
            error
        }
    })
}

/// Reads the given file, or else `$KUBECONFIG` or `~/.kube/config`. With none of those, uses a pod's service account.
pub fn find_config(path: Option<&Path>, context: Option<&str>) -> anyhow::Result<kube::Config> {
    let paths = match path {
        Some(path) => vec![path.to_owned()],
        None => default_paths().into_iter().filter(|path| path.exists()).collect(),
    };

    let mut merged = Kubeconfig::default();
    for path in &paths {
        let merging = read(path).and_then(|file| Ok(merged.merge(file)?));
        merged = merging.with_context(|| format!("cannot use the kubeconfig {}", path.display()))?;
    }

    if path.is_none() && context.is_none() && merged.current_context.is_none() {
        return kube::Config::incluster().map_err(|error| NothingConfigured(error).into());
    }

    ensure!(!paths.is_empty(), "cannot use that context: there is no kubeconfig");
    let files = paths.iter().map(|path| path.display()).join(", ");
    resolve(&merged, context).with_context(|| format!("cannot use the kubeconfig {files}"))
}

fn default_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG") {
        Some(list) if !list.is_empty() => env::split_paths(&list).collect(),
        _ => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    }
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let mut file = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser's own message shows the lines around the fault, which can hold a token or a key.
        KubeconfigError::Parse(error) => {
            anyhow!("it is not a valid kubeconfig: {}", quote_safely(error.without_snippet()))
        }
        KubeconfigError::ReadConfig(error, _path) => error.into(),
        other => other.into(),
    })?;

    // An empty one must not hide that of a later file.
    clear_if_empty(&mut file.current_context);
    Ok(file)
}

fn clear_if_empty(field: &mut Option<String>) {
    field.take_if(|text| text.is_empty());
}

fn resolve(kubeconfig: &Kubeconfig, context_name: Option<&str>) -> anyhow::Result<kube::Config> {
    let context = find_context(kubeconfig, context_name)?;
    let cluster = find_cluster(kubeconfig, &context.cluster)?;
    let mut user = find_user(kubeconfig, context);

    // With the authority's certificates read from their file, this is also what an exec plugin may ask to be told.
    let loaded_cluster = ExecAuthCluster::try_from(&cluster)?;
    let authority = loaded_cluster.certificate_authority_data.as_deref().map(parse_certificates).transpose()?;
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(loaded_cluster);
    }

    let server = cluster.server.as_deref().context("its cluster has no server")?;
    let skips_verification = cluster.insecure_skip_tls_verify.unwrap_or(false);
    let has_certificate = user.client_certificate.is_some() || user.client_certificate_data.is_some();
    let url = if server.contains("://") {
        parse_server(server)?
    } else if authority.is_some() || has_certificate || skips_verification {
        parse_server(&format!("https://{server}"))?
    } else {
        // This is the address of `kubectl proxy` or the like. As with kubectl, no credentials go to it in the clear.
        user = AuthInfo::default();
        parse_server(&format!("http://{server}"))?
    };

    let mut config = kube::Config::new(url);
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), |name| env::var(name).ok())?;
    config.root_cert = authority;
    config.accept_invalid_certs = skips_verification;
    config.tls_server_name = cluster.tls_server_name;
    config.disable_compression = cluster.disable_compression.unwrap_or(false);
    config.auth_info = user;
    if let Some(namespace) = context.namespace.as_ref().filter(|namespace| !namespace.is_empty()) {
        config.default_namespace.clone_from(namespace);
    }
    Ok(config)
}

fn find_context<'a>(kubeconfig: &'a Kubeconfig, name: Option<&str>) -> anyhow::Result<&'a Context> {
    let known = || match kubeconfig.contexts.as_slice() {
        [] => "it has no contexts".to_owned(),
        contexts => format!("it has {}", quote_safely(contexts.iter().map(|named| &named.name).join(", "))),
    };

    let name = name.or(kubeconfig.current_context.as_deref());
    let name = name.with_context(|| format!("it has no current-context, so give --context NAME; {}", known()))?;

    let named = kubeconfig.contexts.iter().find(|named| named.name == name);
    let context = named.and_then(|named| named.context.as_ref());
    context.with_context(|| format!("there is no context named {}; {}", quote_safely(name), known()))
}

fn find_cluster(kubeconfig: &Kubeconfig, name: &str) -> anyhow::Result<Cluster> {
    let named = kubeconfig.clusters.iter().find(|named| named.name == name);
    let cluster = named.and_then(|named| named.cluster.clone());
    let mut cluster = cluster.with_context(|| format!("there is no cluster named {}", quote_safely(name)))?;

    clear_if_empty(&mut cluster.server);
    clear_if_empty(&mut cluster.certificate_authority_data);
    clear_if_empty(&mut cluster.proxy_url);
    clear_if_empty(&mut cluster.tls_server_name);
    clear_if_empty_path(&mut cluster.certificate_authority);
    Ok(cluster)
}

/// As with kubectl, a context whose user is missing is anonymous.
fn find_user(kubeconfig: &Kubeconfig, context: &Context) -> AuthInfo {
    let named = kubeconfig.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
    let mut user = named.and_then(|named| named.auth_info.clone()).unwrap_or_default();

    clear_if_empty(&mut user.username);
    clear_if_empty(&mut user.impersonate);
    clear_if_empty(&mut user.client_certificate_data);
    clear_if_empty_path(&mut user.client_certificate);
    clear_if_empty_path(&mut user.client_key);
    clear_if_empty_path(&mut user.token_file);

    // kube insists on two keys that kubectl does without. A public client has no secret, and a refresh gives the token.
    if let Some(provider) = user.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
        provider.config.entry("client-secret".into()).or_default();
        provider.config.entry("id-token".into()).or_insert_with(|| EXPIRED_ID_TOKEN.into());
    }
    user
}

/// kube has already joined each relative path to the kubeconfig's folder, so an empty one ends in a separator.
fn clear_if_empty_path(field: &mut Option<String>) {
    field.take_if(|path| path.is_empty() || path.ends_with(std::path::MAIN_SEPARATOR));
}

fn parse_server(server: &str) -> anyhow::Result<Uri> {
    let url: Uri = server.parse().with_context(|| format!("its server {} is not a URL", quote_safely(server)))?;
    let is_http = matches!(url.scheme_str(), Some("http" | "https"));
    ensure!(is_http, "its server {} must begin with https:// or http://", quote_safely(server));
    Ok(url)
}

fn parse_certificates(pem: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = certificates.context("its certificate authority is not in PEM")?;
    ensure!(!certificates.is_empty(), "its certificate authority has no certificate in PEM");
    Ok(certificates.iter().map(|certificate| certificate.to_vec()).collect())
}
