#!/bin/sh
# The first process of a guest. It runs /opt/plan, and console.rs reads what it prints.
# It may then become systemd, which runs this script again for the rest.
set -e

export PATH=/usr/sbin:/usr/bin:/busybox:/opt/programs HOME=/ RUST_BACKTRACE=0
export AWAITSCOPE_GUEST=1 AWAITSCOPE_AGENT=/opt/programs/awaitscope
export AWAITSCOPE_PROGRAMS=/opt/programs AWAITSCOPE_FIXTURES=/opt/fixtures

set_up() {
    mkdir /busybox
    /usr/bin/busybox --install -s /busybox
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
    echo "guest: $(uname -rm)"
}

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
    case $name in doctor | script | systemd) level=3 ;; *) level=2 ;; esac
    echo $level >/proc/sys/kernel/perf_event_paranoid
    echo "guest: starting $name"
    "$@" </dev/null || status=$?
    echo "guest: $name ended with status $status after $(($(host_time) - start)) s"
}

plan=/opt/plan-under-systemd
if [ $$ = 1 ]; then
    set_up
    plan=/opt/plan
fi
cd /tmp
# shellcheck source=/dev/null
. $plan
if [ $$ = 1 ] && [ -s /opt/plan-under-systemd ]; then
    exec sh /opt/systemd.sh
fi
echo "guest: done"
busybox poweroff -f
