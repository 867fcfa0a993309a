//! Which addresses jobs and webhooks may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use url::{Host, Url};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AddressRule {
    /// Local mode: loopback and private networks are reachable too.
    pub local: bool,
    /// Reachable whatever their kind.
    pub allowed: Vec<IpNet>,
}

/// From the least guarded to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Public,
    /// Reachable in local mode.
    Private,
    /// Reachable only where the operator lists it.
    Listed,
}

const fn v4(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_bits(u32::from_be_bytes(octets)), prefix)
}

const fn v6([a, b, c, d, e, f, g, h]: [u16; 8], prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, c, d, e, f, g, h), prefix)
}

/// The first match wins; the rest is public.
const V4_RANGES: &[(Ipv4Net, Reach)] = &[
    (v4([169, 254, 0, 0], 16), Reach::Listed), // link-local, with most clouds' metadata services
    (v4([100, 100, 100, 200], 32), Reach::Listed), // a metadata service in the shared address space
    (v4([168, 63, 129, 16], 32), Reach::Listed), // a cloud's host agent, on an address that looks public
    (v4([0, 0, 0, 0], 8), Reach::Listed),      // "this network"
    (v4([192, 0, 0, 0], 24), Reach::Listed),   // protocol assignments, and a metadata service
    (v4([192, 0, 2, 0], 24), Reach::Listed),   // documentation
    (v4([198, 51, 100, 0], 24), Reach::Listed), // documentation
    (v4([203, 0, 113, 0], 24), Reach::Listed), // documentation
    (v4([192, 88, 99, 0], 24), Reach::Listed), // 6to4 relays
    (v4([224, 0, 0, 0], 3), Reach::Listed),    // multicast, reserved and broadcast
    (v4([127, 0, 0, 0], 8), Reach::Private),
    (v4([10, 0, 0, 0], 8), Reach::Private),
    (v4([172, 16, 0, 0], 12), Reach::Private),
    (v4([192, 168, 0, 0], 16), Reach::Private),
    (v4([100, 64, 0, 0], 10), Reach::Private), // shared address space, used by overlay networks
    (v4([198, 18, 0, 0], 15), Reach::Private), // benchmarking, used by desktop VPNs and container hosts
];

/// The first match wins; the rest (link-local, multicast, unassigned) must be listed.
const V6_RANGES: &[(Ipv6Net, Reach)] = &[
    (v6([0xfd00, 0xec2, 0, 0, 0, 0, 0, 0], 32), Reach::Listed), // a cloud's metadata and credential services
    (v6([0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254], 128), Reach::Listed), // a metadata service
    (v6([0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe], 128), Reach::Listed), // a metadata service
    (v6([0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1], 128), Reach::Listed), // a metadata service
    (v6([0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42], 128), Reach::Listed), // a metadata service
    (v6([0x2001, 0, 0, 0, 0, 0, 0, 0], 23), Reach::Listed),     // protocol assignments
    (v6([0x2001, 0xdb8, 0, 0, 0, 0, 0, 0], 32), Reach::Listed), // documentation
    (v6([0x3fff, 0, 0, 0, 0, 0, 0, 0], 20), Reach::Listed),     // documentation
    (v6([0, 0, 0, 0, 0, 0, 0, 1], 128), Reach::Private),
    (v6([0xfc00, 0, 0, 0, 0, 0, 0, 0], 7), Reach::Private),
    (v6([0xfec0, 0, 0, 0, 0, 0, 0, 0], 10), Reach::Private), // site-local
    (v6([0x2000, 0, 0, 0, 0, 0, 0, 0], 3), Reach::Public),
];

impl AddressRule {
    pub fn allows(&self, address: IpAddr) -> bool {
        if self.allowed.iter().any(|network| network.contains(&address)) {
            return true;
        }
        let reach = match address {
            IpAddr::V4(address) => reach_in(V4_RANGES, |range| range.contains(&address)).unwrap_or(Reach::Public),
            IpAddr::V6(address) => match embedded(address) {
                Some(inner) => return inner.into_iter().all(|inner| self.allows(inner.into())),
                None => reach_in(V6_RANGES, |range| range.contains(&address)).unwrap_or(Reach::Listed),
            },
        };
        reach <= if self.local { Reach::Private } else { Reach::Public }
    }

    /// False only when the URL is known to break the rule without asking DNS.
    pub fn allows_url(&self, url: &Url) -> bool {
        match url.host() {
            Some(Host::Ipv4(address)) => self.allows(address.into()),
            Some(Host::Ipv6(address)) => self.allows(address.into()),
            Some(Host::Domain(name)) if is_localhost(name) => self.allows_some_loopback(),
            _ => true,
        }
    }

    fn allows_some_loopback(&self) -> bool {
        self.allows(Ipv4Addr::LOCALHOST.into())
            || self.allows(Ipv6Addr::LOCALHOST.into())
            || self.allowed.iter().any(|network| network.network().is_loopback())
    }
}

fn reach_in<Net>(ranges: &[(Net, Reach)], matches: impl Fn(&Net) -> bool) -> Option<Reach> {
    ranges.iter().find(|(range, _)| matches(range)).map(|&(_, reach)| reach)
}

/// The IPv4 addresses that a packet to this address is passed on to: two for Teredo, else the same one twice.
fn embedded(address: Ipv6Addr) -> Option<[Ipv4Addr; 2]> {
    let join = |high: u16, low: u16| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => None,
        // Compatible and mapped, translated, NAT64, 6to4.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => Some([join(high, low); 2]),
        [0x2001, 0, server_high, server_low, _, _, high, low] => {
            Some([join(server_high, server_low), join(!high, !low)])
        }
        _ => None,
    }
}

fn is_localhost(name: &str) -> bool {
    name.trim_end_matches('.').rsplit('.').next().is_some_and(|label| label.eq_ignore_ascii_case("localhost"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(local: bool, allowed: &[&str]) -> AddressRule {
        AddressRule { local, allowed: allowed.iter().map(|network| network.parse().unwrap()).collect() }
    }

    /// Checks each address outside local mode, in it, and with everything listed.
    fn check(addresses: &str, expected: [bool; 2]) {
        for text in addresses.split_whitespace() {
            let address = text.parse().unwrap();
            assert_eq!([false, true].map(|local| rule(local, &[]).allows(address)), expected, "{text}");
            assert!(rule(false, &["0.0.0.0/0", "::/0"]).allows(address), "{text}");
        }
    }

    #[test]
    fn public_addresses_are_always_reachable() {
        check(
            "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255
             169.255.0.0 172.15.255.255 172.32.0.0 192.0.1.1 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0
             223.255.255.255 2001:200::1 2600::1 2a00:1::1
             ::ffff:11.0.0.1 ::11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::1 2001:0:b00:1::f4ff:fffd",
            [true, true],
        );
    }

    #[test]
    fn private_addresses_are_reachable_in_local_mode() {
        check(
            "127.0.0.1 127.255.255.254 10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.1 100.64.0.0
             100.127.255.255 198.18.0.0 198.19.255.255 ::1 fc00::1 fdff::1 fec0::1
             ::ffff:127.0.0.1 ::10.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::192.168.0.1 2002:7f00:1::
             2001:0:b00:1::80ff:fffe 2001:0:a00:1::f4ff:fffd",
            [false, true],
        );
    }

    #[test]
    fn link_local_metadata_and_unroutable_addresses_must_be_listed() {
        check(
            "169.254.0.0 169.254.169.254 169.254.255.255 100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 0.1.2.3
             192.0.2.1 198.51.100.1 203.0.113.1 192.88.99.1 224.0.0.1 239.255.255.255 240.0.0.1 255.255.255.255
             :: ::2 fe80::1 febf::1 ff02::1 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 100::1 2001:2::1 2001:db8::1
             3fff::1 5f00::1 64:ff9b:1::b00:1
             ::ffff:169.254.169.254 ::ffff:0.0.0.0 64:ff9b::a9fe:a9fe 2002:a9fe:a9fe:: 2001:0:b00:1::5601:5601",
            [false, false],
        );
    }

    #[test]
    fn a_listed_network_opens_only_itself_in_every_form() {
        let rule = rule(false, &["10.1.0.0/16", "fe80::/64"]);
        for (address, expected) in [
            ("10.1.2.3", true),
            ("::ffff:10.1.2.3", true),
            ("64:ff9b::10.1.2.3", true),
            ("fe80::7", true),
            ("10.2.0.1", false),
            ("::ffff:10.2.0.1", false),
            ("fe80:0:0:1::7", false),
            ("127.0.0.1", false),
        ] {
            assert_eq!(rule.allows(address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn every_spelling_of_loopback_in_a_url_is_known() {
        let hosts = "127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 ①②⑦.0.0.1 [::1]
                     [::ffff:7f00:1] localhost LocalHost. api.localhost:8080 example.com@localhost";
        for host in hosts.split_whitespace() {
            let url = Url::parse(&format!("http://{host}/job")).unwrap();
            assert!(!rule(false, &["10.0.0.0/8"]).allows_url(&url), "{host}");
            assert!(rule(true, &[]).allows_url(&url), "{host}");
        }
    }

    #[test]
    fn a_name_passes_unless_it_is_sure_to_be_refused() {
        let passes = |allowed: &[&str], url: &str| rule(false, allowed).allows_url(&Url::parse(url).unwrap());
        for url in ["https://example.com", "http://localhost.example.com", "http://notlocalhost", "http://db.internal"]
        {
            assert!(passes(&[], url), "{url}");
        }
        for network in ["127.0.0.0/8", "127.0.0.2/32", "::1/128", "0.0.0.0/0"] {
            assert!(passes(&[network], "http://localhost"), "{network}");
        }
    }
}
