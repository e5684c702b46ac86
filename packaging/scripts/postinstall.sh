#!/bin/sh
# Nothing is enabled or started here, or a template's build machine would join the cluster.
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
fi
