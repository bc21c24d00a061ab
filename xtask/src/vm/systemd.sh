#!/bin/sh
# Makes systemd a guest's first process. It starts the journal and /init, and none of a whole system's units.
set -e

rm -r /usr/lib/systemd/system/*.target.wants /usr/lib/systemd/system-generators
mkdir -p /etc/systemd/system /run /var/cache /var/lib/dpkg /var/log /var/tmp
echo ID=debian >/etc/os-release
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
printf '%s\n' root:x:0:0::/:/bin/sh shop:x:1000:1000::/:/bin/sh >/etc/passwd
printf '%s\n' root:x:0: shop:x:1000: >/etc/group
cat >/etc/systemd/system/plan.service <<END
[Unit]
Requires=systemd-journald.service
After=systemd-journald.service
FailureAction=poweroff-immediate

[Service]
ExecStart=/init
StandardOutput=file:/dev/console
END

# A service's sandbox cannot pivot away from the initial file system, but it can from a mount of it.
mount --rbind / /mnt
cd /mnt
busybox mount --move . /
exec chroot . /usr/lib/systemd/systemd --unit=plan.service --show-status=no
