//! Asks the API server whose a token is and what it may do, and remembers the answers for a while.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::{Api, PostParams};
use landfall_core::model::Text;
use landfall_core::visibility::PodVisibility;
use landfall_core::words::quote_safely;
use moka::future::Cache;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, watch};
use tonic::Status;

use crate::server::telemetry::{self, Shed};

/// Of tokens, and of decisions.
const MAX_REMEMBERED: u64 = 10_000;
/// How long a revoked token or permission still works.
const REMEMBER_ADMISSION: Duration = Duration::from_secs(60);
/// How long a new permission to call takes to work.
const REMEMBER_REFUSAL: Duration = Duration::from_secs(5);
/// A flood of made-up tokens must not become a flood at the API server.
const MAX_REVIEWS_AT_ONCE: usize = 64;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
/// After a timeout, reviews fail at once for this long, so that an answer about many namespaces waits only once.
const REST_AFTER_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Permission {
    Ask,
    Subscribe,
    /// In one namespace, or in all.
    ListPods(Option<Text>),
}

impl Permission {
    /// The API group, resource and verb of the RBAC rule that grants it.
    fn rule(&self) -> [&'static str; 3] {
        match self {
            Self::Ask => ["landfall", "placements", "get"],
            Self::Subscribe => ["landfall", "snapshots", "watch"],
            Self::ListPods(_) => ["", "pods", "list"],
        }
    }
}

/// Stands for a token, so that none outlives its call.
type Digest = [u8; 32];

struct Caller {
    digest: Digest,
    user: UserInfo,
}

pub struct Reviewer {
    client: kube::Client,
    /// Empty for the API server's own.
    audiences: Vec<String>,
    callers: Cache<Digest, Option<Arc<Caller>>>,
    decisions: Cache<(Digest, Permission), bool>,
    turns: Semaphore,
    rests_until: watch::Sender<Instant>,
}

/// Says whether an answer lets its caller in, if only with names hidden.
struct ByAnswer<K, V>(fn(&K, &V) -> bool);

impl<K, V> moka::Expiry<K, V> for ByAnswer<K, V> {
    fn expire_after_create(&self, question: &K, answer: &V, _: Instant) -> Option<Duration> {
        Some(if self.0(question, answer) { REMEMBER_ADMISSION } else { REMEMBER_REFUSAL })
    }
}

impl Reviewer {
    pub fn new(config: kube::Config, audiences: Vec<String>) -> anyhow::Result<Self> {
        let knows_caller = ByAnswer(|_, caller: &Option<_>| caller.is_some());
        let lets_in = ByAnswer(|(_, asked): &(_, _), &yes: &bool| yes || matches!(asked, Permission::ListPods(_)));
        Ok(Self {
            client: config.try_into().context("cannot use the API server that checks tokens")?,
            audiences,
            callers: Cache::builder().max_capacity(MAX_REMEMBERED).expire_after(knows_caller).build(),
            decisions: Cache::builder().max_capacity(MAX_REMEMBERED).expire_after(lets_in).build(),
            turns: Semaphore::new(MAX_REVIEWS_AT_ONCE),
            rests_until: watch::Sender::new(Instant::now()),
        })
    }

    /// The audience asks the API server about namespaces as they come up, so it must be used off the async threads.
    pub async fn admit(self: Arc<Self>, token: &str, needed: Permission) -> Result<PodVisibility, Status> {
        let unknown = || Status::unauthenticated("the API server does not accept this token");
        let caller = self.identify(token).await?.ok_or_else(unknown)?;
        if !self.allows(&caller, needed.clone()).await? {
            let (user, [group, resource, verb]) = (caller.user.username.as_deref().unwrap_or_default(), needed.rule());
            return Err(Status::permission_denied(format!(
                r#"{} may not make this call: bind it a ClusterRole with the rule {{apiGroups: ["{group}"], resources: ["{resource}"], verbs: ["{verb}"]}}"#,
                quote_safely(user)
            )));
        }
        if self.allows(&caller, Permission::ListPods(None)).await.unwrap_or(false) {
            return Ok(PodVisibility::default());
        }
        let runtime = tokio::runtime::Handle::current();
        Ok(PodVisibility::restricted(move |namespace| {
            runtime.block_on(self.allows(&caller, Permission::ListPods(Some(namespace.into())))).ok()
        }))
    }

    async fn identify(&self, token: &str) -> Result<Option<Arc<Caller>>, Status> {
        let digest = ring::digest::digest(&ring::digest::SHA256, token.as_bytes());
        let digest: Digest = digest.as_ref().try_into().expect("SHA-256 has 32 bytes");
        let review = async {
            let audiences = Some(self.audiences.clone()).filter(|it| !it.is_empty());
            let review =
                TokenReview { spec: TokenReviewSpec { token: Some(token.into()), audiences }, ..Default::default() };
            let status = Box::pin(self.submit(review)).await?.status.unwrap_or_default();
            // An authenticator that knows nothing of audiences accepts a token that was meant for anyone.
            let is_for_us =
                self.audiences.is_empty() || status.audiences.iter().flatten().any(|it| self.audiences.contains(it));
            let user = status.user.filter(|_| status.authenticated == Some(true) && is_for_us);
            telemetry::count_review(Some(user.is_some()));
            Ok(user.map(|user| Arc::new(Caller { digest, user })))
        };
        self.callers.try_get_with(digest, review).await.map_err(Arc::unwrap_or_clone)
    }

    async fn allows(&self, caller: &Caller, permission: Permission) -> Result<bool, Status> {
        let review = async {
            let UserInfo { username: user, uid, groups, extra } = caller.user.clone();
            let [group, resource, verb] = permission.rule().map(|it| Some(it.into()));
            let namespace = if let Permission::ListPods(Some(it)) = &permission { Some(it.to_string()) } else { None };
            let resource_attributes =
                Some(ResourceAttributes { group, resource, verb, namespace, ..Default::default() });
            let spec = SubjectAccessReviewSpec { user, uid, groups, extra, resource_attributes, ..Default::default() };
            let status = Box::pin(self.submit(SubjectAccessReview { spec, ..Default::default() })).await?.status;
            let is_allowed = status.is_some_and(|it| it.allowed);
            telemetry::count_review(Some(is_allowed));
            Ok(is_allowed)
        };
        self.decisions.try_get_with((caller.digest, permission.clone()), review).await.map_err(Arc::unwrap_or_clone)
    }

    /// The API server answers a review and stores nothing.
    async fn submit<R>(&self, review: R) -> Result<R, Status>
    where
        R: kube::Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + std::fmt::Debug,
    {
        let unavailable =
            || Status::unavailable("the API server could not check the caller; the replica's log says why");
        let _turn = self.turns.try_acquire().map_err(|_| Shed::Reviews.refuse())?;
        if Instant::now() < *self.rests_until.borrow() {
            return Err(unavailable());
        }
        let (api, params) = (Api::all(self.client.clone()), PostParams::default());
        let error = match tokio::time::timeout(REVIEW_TIMEOUT, api.create(&params, &review)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.to_string(),
            Err(silence) => {
                self.rests_until.send_replace(Instant::now() + REST_AFTER_TIMEOUT);
                silence.to_string()
            }
        };
        tracing::warn!(kind = %R::kind(&()), error, "a review failed");
        telemetry::count_review(None);
        Err(unavailable())
    }
}
