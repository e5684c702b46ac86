#!/bin/sh
# Installs nodegate from the URL $1, which must have the SHA-256 $2, unless the host has nodegate already.
set -eu
export LC_ALL=C PATH="$PATH:/usr/local/bin"
! command -v nodegate >/dev/null || exit 0

package=$(mktemp)
trap 'rm -f "$package"' EXIT

# retry runs a command every 3 seconds for up to 10 minutes. At first boot the network may not be up yet, and other
# programs may hold the package manager's lock.
retry() {
  deadline=$(($(date +%s) + 600))
  until "$@"; do
    [ "$(date +%s)" -lt $deadline ] || return 1
    sleep 3
  done
}

retry curl --fail --silent --show-error --location --globoff --connect-timeout 20 --max-time 600 --output "$package" --url "$1"
if [ "$(sha256sum <"$package")" != "$2  -" ]; then
  echo "nodegate was not installed, because the download does not have the SHA-256 $2." >&2
  exit 1
fi

case "${1%%\?*}" in
*.deb) retry dpkg -i "$package" ;;
*.rpm) retry rpm -U "$package" ;;
*)
  tar -C /usr/local --no-overwrite-dir -xzf "$package"
  # systemd reads its units before it mounts a /usr/local of its own, and would not start them at boot from there.
  install -D -m 644 -t /etc/systemd/system /usr/local/lib/systemd/system/nodegate*.service
  systemctl daemon-reload
  ;;
esac
