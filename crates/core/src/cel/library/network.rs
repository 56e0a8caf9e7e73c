//! Kubernetes' libraries of IP addresses and CIDR ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::Library;
use crate::cel::value::Value;
use crate::cel::{Failure, Meter, Result};

pub const LIBRARY: Library = Library {
    globals: &["ip", "isIP", "ip.isCanonical", "cidr", "isCIDR", "string"],
    methods: &[
        "family",
        "isUnspecified",
        "isLoopback",
        "isLinkLocalMulticast",
        "isLinkLocalUnicast",
        "isGlobalUnicast",
        "ip",
        "prefixLength",
        "masked",
        "containsIP",
        "containsCIDR",
    ],
    call,
};

/// A range of addresses. The bits after the prefix are kept as they were written.
#[derive(Clone, Copy, PartialEq)]
pub struct Cidr {
    address: IpAddr,
    prefix_length: u8,
}

impl Cidr {
    fn parse(text: &str) -> Result<Self> {
        let invalid = || Failure::error("invalid CIDR range");
        let (address, digits) = text.split_once('/').ok_or_else(invalid)?;
        let address = parse_address(address)?;
        let prefix_length: u8 = digits.parse().map_err(|_| invalid())?;

        let max_length = if address.is_ipv4() { 32 } else { 128 };
        if prefix_length > max_length || prefix_length.to_string() != digits {
            return Err(invalid());
        }
        Ok(Self { address, prefix_length })
    }

    /// Clears the bits of an address that come after the prefix.
    fn mask(self, address: IpAddr) -> IpAddr {
        let length = u32::from(self.prefix_length);
        match address {
            IpAddr::V4(address) => (address & !Ipv4Addr::from_bits(u32::MAX.unbounded_shr(length))).into(),
            IpAddr::V6(address) => (address & !Ipv6Addr::from_bits(u128::MAX.unbounded_shr(length))).into(),
        }
    }

    fn contains(self, address: IpAddr) -> bool {
        self.mask(address) == self.mask(self.address)
    }

    fn contains_range(self, other: Self) -> bool {
        self.prefix_length <= other.prefix_length && self.contains(other.address)
    }
}

fn call(name: &str, args: &[Value], _: &mut Meter<'_>) -> Result<Value> {
    Ok(match (name, args) {
        ("ip", [Value::String(text)]) => Value::Ip(parse_address(text)?),
        ("isIP", [Value::String(text)]) => Value::Bool(parse_address(text).is_ok()),
        ("ip.isCanonical", [Value::String(text)]) => Value::Bool(parse_address(text)?.to_string() == **text),
        ("string", [Value::Ip(address)]) => Value::text(&address.to_string()),

        ("family", [Value::Ip(address)]) => Value::Int(if address.is_ipv4() { 4 } else { 6 }),
        ("isUnspecified", [Value::Ip(address)]) => Value::Bool(address.is_unspecified()),
        ("isLoopback", [Value::Ip(address)]) => Value::Bool(address.is_loopback()),
        ("isLinkLocalMulticast", &[Value::Ip(address)]) => Value::Bool(is_link_local_multicast(address)),
        ("isLinkLocalUnicast", &[Value::Ip(address)]) => Value::Bool(is_link_local_unicast(address)),
        ("isGlobalUnicast", &[Value::Ip(address)]) => Value::Bool(is_global_unicast(address)),

        ("cidr", [Value::String(text)]) => Value::Cidr(Cidr::parse(text)?),
        ("isCIDR", [Value::String(text)]) => Value::Bool(Cidr::parse(text).is_ok()),
        ("string", [Value::Cidr(range)]) => Value::text(&format!("{}/{}", range.address, range.prefix_length)),

        ("ip", [Value::Cidr(range)]) => Value::Ip(range.address),
        ("prefixLength", [Value::Cidr(range)]) => Value::Int(range.prefix_length.into()),
        ("masked", &[Value::Cidr(range)]) => Value::Cidr(Cidr { address: range.mask(range.address), ..range }),
        ("containsIP", [Value::Cidr(range), Value::Ip(address)]) => Value::Bool(range.contains(*address)),
        ("containsIP", [Value::Cidr(range), Value::String(text)]) => Value::Bool(range.contains(parse_address(text)?)),
        ("containsCIDR", [Value::Cidr(range), Value::Cidr(other)]) => Value::Bool(range.contains_range(*other)),
        ("containsCIDR", [Value::Cidr(range), Value::String(text)]) => {
            Value::Bool(range.contains_range(Cidr::parse(text)?))
        }
        _ => return Err(Failure::NoOverload),
    })
}

fn parse_address(text: &str) -> Result<IpAddr> {
    let address: IpAddr = text.parse().map_err(Failure::error)?;
    if address.to_canonical() != address {
        return Err(Failure::error("an IPv4-mapped IPv6 address is not allowed"));
    }
    Ok(address)
}

fn is_link_local_multicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets(), [224, 0, 0, _]),
        IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
    }
}

fn is_link_local_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// As in Go, private addresses count as global.
fn is_global_unicast(address: IpAddr) -> bool {
    let is_special = address.is_unspecified() || address.is_loopback() || address == Ipv4Addr::BROADCAST;
    !is_special && !address.is_multicast() && !is_link_local_unicast(address)
}
