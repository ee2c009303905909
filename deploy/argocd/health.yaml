# Argo CD health checks for the operator's kinds:
#   kubectl patch configmap argocd-cm -n argocd --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.etcd-operator.cozystack.io_EtcdCluster: &health |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local ready = conditions.Ready
    if ready == nil or (ready.observedGeneration or obj.metadata.generation) ~= obj.metadata.generation then
      return {status = "Progressing", message = "Waiting for the operator"}
    end
    local health = "Progressing"
    if ready.status == "True" then
      health = "Healthy"
    elseif ready.reason == "Paused" or ready.reason == "Suspended" then
      health = "Suspended"
    elseif conditions.Stalled ~= nil or status.phase == "Failed" or ready.reason == "QuorumLost" then
      health = "Degraded"
    end
    return {status = health, message = ready.message}
  resource.customizations.health.etcd-operator.cozystack.io_EtcdBackupCopy: *health
  resource.customizations.health.etcd-operator.cozystack.io_EtcdDefrag: *health
  resource.customizations.health.etcd-operator.cozystack.io_EtcdKeyRestore: *health
  resource.customizations.health.etcd-operator.cozystack.io_EtcdMember: *health
  resource.customizations.health.etcd-operator.cozystack.io_EtcdRestore: *health
  resource.customizations.health.etcd-operator.cozystack.io_EtcdSite: *health
  resource.customizations.health.etcd-operator.cozystack.io_EtcdSnapshot: *health
  resource.customizations.health.etcd-operator.cozystack.io_EtcdUser: *health
