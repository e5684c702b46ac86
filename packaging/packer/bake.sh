#!/bin/sh
# Install, pull, check, seal.
set -eu
[ "$(id -u)" = 0 ] || exec sudo sh "$0"

# First-boot work may hold the package lock. Exit 2 is a problem that cloud-init recovered from.
if [ -d /run/cloud-init ]; then
  cloud-init status --wait || [ $? = 2 ]
fi

if command -v dpkg >/dev/null; then dpkg -i /tmp/nodegate-package; else rpm -U /tmp/nodegate-package; fi
install -D -m 600 /tmp/nodegate-settings /etc/nodegate/config.d/10-template.yaml
rm /tmp/nodegate-package /tmp/nodegate-settings

nodegate pull
# A clone has a name and an address of its own, and a builder may run without systemd.
nodegate check --fix --ignore-check hostname --ignore-check address --ignore-check systemd

if command -v cloud-init >/dev/null; then
  cloud-init clean --logs
fi
nodegate seal
nodegate seal --verify
