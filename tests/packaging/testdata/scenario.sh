#!/bin/sh
# Runs under systemd in the QEMU guest: an operator's day with the package. A bucket with one token,
# once spent, shows whether the data plane and its state outlived each step.
set -eu

fail() {
	echo "FAILED: $*"
	exit 1
}
call() { wget -q -O /dev/null http://127.0.0.1:8080/os-release 2>/dev/null; }
agent() { systemctl show --value --property MainPID meshd; }
eventually() {
	for _ in $(seq 300); do
		"$@" && return
		sleep 0.2
	done
	fail "gave up waiting for: $*"
}
replaced() { systemctl --quiet is-active meshd && [ "$(agent)" != "$1" ]; }
in_state() { [ "$(systemctl show --value --property SubState "$1")" = "$2" ]; }
limited() { ! call || fail "the limit does not hold"; }
spend() {
	call || fail "the first call was refused"
	limited
}
nothing_left() {
	eventually in_state meshd-detach dead
	[ ! -e /sys/fs/bpf/meshd ] || fail "pins are left"
	call || fail "calls are still refused"
}
install_package() { /usr/bin/dpkg --force-confold --install /test/*.deb >/dev/null; }

httpd -p 127.0.0.1:8080 -h /etc

echo "== install: nothing starts by itself, and the default config runs"
install_package
in_state meshd dead || fail "the install started the agent"
systemctl --quiet enable --now meshd
call

echo "== reload, with a rule that needs the TAP"
cat >/etc/meshd/meshd.yaml <<END
rules:
  - {name: web, inbound: {port: 8080}, limits: [{token_bucket: {rate: 1/h}}]}
  - {name: paced, inbound: {port: 8081}, limits: [{leaky_bucket: {rate: 2/s, capacity: 5}}]}
END
systemctl reload meshd
spend
httpd -p 127.0.0.1:8081 -h /etc
for _ in 1 2 3; do
	wget -q -O /dev/null http://127.0.0.1:8081/os-release || fail "the queue refused a call"
done

echo "== crash"
old=$(agent)
kill -KILL "$old"
limited
eventually replaced "$old"
limited

echo "== upgrade, which is a restart"
old=$(agent)
install_package
replaced "$old" || fail "the old agent still runs"
limited

echo "== a broken config: reload fails, upgrade spares the agent, and the rules outlive a crash"
old=$(agent)
echo 'rulez: []' >>/etc/meshd/meshd.yaml
! systemctl reload meshd || fail "the reload succeeded"
install_package
[ "$(agent)" = "$old" ] || fail "the upgrade replaced the agent"
kill -KILL "$old"
eventually in_state meshd auto-restart
limited

echo "== stop with the agent dead"
systemctl stop meshd
nothing_left

echo "== remove, which stops a living agent"
sed -i /rulez/d /etc/meshd/meshd.yaml
systemctl start meshd
spend
/usr/bin/dpkg --remove meshd >/dev/null
nothing_left
[ ! -L /etc/systemd/system/multi-user.target.wants/meshd.service ] || fail "the unit is still enabled"

echo "all held"
