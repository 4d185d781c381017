#!/bin/sh
# Runs in the QEMU guest: makes the least of a system that systemd and dpkg accept, and boots it.
set -eu
cp -a host/* /
mkdir -p /etc/systemd/system /var/lib/dpkg/info /var/lib/dpkg/updates /var/log /var/tmp /root /home
touch /var/lib/dpkg/status /etc/os-release
ln -s true /bin/ldconfig # dpkg looks for it, and never runs it
echo root:x:0:0::/root:/bin/sh >/etc/passwd
echo root:x:0: >/etc/group
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
mount -t bpf -o mode=700 bpf /sys/fs/bpf
mount -t cgroup2 cgroup2 /sys/fs/cgroup

cd /etc/systemd/system
for target in sysinit basic multi-user; do
	echo '[Unit]' >$target.target
done
mkdir service.d
printf '[Service]\nStandardOutput=append:/var/log/services\n' >service.d/log.conf
cat >scenario.service <<END
[Unit]
SuccessAction=exit-force
FailureAction=exit-force
[Service]
Environment=PATH=/usr/bin:/bin
ExecStart=/test/scenario.sh
END

touch /var/log/services
container=qemu unshare -pf --mount-proc /lib/systemd/systemd --unit=scenario.service --show-status=no --log-level=notice || true
cat /var/log/services
grep -qx 'all held' /var/log/services
