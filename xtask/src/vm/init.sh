#!/bin/sh
# The first process of a guest. It runs /opt/plan, and console.rs reads what it prints.
set -e

export PATH=/usr/sbin:/usr/bin:/busybox:/opt/programs HOME=/ RUST_BACKTRACE=0
export AWAITSCOPE_GUEST=1 AWAITSCOPE_AGENT=/opt/programs/awaitscope
export AWAITSCOPE_PROGRAMS=/opt/programs AWAITSCOPE_FIXTURES=/opt/fixtures

# A container cannot pivot away from the initial file system, but it can from a mount of it.
if [ ! -d /busybox ]; then
    mkdir /busybox
    /usr/bin/busybox --install -s /busybox
    busybox mount --bind / /mnt
    cd /mnt
    busybox mount --move . /
    exec chroot . /init
fi

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t securityfs securityfs /sys/kernel/security
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /tmp
ln -s /proc/self/fd /dev/fd
ln -s /proc/self/fd/0 /dev/stdin
ln -s /proc/self/fd/1 /dev/stdout
ln -s /proc/self/fd/2 /dev/stderr
ip link set lo up

second_cpu() {
    echo "$1" >/sys/devices/system/cpu/cpu1/online
}

host_time() {
    cat /sys/class/rtc/rtc0/since_epoch
}

# step NAME COMMAND...
step() {
    name=$1 start=$(host_time) status=0
    shift
    # At Debian's own level, 3, perf events take CAP_SYS_ADMIN. The doctor has to say so.
    case $name in doctor | script) level=3 ;; *) level=2 ;; esac
    echo $level >/proc/sys/kernel/perf_event_paranoid
    echo "guest: starting $name"
    "$@" </dev/null || status=$?
    echo "guest: $name ended with status $status after $(($(host_time) - start)) s"
}

echo "guest: $(uname -rm)"
cd /tmp
# shellcheck source=/dev/null
. /opt/plan
echo "guest: done"
poweroff -f
