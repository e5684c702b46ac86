#!/bin/sh
# Installs nodegate and the files that build.pkr.hcl uploaded, stages the images, checks the host, and seals it.
set -eu
[ "$(id -u)" = 0 ] || exec sudo env KEEP_LOGINS="${KEEP_LOGINS-}" AUTHORIZED_KEYS="${AUTHORIZED_KEYS-}" BUILD_HOME="$HOME" sh "$0"

# First-boot work may hold the package lock. Exit 2 is a problem that cloud-init recovered from.
if [ -d /run/cloud-init ]; then
  cloud-init status --wait || [ $? = 2 ]
fi

uploads=/var/tmp/nodegate-build/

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
rm -rf $uploads

# A clone has a name and an address of its own, and a builder may run without systemd.
nodegate check --fix --ignore-check hostname --ignore-check address --ignore-check systemd

if command -v cloud-init >/dev/null; then
  cloud-init clean --logs
fi

# Whoever has the build's key could become root on every clone. cloud-init gives that key to root as well as to the build's
# user. Packer's connection stays open without it.
keys=${BUILD_HOME:-/root}/.ssh/authorized_keys
if [ -f "$keys" ]; then
  grep -o 'AAAA[A-Za-z0-9+/]\{20,\}' "$keys" | while read -r key; do
    for file in /root/.ssh/authorized_keys /home/*/.ssh/authorized_keys; do
      [ ! -f "$file" ] || sed -i "\\|$key|d" "$file"
    done
  done
  printf %s "${AUTHORIZED_KEYS-}" | base64 -d >"$keys"
fi

set --
[ "${KEEP_LOGINS-}" != true ] || set -- --keep-logins
nodegate seal "$@"
nodegate seal --verify "$@"
