#!/bin/sh
# The guest's first process: sets up every device that the tests look for, and runs them.
# If it fails, the kernel panics, and the host shows the log.
set -eu
/bin/busybox --install -s /bin
export PATH=/bin POOL_TEST_WATCHDOG=400

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir -p /dev/shm /mnt/disk /mnt/dax
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs tmpfs /tmp

# Under this setting, sparse memory stays small only if the library refuses huge pages.
echo always >/sys/kernel/mm/transparent_hugepage/enabled
# Faults still get huge pages. But tests are slow enough here for khugepaged to come by, and what it
# fills in would be counted as the library's resident memory.
echo 0 >/sys/kernel/mm/transparent_hugepage/khugepaged/max_ptes_none

insmod /modules/brd.ko rd_nr=1 rd_size=32768
for module in libnvdimm nd_btt nd_pmem device_dax dax_pmem nd_e820; do
  insmod "/modules/$module.ko"
done
until [ -b /dev/pmem0 ] && [ -b /dev/pmem1 ]; do sleep 0.1; done

mkfs.ext4 -q -b 4096 -O ^has_journal /dev/ram0
mount -t ext4 /dev/ram0 /mnt/disk
export POOL_TEST_SMALL_DISK=/mnt/disk

mkfs.ext4 -q -b 4096 /dev/pmem0
mount -t ext4 -o dax /dev/pmem0 /mnt/dax
export POOL_TEST_DAX_FOLDER=/mnt/dax

# What `ndctl create-namespace --reconfig namespace1.0 --mode devdax` would do.
nd=/sys/bus/nd
echo namespace1.0 >$nd/drivers/nd_pmem/unbind
cat /proc/sys/kernel/random/uuid >$nd/devices/dax1.0/uuid
echo pmem >$nd/devices/dax1.0/mode
echo namespace1.0 >$nd/devices/dax1.0/namespace
echo dax1.0 >$nd/drivers/dax_pmem/bind
until [ -c /dev/dax1.0 ]; do sleep 0.1; done
export POOL_TEST_DAX_DEVICE=/dev/dax1.0

export POOL_TEST_PRELOAD=/release/libpool_malloc.so

# The tests get a serial port to themselves. Closing it waits until all has been sent.
{
  stty -F /dev/ttyS0 -opost
  /tests
  echo "The guest has finished."
} </dev/null >/dev/ttyS0 2>&1
poweroff -f
