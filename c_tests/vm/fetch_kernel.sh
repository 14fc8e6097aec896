#!/usr/bin/env bash
# Usage: fetch_kernel.sh FOLDER
# Unpacks Debian's cloud kernel, which has dma-heap and udmabuf, without installing it.
set -euo pipefail

readonly METAPACKAGE=linux-image-6.12-cloud-amd64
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
  xz --decompress --stdout "$(find unpacked -name "$module.ko.xz")" >"modules/$module.ko"
done
cp unpacked/boot/vmlinuz-* vmlinuz
rm -r unpacked ./*.deb
