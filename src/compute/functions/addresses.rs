//! IPv4 and IPv6 addresses, and the networks that hold them.

use std::fmt::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};

use super::call::{Call, body};
use super::definition::{CallSite, FunctionDef, FunctionProperties, InvalidConstant, never};
use crate::compute::views::ViewBuilder;
use crate::data::Type;

pub const FUNCTIONS: &[FunctionDef] = &[
    FunctionDef {
        name: "ip_in",
        usage: &["ip_in(ip, cidr)"],
        help: "Whether the address is in a network such as `10.0.0.0/8`.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::String], Type::Bool),
        can_fail: never,
        kernel: |_| body(ip_in),
        properties: FunctionProperties { constants_warning: warn_of_network, ..FunctionProperties::DEFAULT },
    },
    FunctionDef {
        name: "ip_subnet",
        usage: &["ip_subnet(ip, bits)"],
        help: "The network of the first bits of the address, such as `10.1.0.0/16`.",
        arity: 2..=2,
        signature: |call| call.fixed(&[Type::String, Type::Int], Type::String),
        can_fail: never,
        kernel: |_| body(ip_subnet),
        properties: FunctionProperties::DEFAULT,
    },
];

#[derive(Clone, Copy, PartialEq)]
struct Network {
    /// Its bits after the prefix are zero.
    first: IpAddr,
    prefix_bits: u32,
}

impl Network {
    /// `None` if the address does not have so many bits.
    fn around(address: IpAddr, prefix_bits: u32) -> Option<Network> {
        let first = match address {
            IpAddr::V4(address) => {
                let mask = u32::MAX.unbounded_shl(Ipv4Addr::BITS.checked_sub(prefix_bits)?);
                Ipv4Addr::from_bits(address.to_bits() & mask).into()
            }
            IpAddr::V6(address) => {
                let mask = u128::MAX.unbounded_shl(Ipv6Addr::BITS.checked_sub(prefix_bits)?);
                Ipv6Addr::from_bits(address.to_bits() & mask).into()
            }
        };
        Some(Network { first, prefix_bits })
    }

    /// An address with no `/` is a network of that one address.
    fn parse(text: &str) -> Option<Network> {
        if let Some((address, prefix_bits)) = text.split_once('/') {
            return Network::around(address.parse().ok()?, prefix_bits.parse().ok()?);
        }
        let address: IpAddr = text.parse().ok()?;
        Network::around(address, if address.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS })
    }

    fn contains(self, address: IpAddr) -> bool {
        Network::around(address, self.prefix_bits) == Some(self)
    }
}

fn warn_of_network(site: &CallSite) -> Option<InvalidConstant> {
    if Network::parse(site.constant_text(1)?).is_some() {
        return None;
    }
    Some(InvalidConstant::at(
        1,
        "this is no network, so the result is always null; a network looks like \"10.0.0.0/8\"",
    ))
}

fn ip_in(call: &mut Call) -> ArrayRef {
    let (addresses, networks) = (call.texts(0), call.texts(1));
    let constant = networks.constant().map(Network::parse);
    let is_in = |row| {
        let network = constant.unwrap_or_else(|| Network::parse(networks.get(row)))?;
        Some(network.contains(addresses.get(row).parse().ok()?))
    };
    Arc::new((0..call.rows).map(is_in).collect::<BooleanArray>())
}

fn ip_subnet(call: &mut Call) -> ArrayRef {
    let (addresses, bits) = (call.texts(0), call.values::<i64>(1));
    let network_of = |row| Network::around(addresses.get(row).parse().ok()?, bits.get(row).try_into().ok()?);
    let (mut views, mut text) = (ViewBuilder::with_capacity(call.rows), String::new());
    for row in 0..call.rows {
        let Some(Network { first, prefix_bits }) = network_of(row) else {
            views.push_null();
            continue;
        };
        text.clear();
        write!(text, "{first}/{prefix_bits}").expect("a string takes any text");
        views.push(&text);
    }
    views.finish_ref()
}
