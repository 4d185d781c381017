# Read by make packages. Paths are relative to the top of the checkout.
name: meshd
arch: ${ARCH}
version: ${VERSION}
section: net
priority: optional
maintainer: The meshd authors
license: Apache-2.0 AND (MIT OR GPL-2.0-only)
description: |-
  Rate limits, timeouts, bulkheads and circuit breakers in the kernel
  meshd guards a host's services and their dependencies with eBPF programs
  at XDP and TC, with no proxy and no change to the applications.
umask: 0o022

contents:
  - {src: "dist/meshd-linux-${ARCH}", dst: /usr/bin/meshd, expand: true}
  - {dst: /etc/meshd, type: dir}
  # The config may hold the password of a fleet's server.
  - {src: deploy/meshd.yaml, dst: /etc/meshd/meshd.yaml, type: config|noreplace, file_info: {mode: 0o640}}
  - {src: deploy/systemd/*.service, dst: /usr/lib/systemd/system/}
  - {src: bin/completions/bash, dst: /usr/share/bash-completion/completions/meshd}
  - {src: bin/completions/fish, dst: /usr/share/fish/vendor_completions.d/meshd.fish}
  - {src: bin/completions/zsh, dst: /usr/share/zsh/vendor-completions/_meshd, packager: deb}
  - {src: bin/completions/zsh, dst: /usr/share/zsh/site-functions/_meshd, packager: rpm}
  - {dst: /usr/share/meshd, type: dir}
  - {src: examples, dst: /usr/share/meshd/examples, type: tree}
  - {src: deploy/meshd.schema.json, dst: /usr/share/meshd/meshd.schema.json}
  - {src: deploy/grafana/meshd.json, dst: /usr/share/meshd/grafana.json}
  - {src: deploy/prometheus/alerts.yaml, dst: /usr/share/meshd/alerts.yaml}
  - {src: docs, dst: /usr/share/doc/meshd, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/meshd/copyright}
  - {src: bpf/LICENSE, dst: /usr/share/doc/meshd/copyright.bpf}

scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
  postremove: deploy/package/postremove.sh
