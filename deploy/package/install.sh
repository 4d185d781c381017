#!/bin/sh
# Installs a build from the checkout, for hosts that take neither package. Run by make install.
set -eu
destdir=$1 prefix=$2

install -D bin/meshd "$destdir$prefix/bin/meshd"
for unit in deploy/systemd/*.service; do
	sed "s|/usr/bin/meshd|$prefix/bin/meshd|" "$unit" |
		install -D -m 644 /dev/stdin "$destdir$prefix/lib/systemd/system/${unit##*/}"
done
[ -e "$destdir/etc/meshd/meshd.yaml" ] || install -D -m 640 deploy/meshd.yaml "$destdir/etc/meshd/meshd.yaml"
