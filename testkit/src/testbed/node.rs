//! The nodes, with their power switches and cables.

use std::fmt::{self, Write as _};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::network::{self, HUB_ADDRESS, POD_RANGE};
use super::{
    cgroup, daemon, image, kubeconfig, kubectl, kubernetes_prefix, retry, state_dir, tool,
};
use crate::process::output;

/// One node. It prints as its name, such as `node2`, and is alone in its zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node(u8);

pub const NODES: [Node; 3] = [Node(1), Node(2), Node(3)];

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "node{}", self.0)
    }
}

impl std::str::FromStr for Node {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let node = NODES.into_iter().find(|node| node.to_string() == name);
        node.with_context(|| format!("no node {name:?}: they are node1, node2 and node3"))
    }
}

/// Faults. A test makes them only with [`super::Access::Exclusive`], which undoes them afterwards.
impl Node {
    /// Kills the kubelet and every container at once. Kubernetes notices after 40 s.
    pub fn power_off(self) -> Result<()> {
        daemon::kill(&self.to_string())?;
        reroute_services()
    }

    pub fn power_on(self) -> Result<()> {
        self.boot()?;
        reroute_services()
    }

    /// Drops every packet from and to the node, whose containers go on running.
    pub fn cut(self) -> Result<()> {
        network::plug(self, false)?;
        reroute_services()
    }

    /// Slows all traffic to it, until [`Node::reconnect`].
    pub fn throttle(self, kilobits_a_second: u32) -> Result<()> {
        network::throttle(self, Some(kilobits_a_second))
    }

    pub fn reconnect(self) -> Result<()> {
        // A kernel that cannot queue has no limit to lift.
        let _ = network::throttle(self, None);
        network::plug(self, true)?;
        reroute_services()
    }
}

/// Keeps Service addresses working from the hub, and moves open connections only when it must.
fn reroute_services() -> Result<()> {
    let works = |node: &Node| daemon::is_running(&node.to_string()) && network::is_plugged(*node);
    let current = network::service_gateway();
    match current.into_iter().chain(NODES).find(works) {
        Some(node) => network::route_services_through(node),
        None => Ok(()),
    }
}

impl Node {
    pub fn address(self) -> String {
        format!("10.77.0.1{}", self.0)
    }

    pub(super) fn pod_range(self) -> String {
        format!("10.78.{}.0/24", self.0)
    }

    fn folder(self) -> PathBuf {
        state_dir().join(self.to_string())
    }

    /// containerd's client, for this node's Kubernetes images.
    pub(super) fn ctr(self) -> Result<Command> {
        let mut ctr = tool("ctr")?;
        ctr.args(["--namespace=k8s.io", "--address"]);
        ctr.arg(self.folder().join("containerd.sock"));
        Ok(ctr)
    }

    /// Passes or drops its Pods' packets that match an `ip rule` selector, such as `from A to B`.
    pub fn pass_packets(self, selector: &str, pass: bool) -> Result<()> {
        network::pass_packets(self, selector, pass)
    }

    pub(crate) fn signal_container(self, id: &str, signal: &str) -> Result<()> {
        let signal = format!("--signal=SIG{signal}");
        output(self.ctr()?.args(["tasks", "kill", &signal, id])).map(drop)
    }

    /// Signals the running containers of a Pod, without the API server. Fails if none runs.
    pub fn signal_pod(self, uid: &str, signal: &str) -> Result<()> {
        ensure!(daemon::is_running(&self.to_string()), "{self} is off");
        let filter = format!(
            r#"labels."io.kubernetes.pod.uid"=={uid},labels."io.cri-containerd.kind"==container"#
        );
        let ids = output(self.ctr()?.args(["containers", "list", "--quiet", &filter]))?;
        let running = (ids.lines()).filter(|id| self.signal_container(id, signal).is_ok());
        ensure!(running.count() > 0, "no container of the Pod runs");
        Ok(())
    }

    pub(super) fn boot(self) -> Result<()> {
        let name = self.to_string();
        if daemon::is_running(&name) {
            return Ok(());
        }
        self.configure()?;
        let mut init = Command::new("env");
        init.arg("--chdir").arg(self.folder());
        init.args(["bash", "init.sh", &name, &self.address()]);
        init.args([&format!("zone{}", self.0), POD_RANGE]);
        daemon::start(&name, &network::namespace(self), init.arg(kubeconfig()))?;
        retry(&format!("containerd on {self}"), || {
            output(self.ctr()?.args(["--connect-timeout=1s", "version"])).map(drop)
        })
    }

    pub(super) fn wait_until_ready(self) -> Result<()> {
        retry(&format!("{self} to be ready"), || {
            let node = kubectl(&["get", "node", &self.to_string(), "--output=json"])?;
            let node: serde_json::Value = serde_json::from_str(&node)?;
            let conditions = node["status"]["conditions"].as_array();
            let ready = (conditions.into_iter().flatten())
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
            let taints = &node["spec"]["taints"];
            ensure!(
                ready && taints.is_null(),
                "ready: {ready}, taints: {taints}"
            );
            Ok(())
        })
    }

    /// Undoes every fault, cordon and taint.
    pub(super) fn repair(self) -> Result<()> {
        self.reconnect()?;
        self.free_disk()?;
        let name = self.to_string();
        let clear = r#"--patch={"spec":{"unschedulable":null,"taints":null}}"#;
        if kubectl(&["patch", "node", &name, "--type=merge", clear]).is_err() {
            // The Node was deleted, and only a kubelet that starts registers it again.
            self.power_off()?;
        }
        self.power_on()
    }

    fn configure(self) -> Result<()> {
        let folder = self.folder();
        for part in ["cni", "kubelet", "log"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let write = |name: &str, text: &str| fs::write(folder.join(name), text);
        write("init.sh", include_str!("node.sh"))?;
        write("resolv.conf", "")?;

        let mut cgroups = String::new();
        for hierarchy in cgroup::hierarchies()? {
            let (kind, options) = match hierarchy.controllers.as_str() {
                "" => ("cgroup2", "rw"),
                controllers => ("cgroup", controllers),
            };
            let (at, group) = (&hierarchy.mount_point, hierarchy.create(self)?);
            writeln!(cgroups, "{kind} {options} {at} {}", group.display())?;
        }
        write("cgroups", &cgroups)?;

        let network = json!({"cniVersion": "1.0.0", "name": "testbed", "plugins": [{
            "type": "ptp",
            "ipam": {
                "type": "host-local",
                "dataDir": folder.join("addresses"),
                "ranges": [[{"subnet": self.pod_range()}]],
                "routes": [{"dst": "0.0.0.0/0"}],
            },
        }]});
        write("cni/testbed.conflist", &network.to_string())?;

        let (here, prefix) = (folder.display(), kubernetes_prefix()?);
        let (plugins, pause) = (prefix.display(), image::PAUSE);
        let containerd = format!(
            r#"version = 2
            root = "{here}/containerd"
            grpc.address = "{here}/containerd.sock"
            [plugins."io.containerd.internal.v1.opt"]
            path = "{here}/opt"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{pause}"
            disable_apparmor = true
            restrict_oom_score_adj = true
            stats_collect_period = 600
            cni = {{ bin_dir = "{plugins}/lib/cni", conf_dir = "{here}/cni" }}
            "#
        );
        write("containerd.toml", &containerd)?;

        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": format!("unix://{here}/containerd.sock"),
            "volumePluginDir": folder.join("flex"),
            "resolvConf": folder.join("resolv.conf"),
            "clusterDNS": [HUB_ADDRESS],
            "clusterDomain": "cluster.local",
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            // The machine is shared: the node neither owns its resources nor polices them.
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "evictionHard": {"nodefs.available": "100Mi"},
            // No registry could give an image back.
            "imageGCHighThresholdPercent": 100,
            "imageGCLowThresholdPercent": 99,
            // Without CAP_SYS_RESOURCE no OOM score can be lowered, and the gate tolerates that.
            "oomScoreAdj": 0,
            "featureGates": {
                "KubeletInUserNamespace": true,
                // With no cgroup for each Pod, the kubelet panics when it thinks one was resized.
                "InPlacePodVerticalScaling": false,
            },
        });
        Ok(write("kubelet.json", &kubelet.to_string())?)
    }
}
