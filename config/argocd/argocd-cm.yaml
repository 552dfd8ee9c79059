# Teaches Argo CD the health of a SyncPolicy, a SyncPolicySet and a SyncFanOut:
#   kubectl -n argocd patch configmap argocd-cm --patch-file config/argocd/argocd-cm.yaml
# It also serves as a kustomize patch of Argo CD's own manifests.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.sync.entigo.com_SyncPolicy: &health |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end

    ---@param health string
    ---@param condition {reason: string, message: string?}
    ---@return {status: string, message: string}
    local function report(health, condition)
      return { status = health, message = condition.reason .. ": " .. (condition.message or "") }
    end

    local ready, stalled, degraded = conditions.Ready, conditions.Stalled, conditions.Degraded
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return { status = "Progressing", message = "Waiting for the operator to see it" }
    elseif stalled ~= nil and stalled.status == "True" then
      return report("Degraded", stalled)
    elseif ready.status ~= "True" then
      -- The operator retries, and the missing Secret, CRD or right may be later in the same sync.
      return report("Progressing", ready)
    elseif degraded ~= nil and degraded.reason == "DeletionsHeld" then
      -- Only a person can end this. One object's problem, or an orphan, must not fail a sync.
      return report("Degraded", degraded)
    elseif ready.reason == "Suspended" then
      return report("Suspended", ready)
    end
    return report("Healthy", ready)
  resource.customizations.health.sync.entigo.com_SyncPolicySet: *health
  resource.customizations.health.sync.entigo.com_SyncFanOut: *health
