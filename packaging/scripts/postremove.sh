#!/bin/sh
# The node stays in its cluster. Even a purge keeps the quarantines, which may be the last copy of etcd's data.
if [ "$1" = purge ]; then
  rm -f /var/lib/nodegate/state.json /var/lib/nodegate/state.spare.json /var/lib/nodegate/template.json
  rmdir /var/lib/nodegate 2>/dev/null || true
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
