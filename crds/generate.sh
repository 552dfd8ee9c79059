#!/usr/bin/env bash
# Writes the CRDs from the types in src/api. The files are in the chart, which cannot read outside its own folder,
# and this folder has a link to each.
set -euo pipefail
cd "$(dirname "$0")"
folder=../config/chart/files/crds

crds=$(cargo run --quiet -- crd)
awk -v folder="$folder" '
  function save() { printf "%s", text > (folder "/" name ".yaml"); text = name = "" }
  /^---$/ { save(); next }
  /^    singular: / { name = $2 }
  { text = text $0 "\n" }
  END { save() }
' <<<"$crds"
ln -sf "$folder"/sync*.yaml .
