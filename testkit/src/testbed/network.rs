//! The network namespaces: a bridge in the hub, and a cable from it to each node.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{NODES, Node, state_dir};
use crate::process::output;
use crate::{digest, tools};

pub const HUB_ADDRESS: &str = "10.77.0.1";
pub const POD_RANGE: &str = "10.78.0.0/16";
pub const SERVICE_RANGE: &str = "10.79.0.0/20";
pub const API_SERVICE_ADDRESS: &str = "10.79.0.1";

/// The hub's namespace. Each home folder has its own, so testbeds do not meet.
pub fn hub() -> String {
    let home = digest(tools::home().as_os_str().as_encoded_bytes());
    format!("etcd-testbed-{}", &home[..6])
}

pub fn namespace(node: Node) -> String {
    format!("{}-{node}", hub())
}

/// The argument with which `nsenter` enters a namespace.
pub fn enter(namespace: &str) -> String {
    format!("--net=/run/netns/{namespace}")
}

fn namespaces() -> impl Iterator<Item = String> {
    NODES.map(namespace).into_iter().chain([hub()])
}

fn is_present(namespace: &str) -> bool {
    Path::new("/run/netns").join(namespace).exists()
}

pub fn exists() -> bool {
    namespaces().all(|namespace| is_present(&namespace))
}

fn ip(words: &str) -> Result<String> {
    let ip = tools::which("ip").unwrap_or_else(|| "ip".into());
    output(Command::new(ip).args(words.split(' ')))
}

pub fn create() -> Result<()> {
    for namespace in namespaces() {
        ip(&format!("netns add {namespace}"))?;
        ip(&format!("-n {namespace} link set lo up"))?;
        let forward = "echo 1 > /proc/sys/net/ipv4/ip_forward";
        output(Command::new("nsenter").args([&enter(&namespace), "sh", "-c", forward]))?;
    }
    let in_hub = |words: &str| ip(&format!("-n {} {words}", hub()));
    // A bridge without an address of its own takes a port's, and changes it when that is cut.
    in_hub("link add switch address 02:00:0a:4d:00:01 up type bridge")?;
    in_hub(&format!("address add {HUB_ADDRESS}/24 dev switch"))?;
    for node in NODES {
        let own = namespace(node);
        let in_node = |words: &str| ip(&format!("-n {own} {words}"));
        let route = |to: Node| format!("route add {} via {}", to.pod_range(), to.address());
        in_hub(&format!(
            "link add {node} up type veth peer eth0 netns {own}"
        ))?;
        plug(node, true)?;
        in_hub(&route(node))?;
        in_node(&format!("address add {}/24 dev eth0", node.address()))?;
        in_node("link set eth0 up")?;
        in_node(&format!("route add default via {HUB_ADDRESS}"))?;
        for other in NODES.into_iter().filter(|other| *other != node) {
            in_node(&route(other))?;
        }
    }
    route_services_through(NODES[0])?;
    let resolver = format!(
        "nameserver {HUB_ADDRESS}\nsearch svc.cluster.local cluster.local\noptions ndots:5\n"
    );
    Ok(std::fs::write(state_dir().join("resolv.conf"), resolver)?)
}

/// Unplugged, a node keeps its link and its packets vanish, as when a switch fails.
pub fn plug(node: Node, plugged: bool) -> Result<()> {
    let port = if plugged { "master switch" } else { "nomaster" };
    ip(&format!("-n {} link set {node} {port}", hub())).map(drop)
}

/// Limits what the node receives to so many kilobits a second, or lifts the limit.
pub fn throttle(node: Node, kilobits: Option<u32>) -> Result<()> {
    let queue = kilobits.map_or("pfifo".into(), |rate| {
        format!("tbf rate {rate}kbit burst 64kb latency 100ms")
    });
    let words = format!("-n {} qdisc replace dev {node} root {queue}", hub());
    output(super::tool("tc")?.args(words.split(' '))).map(drop)
}

/// `selector` is in the syntax of `ip rule`.
pub fn pass_packets(node: Node, selector: &str, pass: bool) -> Result<()> {
    let (own, verb) = (namespace(node), if pass { "del" } else { "add" });
    ip(&format!("-n {own} rule {verb} {selector} blackhole")).map(drop)
}

pub fn is_plugged(node: Node) -> bool {
    ip(&format!("-n {} link show {node}", hub())).is_ok_and(|link| link.contains("master switch"))
}

/// The hub has no kube-proxy, and borrows a node's.
pub fn route_services_through(node: Node) -> Result<()> {
    let (hub, via) = (hub(), node.address());
    ip(&format!("-n {hub} route replace {SERVICE_RANGE} via {via}")).map(drop)
}

pub fn remove() -> Result<()> {
    for namespace in namespaces().filter(|namespace| is_present(namespace)) {
        ip(&format!("netns delete {namespace}"))?;
    }
    Ok(())
}

pub fn service_gateway() -> Option<Node> {
    let route = ip(&format!("-n {} route show {SERVICE_RANGE}", hub())).ok()?;
    let carries = |node: &Node| route.contains(&format!("via {} ", node.address()));
    NODES.into_iter().find(carries)
}
