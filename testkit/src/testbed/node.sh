# PID 1 of a node, run in the node's folder. Arguments: name, address, zone, Pod range, kubeconfig.
set -eu
name=$1 address=$2 zone=$3 pods=$4 kubeconfig=$5

if [ "${6:-}" != isolated ]; then
    while read -r _ _ _ group; do echo $$ > "$group/cgroup.procs"; done < cgroups
    exec unshare --uts --ipc --cgroup bash "$0" "$@" isolated
fi

echo "$name" > /proc/sys/kernel/hostname
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while read -r kind options at _; do
    mkdir -p "$at"
    mount -t "$kind" -o "$options" cgroup "$at"
done < cgroups

mkdir -p /var/lib/kubelet /var/lib/cni
mount --bind kubelet /var/lib/kubelet
mount --bind log /var/log
mount -t tmpfs tmpfs /var/lib/cni
# With no name server, the pull of a missing image fails on the node itself.
mount --bind resolv.conf /etc/resolv.conf
mount -t tmpfs tmpfs /run

# The kubelet would set these for the whole machine, so it is shown copies.
for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} \
    kernel/keys/root_max{keys,bytes}; do
    [ -e "/proc/sys/$setting" ] || continue
    cat "/proc/sys/$setting" > "/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done
mount --make-rshared /

rm -f containerd.sock
containerd --config containerd.toml --log-level warn &
until [ -S containerd.sock ]; do sleep 0.1; done

kube-proxy --kubeconfig="$kubeconfig" --cluster-cidr="$pods" --oom-score-adj=0 \
    --iptables-min-sync-period=0 --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 &
kubelet --kubeconfig="$kubeconfig" --config=kubelet.json --node-ip="$address" \
    --node-labels="topology.kubernetes.io/zone=$zone" --housekeeping-interval=60s &

# The node goes down with any of the three, where it would otherwise limp.
wait -n
