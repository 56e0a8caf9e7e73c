//! Kubernetes versions, as API servers, kubelets and users write them.

use std::fmt;
use std::str::FromStr;

/// A release of Kubernetes 1.x.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub minor: u32,
    /// `u32::MAX` stands for the latest patch release.
    pub patch: u32,
}

impl Version {
    /// The release that Landfall behaves as when nothing says otherwise.
    pub const DEFAULT: Self = Self::new(34, 3);
    /// The releases whose scheduler Landfall follows.
    pub const MODELLED_MINORS: std::ops::RangeInclusive<u32> = 31..=37;

    pub const fn new(minor: u32, patch: u32) -> Self {
        Self { minor, patch }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a Kubernetes version such as 1.34 or v1.34.3")]
pub struct NotAVersion(String);

/// Ignores a vendor's suffix, as in `v1.34.1-eks-113cf36`. A missing patch number means the latest.
impl FromStr for Version {
    type Err = NotAVersion;

    fn from_str(text: &str) -> Result<Self, NotAVersion> {
        let unprefixed = text.strip_prefix('v').unwrap_or(text);
        let release = unprefixed.split(['-', '+']).next().unwrap_or_default();
        let numbers: Result<Vec<u32>, _> = release.split('.').map(str::parse).collect();

        match numbers.as_deref() {
            Ok(&[1, minor]) => Ok(Self::new(minor, u32::MAX)),
            Ok(&[1, minor, patch]) => Ok(Self::new(minor, patch)),
            _ => Err(NotAVersion(text.into())),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v1.{}", self.minor)?;
        if self.patch == u32::MAX { Ok(()) } else { write!(f, ".{}", self.patch) }
    }
}
