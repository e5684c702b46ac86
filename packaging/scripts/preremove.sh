#!/bin/sh
# dpkg says "remove" and rpm says 0. An upgrade leaves a join that is under way alone.
if [ "$1" = remove ] || [ "$1" = 0 ]; then
  systemctl disable nodegate.service >/dev/null 2>&1 || true
  if [ -d /run/systemd/system ]; then
    systemctl stop nodegate-wait.service nodegate.service || true
  fi
fi
