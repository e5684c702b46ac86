#!/bin/sh
# Installs nodegate and the files that build.pkr.hcl uploaded, stages the images, checks the host, and seals it.
set -eu
[ "$(id -u)" = 0 ] || exec sudo sh "$0"

# First-boot work may hold the package lock. Exit 2 is a problem that cloud-init recovered from.
if [ -d /run/cloud-init ]; then
  cloud-init status --wait || [ $? = 2 ]
fi

# A build file from an earlier release uploads only the package and the settings, and puts them in /tmp.
uploads=/var/tmp/nodegate-build/
[ -d $uploads ] || uploads=/tmp/nodegate-

if command -v dpkg >/dev/null; then dpkg -i ${uploads}package; else rpm -U --replacepkgs ${uploads}package; fi
install -D -m 600 ${uploads}settings /etc/nodegate/config.d/10-template.yaml
for file in "$uploads"files/*; do
  [ ! -f "$file" ] || install -m 600 "$file" /etc/nodegate/config.d/
done

set --
for archive in "$uploads"archives/*; do
  [ ! -f "$archive" ] || set -- "$@" --archive "$archive"
done
nodegate pull "$@"
rm -rf ${uploads}package ${uploads}settings /var/tmp/nodegate-build

# A clone has a name and an address of its own, and a builder may run without systemd.
nodegate check --fix --ignore-check hostname --ignore-check address --ignore-check systemd

if command -v cloud-init >/dev/null; then
  cloud-init clean --logs
fi
nodegate seal
nodegate seal --verify
