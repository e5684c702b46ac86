#!/bin/sh
# Copies the units from the prefix $2 to /etc/systemd/system, both below the root $1, if /usr/local is a mount of its own.
# systemd reads its units before it mounts /usr/local, and would not start them at boot. An earlier copy is renewed in any
# case, since it hides the units in the prefix. A copy that differs is kept with a ~ after its name, as it may have been edited.
set -eu
[ "$2" = /usr/local ] || exit 0
from=$1$2/lib/systemd/system to=$1/etc/systemd/system

mount_of() { findmnt --noheadings --output TARGET --target "$1"; }

if [ -f "$to/nodegate.service" ] || [ "$(mount_of "$from")" != "$(mount_of "$1/usr")" ]; then
  install -D -C -b -m 644 -t "$to" "$from"/nodegate*.service
fi
