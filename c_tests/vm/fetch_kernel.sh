#!/usr/bin/env bash
# Usage: fetch_kernel.sh FOLDER [METAPACKAGE]
# Unpacks Debian's cloud kernel, which has dma-heap and udmabuf, without installing it.
set -euo pipefail

readonly METAPACKAGE=${2:-linux-image-6.12-cloud-amd64}
readonly MODULES=(brd libnvdimm nd_btt nd_pmem nd_e820 device_dax dax_pmem)

package=$(apt-cache depends "$METAPACKAGE" | awk '/Depends: linux-image/ { print $2; exit }') || true
if [[ -z $package ]]; then
  echo "apt does not know $METAPACKAGE. It is in Debian 12; try apt-get update." >&2
  exit 1
fi

rm -rf "$1"
mkdir -p "$1/modules"
cd "$1"
apt-get download -qq "$package"
dpkg-deb --extract ./*.deb unpacked
for module in "${MODULES[@]}"; do
  # An older kernel's are not compressed, and are passed through.
  xz --decompress --force --stdout "$(find unpacked -name "$module.ko*")" >"modules/$module.ko"
done
cp unpacked/boot/vmlinuz-* vmlinuz
rm -r unpacked ./*.deb
