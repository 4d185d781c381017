# A development VM on Debian 12, whose Linux 6.1 is the oldest kernel that meshd supports.
#
#   vagrant up                                 installs Go, then runs the demo and the tests
#   vagrant provision --provision-with test    runs the tests again (or: demo)
#   vagrant ssh                                the checkout is in /vagrant

Vagrant.configure("2") do |config|
  config.vm.box = "bento/debian-12"
  config.vm.hostname = "meshd-dev"

  %w[virtualbox libvirt parallels].each do |name|
    config.vm.provider name do |vm|
      vm.cpus = 2
      vm.memory = 4096
    end
  end

  go_version = File.read(File.join(__dir__, "go.mod"))[/^go (\S+)/, 1]

  config.vm.provision "tools", type: "shell", args: [go_version], inline: <<~'SHELL'
    set -euo pipefail
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends ca-certificates curl git make
    rm -rf /usr/local/go
    curl -fsSL "https://go.dev/dl/go$1.linux-$(dpkg --print-architecture).tar.gz" | tar -xz -C /usr/local
    ln -sf /usr/local/go/bin/go /usr/local/go/bin/gofmt /usr/local/bin/
  SHELL

  %w[demo test].each do |target|
    config.vm.provision target, type: "shell", privileged: false, inline: "make -C /vagrant #{target}"
  end
end
