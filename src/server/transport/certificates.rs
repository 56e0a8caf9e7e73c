//! A listener's TLS settings, kept in step with their files.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::client::read_chain;
use crate::files::read_file;
use crate::server::telemetry::{self, ReloadOutcome};

/// The files are polled, which works however they are replaced: in place, by renaming, or by a kubelet's swap of links.
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The PEM files of a listener.
#[derive(Clone)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// With this, a client must present a certificate that one of these has signed.
    pub client_ca: Option<PathBuf>,
}

/// The TLS settings from the last good set of files.
pub struct Certificates(ArcSwap<ServerConfig>);

impl Certificates {
    /// Loads the files, and reloads them when they change for as long as the result lives.
    pub fn load(files: TlsFiles) -> anyhow::Result<Arc<Self>> {
        let contents = files.contents();
        let certificates = Arc::new(Self(ArcSwap::from_pointee(files.config()?)));
        let handle = Arc::downgrade(&certificates);
        std::thread::Builder::new()
            .name("certificates".into())
            .spawn(move || files.reload_on_change(contents, &handle))?;
        Ok(certificates)
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.load_full().into()
    }
}

/// The bytes of each file, or `None` for one that cannot be read.
type FileContents = Vec<Option<Vec<u8>>>;

impl TlsFiles {
    fn contents(&self) -> FileContents {
        let paths = [&self.cert, &self.key].into_iter().chain(&self.client_ca);
        paths.map(|path| std::fs::read(path).ok()).collect()
    }

    /// Half way through a rotation the files do not belong together, so the last good ones stay in use.
    fn reload_on_change(&self, mut last_contents: FileContents, certificates: &Weak<Certificates>) {
        while let Some(certificates) = certificates.upgrade() {
            std::thread::sleep(CHECK_EVERY);
            let contents = self.contents();
            if contents == last_contents {
                continue;
            }
            last_contents = contents;

            match self.config() {
                Ok(config) => {
                    certificates.0.store(Arc::new(config));
                    telemetry::count_reload(ReloadOutcome::Loaded);
                    tracing::info!(cert = ?self.cert, "reloaded the certificates");
                }
                Err(error) => {
                    telemetry::count_reload(ReloadOutcome::Failed);
                    tracing::warn!(error = format!("{error:#}"), "keeping the old certificates");
                }
            }
        }
    }

    fn config(&self) -> anyhow::Result<ServerConfig> {
        #[expect(deprecated, reason = "kube and tonic use ring, and find no provider if a second one is built in")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let verifier = self.client_verifier(provider.clone())?;

        let cert_path = self.cert.display();
        let key_path = self.key.display();
        let key = PrivateKeyDer::from_pem_slice(read_file(&self.key)?.as_bytes())
            .with_context(|| format!("{key_path} has no unencrypted private key in PEM"))?;
        let chain = read_chain(&self.cert)?;

        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .with_context(|| format!("{cert_path} and {key_path} are not a certificate and its key"))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    fn client_verifier(&self, provider: Arc<CryptoProvider>) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
        let Some(path) = &self.client_ca else { return Ok(WebPkiClientVerifier::no_client_auth()) };
        let mut roots = RootCertStore::empty();
        for authority in read_chain(path)? {
            roots.add(authority).with_context(|| format!("cannot trust {}", path.display()))?;
        }
        Ok(WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?)
    }
}
