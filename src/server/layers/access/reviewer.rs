//! Asks the API server whose a token is (a TokenReview) and what it may do (a SubjectAccessReview), and caches the
//! answers for a while.
//!
//! The caches are moka's rather than dashmap's because callers choose the keys, so entries need a bound and an expiry.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::{Api, PostParams};
use landfall_core::model::Text;
use landfall_core::words::quote_safely;
use moka::future::Cache;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, watch};
use tonic::Status;

use crate::engine::PodVisibility;
use crate::server::callers::CallerId;
use crate::server::telemetry::{self, CallSpan, ReviewOutcome, Shed};
use crate::source::kubernetes::Connection;

/// The most entries in each of the two caches.
const MAX_CACHED: u64 = 10_000;
/// How long an answer that lets a caller in is cached, and so how long a revoked token or permission still works.
const ALLOWED_TTL: Duration = Duration::from_secs(60);
/// How long an answer that keeps a caller out is cached, and so how long a new permission takes to work.
const DENIED_TTL: Duration = Duration::from_secs(5);
/// A flood of made-up tokens must not become a flood at the API server.
const MAX_CONCURRENT_REVIEWS: usize = 64;
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);
/// After a timeout, reviews fail at once for this long, so that an answer about many namespaces waits only once.
const BACKOFF_AFTER_TIMEOUT: Duration = Duration::from_secs(2);

/// Something that RBAC may allow a caller.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Permission {
    /// Making any call but Subscribe.
    Ask,
    /// Calling Subscribe, which hands over the whole cluster.
    Subscribe,
    /// Listing pods, and so seeing their names in answers. `None` stands for all namespaces.
    ListPods { namespace: Option<Text> },
}

/// The RBAC rule that grants a permission.
struct PolicyRule {
    group: &'static str,
    resource: &'static str,
    verb: &'static str,
}

impl Permission {
    fn rule(&self) -> PolicyRule {
        match self {
            Self::Ask => PolicyRule { group: "landfall", resource: "placements", verb: "get" },
            Self::Subscribe => PolicyRule { group: "landfall", resource: "snapshots", verb: "watch" },
            Self::ListPods { .. } => PolicyRule { group: "", resource: "pods", verb: "list" },
        }
    }

    fn resource_attributes(&self) -> ResourceAttributes {
        let rule = self.rule();
        let namespace = match self {
            Self::ListPods { namespace } => namespace.as_ref().map(Text::to_string),
            Self::Ask | Self::Subscribe => None,
        };
        ResourceAttributes {
            group: Some(rule.group.into()),
            resource: Some(rule.resource.into()),
            verb: Some(rule.verb.into()),
            namespace,
            ..Default::default()
        }
    }
}

/// The SHA-256 of a token. The caches keep this instead, so that no token outlives its call.
type TokenDigest = [u8; 32];

/// The user that the API server says a token belongs to.
struct AuthenticatedUser {
    token_digest: TokenDigest,
    caller: CallerId,
    info: UserInfo,
}

/// A caller that may make its call.
pub struct Authorized {
    pub caller: CallerId,
    pub visibility: PodVisibility,
}

/// Checks bearer tokens with an API server.
pub struct Reviewer {
    connection: Connection,
    /// The audiences that a token may be for. With none, it must be for the API server itself.
    audiences: Vec<String>,
    /// The results of token reviews. `None` is a token that the API server does not accept.
    users: Cache<TokenDigest, Option<Arc<AuthenticatedUser>>>,
    /// The results of access reviews.
    decisions: Cache<(TokenDigest, Permission), bool>,
    review_slots: Semaphore,
    /// Until this time, reviews fail without asking the API server.
    backoff_until: watch::Sender<Instant>,
}

/// Chooses how long each answer stays in a cache.
struct ReviewExpiry;

impl moka::Expiry<TokenDigest, Option<Arc<AuthenticatedUser>>> for ReviewExpiry {
    fn expire_after_create(
        &self,
        _: &TokenDigest,
        user: &Option<Arc<AuthenticatedUser>>,
        _: Instant,
    ) -> Option<Duration> {
        Some(if user.is_some() { ALLOWED_TTL } else { DENIED_TTL })
    }
}

impl moka::Expiry<(TokenDigest, Permission), bool> for ReviewExpiry {
    fn expire_after_create(
        &self,
        (_, permission): &(TokenDigest, Permission),
        is_allowed: &bool,
        _: Instant,
    ) -> Option<Duration> {
        // A caller who may not list pods is still answered, with their names hidden.
        let lets_caller_in = *is_allowed || matches!(permission, Permission::ListPods { .. });
        Some(if lets_caller_in { ALLOWED_TTL } else { DENIED_TTL })
    }
}

impl Reviewer {
    pub fn new(config: kube::Config, audiences: Vec<String>) -> anyhow::Result<Self> {
        Ok(Self {
            connection: Connection::new(config).context("cannot use the API server that checks tokens")?,
            audiences,
            users: Cache::builder().max_capacity(MAX_CACHED).expire_after(ReviewExpiry).build(),
            decisions: Cache::builder().max_capacity(MAX_CACHED).expire_after(ReviewExpiry).build(),
            review_slots: Semaphore::new(MAX_CONCURRENT_REVIEWS),
            backoff_until: watch::Sender::new(Instant::now()),
        })
    }

    /// Fails unless the token has the `needed` permission, and otherwise says which pods its user may see by name.
    ///
    /// The visibility blocks on the API server for each new namespace, so it must be used off the async threads.
    pub async fn authorize(self: Arc<Self>, token: &str, needed: Permission) -> Result<Authorized, Status> {
        let Some(user) = self.authenticate(token).await? else {
            return Err(Status::unauthenticated("the API server does not accept this token"));
        };
        if !self.allows(&user, needed.clone()).await? {
            let username = quote_safely(user.info.username.as_deref().unwrap_or_default());
            let PolicyRule { group, resource, verb } = needed.rule();
            return Err(Status::permission_denied(format!(
                r#"{username} may not make this call: bind it a ClusterRole with the rule {{apiGroups: ["{group}"], resources: ["{resource}"], verbs: ["{verb}"]}}"#
            )));
        }

        let caller = user.caller.clone();
        let sees_all_pods = self.allows(&user, Permission::ListPods { namespace: None }).await.unwrap_or(false);
        if sees_all_pods {
            return Ok(Authorized { caller, visibility: PodVisibility::default() });
        }
        let runtime = tokio::runtime::Handle::current();
        let visibility = PodVisibility::restricted(move |namespace| {
            let permission = Permission::ListPods { namespace: Some(namespace.into()) };
            runtime.block_on(self.allows(&user, permission)).ok()
        });
        Ok(Authorized { caller, visibility })
    }

    /// Finds whose the token is, from the cache or with a TokenReview.
    async fn authenticate(&self, token: &str) -> Result<Option<Arc<AuthenticatedUser>>, Status> {
        let digest = ring::digest::digest(&ring::digest::SHA256, token.as_bytes());
        let token_digest: TokenDigest = digest.as_ref().try_into().expect("SHA-256 has 32 bytes");

        let review = async {
            // The box keeps a review's large future out of every call that the cache answers.
            let info = Box::pin(self.review_token(token)).await?;
            Ok(info.map(|info| {
                let caller = CallerId::User(info.username.as_deref().unwrap_or_default().into());
                Arc::new(AuthenticatedUser { token_digest, caller, info })
            }))
        };
        self.users.try_get_with(token_digest, review).await.map_err(Arc::unwrap_or_clone)
    }

    async fn review_token(&self, token: &str) -> Result<Option<UserInfo>, Status> {
        let audiences = if self.audiences.is_empty() { None } else { Some(self.audiences.clone()) };
        let spec = TokenReviewSpec { token: Some(token.into()), audiences };
        let status = self.submit(TokenReview { spec, ..Default::default() }).await?.status.unwrap_or_default();

        // An authenticator that knows nothing of audiences accepts a token that was meant for anyone.
        let token_audiences = status.audiences.unwrap_or_default();
        let is_for_us =
            self.audiences.is_empty() || token_audiences.iter().any(|audience| self.audiences.contains(audience));
        let user = if status.authenticated == Some(true) && is_for_us { status.user } else { None };

        telemetry::count_review(if user.is_some() { ReviewOutcome::Allowed } else { ReviewOutcome::Denied });
        Ok(user)
    }

    /// Finds whether the user has the permission, from the cache or with a SubjectAccessReview.
    async fn allows(&self, user: &AuthenticatedUser, permission: Permission) -> Result<bool, Status> {
        let key = (user.token_digest, permission.clone());
        let review = async { Box::pin(self.review_access(&user.info, &permission)).await };
        self.decisions.try_get_with(key, review).await.map_err(Arc::unwrap_or_clone)
    }

    async fn review_access(&self, user: &UserInfo, permission: &Permission) -> Result<bool, Status> {
        let UserInfo { username, uid, groups, extra } = user.clone();
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(permission.resource_attributes()),
            ..Default::default()
        };
        let review = self.submit(SubjectAccessReview { spec, ..Default::default() }).await?;

        let is_allowed = review.status.is_some_and(|status| status.allowed);
        telemetry::count_review(if is_allowed { ReviewOutcome::Allowed } else { ReviewOutcome::Denied });
        Ok(is_allowed)
    }

    /// Creates a review. That writes nothing to the cluster: the API server answers it and does not store it.
    async fn submit<R>(&self, review: R) -> Result<R, Status>
    where
        R: kube::Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + std::fmt::Debug,
    {
        let unavailable =
            || Status::unavailable("the API server could not check the caller; the replica's log says why");
        let _slot = self.review_slots.try_acquire().map_err(|_| Shed::Reviews.refuse())?;
        let _span = CallSpan::start_child("review");
        if Instant::now() < *self.backoff_until.borrow() {
            return Err(unavailable());
        }

        let review = &review;
        let create = |client| async move { Api::all(client).create(&PostParams::default(), review).await };
        let error = match tokio::time::timeout(REVIEW_TIMEOUT, self.connection.request(create)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => error.to_string(),
            Err(timed_out) => {
                self.backoff_until.send_replace(Instant::now() + BACKOFF_AFTER_TIMEOUT);
                timed_out.to_string()
            }
        };

        tracing::warn!(kind = %R::kind(&()), error, "a review failed");
        telemetry::count_review(ReviewOutcome::Failed);
        Err(unavailable())
    }
}
