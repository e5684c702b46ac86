#!/bin/sh
# dpkg says "remove" and rpm says 0. An upgrade leaves a join that is under way alone.
if [ "$1" = remove ] || [ "$1" = 0 ]; then
  systemctl disable nodegate.service nodegate-health.service >/dev/null 2>&1 || true
  if [ -d /run/systemd/system ]; then
    systemctl stop nodegate-health.service nodegate-wait.service nodegate.service || true
  fi
fi
