#!/usr/bin/env bash
# Writes the three CRDs in this folder from the types in src/api.
set -euo pipefail
cd "$(dirname "$0")"

cargo run --quiet -- crd --all | awk '
  BEGIN { split("syncpolicy syncpolicyset syncreport", names); current = 1 }
  /^---$/ { current++; next }
  { print > (names[current] ".yaml") }
'
