//! Lists one kind at the best version that the cluster serves, or finds out why it cannot be listed.

use landfall_core::manifest::Decoder;
use landfall_core::model::{Kind, KindState, Text};
use tokio::time::Instant;

use super::api::{Api, ApiError, Resource, Transport};
use crate::source::skipped::Decoded;

/// All that the cluster has of one kind, or the reason why there is nothing to show.
pub struct Listing {
    pub state: KindState,
    /// With [`KindState::UnsupportedVersion`], the versions at which the cluster has the kind.
    pub served_versions: Vec<Text>,
    pub objects: Vec<Decoded>,
    /// When the first page was asked for. Every page shows that moment, however long the rest take.
    pub as_of: Instant,
    /// Where a watch can go on from, if the kind was listed.
    pub cursor: Option<Cursor>,
}

/// A place in the history of one kind.
#[derive(Clone)]
pub struct Cursor {
    pub resource: Resource,
    pub resource_version: Text,
}

impl Listing {
    /// For an optional kind that cannot be listed.
    pub fn absent(state: KindState) -> Self {
        Self { state, served_versions: Vec::new(), objects: Vec::new(), as_of: Instant::now(), cursor: None }
    }
}

/// Asks for the preferred version first, which spares nearly every kind the round trips of discovery.
pub async fn list_kind(api: &Api<impl Transport>, kind: Kind, decoder: &mut Decoder) -> Result<Listing, ApiError> {
    let preferred = Resource::preferred(kind);
    let refusal = match list_resource(api, preferred, decoder).await {
        Err(error @ (ApiError::Forbidden { .. } | ApiError::NotFound { .. })) if !kind.info().is_required => error,
        outcome => return outcome,
    };

    // Permission is checked before the path is, so a 403 does not show that the cluster has the kind.
    let served_versions = match api.served_versions(kind).await {
        Ok(versions) => versions,
        Err(ApiError::Failed(_) | ApiError::Malformed(_)) => return Ok(absent_after(&refusal)),
        Err(error) => return Err(error),
    };

    let is_served = |api_version: &&str| served_versions.iter().any(|served| served == api_version);
    match kind.info().api_versions().find(is_served) {
        None if served_versions.is_empty() => Ok(Listing::absent(KindState::NotInstalled)),
        None => Ok(Listing { served_versions, ..Listing::absent(KindState::UnsupportedVersion) }),
        Some(api_version) if api_version == preferred.api_version => Ok(absent_after(&refusal)),
        Some(api_version) => match list_resource(api, Resource { kind, api_version }, decoder).await {
            Err(refusal @ (ApiError::Forbidden { .. } | ApiError::NotFound { .. })) => Ok(absent_after(&refusal)),
            outcome => outcome,
        },
    }
}

/// For a refusal that discovery does not explain. A 404 alone does not show that the cluster has no such objects.
pub fn absent_after(refusal: &ApiError) -> Listing {
    let is_forbidden = matches!(refusal, ApiError::Forbidden { .. });
    Listing::absent(if is_forbidden { KindState::Forbidden } else { KindState::Unavailable })
}

async fn list_resource(
    api: &Api<impl Transport>,
    resource: Resource,
    decoder: &mut Decoder,
) -> Result<Listing, ApiError> {
    let as_of = Instant::now();
    let mut objects = Vec::new();
    let decode = |json: &str| objects.push(Decoded::at_version(decoder, resource.kind, resource.api_version, json));
    let resource_version = api.list(resource, decode).await?;

    let cursor = Some(Cursor { resource, resource_version });
    Ok(Listing { state: KindState::Supplied, served_versions: Vec::new(), objects, as_of, cursor })
}
