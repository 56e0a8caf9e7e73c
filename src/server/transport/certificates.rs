//! A listener's TLS settings, kept in step with their files.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::client::read_chain;
use crate::files::read_file;
use crate::server::telemetry;

/// Reading the files works however they are replaced: in place, by renaming, or by a kubelet's swap of links.
const CHECK_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// With this, a client must present a certificate that one of these has signed.
    pub client_ca: Option<PathBuf>,
}

pub struct Certificates(ArcSwap<ServerConfig>);

impl Certificates {
    /// Follows the files for as long as the result lives.
    pub fn load(files: TlsFiles) -> anyhow::Result<Arc<Self>> {
        let seen = files.contents();
        let certificates = Arc::new(Self(ArcSwap::from_pointee(files.config()?)));
        let followed = Arc::downgrade(&certificates);
        std::thread::Builder::new().name("certificates".into()).spawn(move || files.follow(seen, &followed))?;
        Ok(certificates)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.load_full().into()
    }
}

impl TlsFiles {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        [&self.cert, &self.key].into_iter().chain(&self.client_ca).map(|path| std::fs::read(path).ok()).collect()
    }

    /// Files that are half way through a rotation do not make a whole, so the last good ones stay in use.
    fn follow(&self, mut seen: Vec<Option<Vec<u8>>>, certificates: &Weak<Certificates>) {
        while let Some(certificates) = certificates.upgrade() {
            std::thread::sleep(CHECK_EVERY);
            if std::mem::replace(&mut seen, self.contents()) == seen {
                continue;
            }
            let reloaded = self.config().map(|config| certificates.0.store(Arc::new(config)));
            telemetry::count_reload(reloaded.is_ok());
            match reloaded {
                Ok(()) => tracing::info!(cert = ?self.cert, "reloaded the certificates"),
                Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the old certificates"),
            }
        }
    }

    fn config(&self) -> anyhow::Result<ServerConfig> {
        #[expect(deprecated, reason = "kube and tonic use ring, and find no provider if a second one is built in")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let (mut roots, unusable) = (RootCertStore::empty(), || format!("cannot trust {}", path.display()));
                read_chain(path)?.into_iter().try_for_each(|it| roots.add(it)).with_context(unusable)?;
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?
            }
        };
        let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let (cert, key) = (self.cert.display(), self.key.display());
        let private = PrivateKeyDer::from_pem_slice(read_file(&self.key)?.as_bytes());
        let private = private.with_context(|| format!("{key} has no unencrypted private key in PEM"))?;
        let config = builder.with_client_cert_verifier(verifier).with_single_cert(read_chain(&self.cert)?, private);
        let mut config = config.with_context(|| format!("{cert} and {key} are not a certificate and its key"))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }
}
