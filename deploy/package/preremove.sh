#!/bin/sh
# Leaves nothing attached when the package goes. An upgrade comes here too, and must change nothing.
set -e
case $1 in
remove | 0) ;; # dpkg's word, and rpm's count of the versions that remain
*) exit 0 ;;
esac

if [ -d /run/systemd/system ]; then
	systemctl --quiet disable --now meshd.service || true
	# Left to itself it would stop a moment later, when its program is gone.
	systemctl stop meshd-detach.service || true
fi
/usr/bin/meshd detach || echo "meshd: could not detach; whatever is attached stays until a reboot" >&2
