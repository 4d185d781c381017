# Turns meshd rules into cloud-init user data. It creates nothing, so it needs no provider.

terraform {
  required_version = ">= 1.3"
}

locals {
  config = yamlencode(merge(var.settings, { rules = var.rules }))

  # The package's address and checksum are arguments, so the shell never parses them.
  start = <<-SCRIPT
    set -eu
    if [ $# -gt 0 ]; then
      file=$(mktemp)
      trap 'rm -f "$file"' EXIT
      curl --fail --silent --show-error --location --retry 5 --output "$file" "$1"
      echo "$2  $file" | sha256sum --check --quiet
      case $${1%%\?*} in
        *.deb) dpkg --force-confold --install "$file" ;;
        *.rpm) rpm --upgrade --replacepkgs "$file" ;;
      esac
    fi
    meshd check
    systemctl enable meshd
    systemctl restart meshd
  SCRIPT

  cloud_config = {
    write_files = [{ path = "/etc/meshd/meshd.yaml", permissions = "0640", content = local.config }]
    runcmd = [concat(
      ["sh", "-c", local.start, "start-meshd"],
      var.package == null ? [] : [var.package.url, var.package.sha256],
    )]
  }
}
