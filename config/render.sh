#!/usr/bin/env bash
# Writes the generated files under config/ from the chart and the alert rules. Needs helm.
set -euo pipefail
cd "$(dirname "$0")"

# render FILE HELM_ARGUMENT...
render() {
  local file=$1 manifests
  shift
  manifests=$(helm template syncer chart --namespace syncer-system "$@")
  {
    echo "# Rendered from config/chart by config/render.sh. Do not edit."
    # Helm's releases differ in the blank lines that they leave.
    grep -v -e '^# Source: ' -e '^$' <<<"$manifests"
  } >"$file"
}

# A chart cannot read files outside its own folder.
cp monitoring/alerts.yaml chart/files/

render admission/policies.yaml --set operator.enabled=false,admission.enabled=true
render kyverno/admission.yaml --set operator.enabled=false,kyverno.admission=true
render kyverno/json.yaml --set operator.enabled=false,kyverno.json=true
render protect/policy.yaml --set operator.enabled=false,protection.enabled=true
render webhook/webhook.yaml --set operator.enabled=false,webhook.enabled=true
render install/operator.yaml --set crd.install=false
