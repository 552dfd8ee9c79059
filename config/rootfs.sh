#!/usr/bin/env bash
# Lays out everything in the container image: the binary, the libraries that it links, and the public
# certificate authorities, for a kubeconfig that names none of its own.
set -euo pipefail
binary=${1:?usage: rootfs.sh BINARY FOLDER}
root=${2:?usage: rootfs.sh BINARY FOLDER}

install -D -m 755 "$binary" "$root/usr/local/bin/syncer"
ldd "$binary" | grep -o '/[^ ]*' | while read -r library; do
  install -D -m 755 "$library" "$root$library"
done
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/ca-certificates.crt"
install -D -m 644 "$(dirname "$0")/../LICENSE" "$root/usr/share/doc/syncer/LICENSE"
