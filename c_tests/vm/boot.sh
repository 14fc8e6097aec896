#!/usr/bin/env bash
# Usage: boot.sh VM_FOLDER
# Boots the guest and judges what it prints, since QEMU's exit status says nothing of the tests.
set -euo pipefail

vm=$1
seconds=${VM_TIMEOUT:-1200}

kernel_options=(
  console=ttyS1 panic=-1 oops=panic
  # It would move pages behind the back of the tests that check where they are.
  numa_balancing=disable
  # Node 0 gets none, so that a test can ask for them where there are none.
  hugepagesz=2M hugepages=1:64
  # It reaches the tests' environment: the type of cgroup file system that they may mount.
  "POOL_TEST_CGROUPS=${VM_CGROUPS:-cgroup2}"
  # Two stretches of RAM that pose as persistent memory, for DAX.
  'memmap=128M!1024M' 'memmap=128M!1280M'
)

# One test maps 4000 MiB, which the kernel allows only if it has as much. The host backs only the
# pages that the guest touches.
boot() {
  timeout --foreground --kill-after=10 "$seconds" qemu-system-x86_64 \
    -accel tcg -cpu max -smp 2,sockets=2 -m 6G -nic none -nodefaults -display none -no-reboot \
    -object memory-backend-ram,id=ram0,size=3G -numa node,nodeid=0,cpus=0,memdev=ram0 \
    -object memory-backend-ram,id=ram1,size=3G -numa node,nodeid=1,cpus=1,memdev=ram1 \
    -kernel "$vm/kernel/vmlinuz" -initrd "$vm/initramfs" -append "${kernel_options[*]}" \
    -serial stdio -serial "file:$vm/kernel.log" </dev/null
}

status=0
boot | tee "$vm/tests.log" || status=$?

count() { grep -ac "$1" "$vm/tests.log" || true; }
passed=$(count '^ok   ') failed=$(count '^FAIL ') skipped=$(count '^skip ')

if ((status != 0 || $(count '^The guest has finished\.$') == 0)); then
  printf '\nThe end of the kernel log:\n'
  tail -n 40 "$vm/kernel.log" || true
  printf '\nFAIL the guest crashed, or did not finish in %s seconds\n' "$seconds"
  failed=$((failed + 1))
elif ((passed + failed + skipped == 0)); then
  echo "No test matches."
fi
echo "$passed passed, $failed failed, $skipped skipped"
((passed > 0 && failed == 0 && skipped == 0))
