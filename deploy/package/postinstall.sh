#!/bin/sh
# Hands a running agent's data plane to the new binary. A first install starts nothing.
set -e
[ -d /run/systemd/system ] || exit 0

systemctl daemon-reload
systemctl --quiet is-active meshd.service || exit 0
if ! /usr/bin/meshd check >/dev/null; then
	echo "meshd: the old agent keeps running; mend the config, then run: systemctl restart meshd" >&2
elif ! systemctl restart meshd.service; then
	echo "meshd: the new agent did not start; see: journalctl -u meshd" >&2
fi
