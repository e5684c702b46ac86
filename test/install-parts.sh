#!/usr/bin/env bash
# Installs the real parts that the tests run on, if they are missing and it can.
# Whatever stays missing makes its tests skip, or fail when CI=true.
set -uo pipefail
tools=$1
PATH=$tools/kubernetes/bin:$PATH:/usr/sbin:/sbin

have() { command -v "$1" >/dev/null; }
say() { echo "install-parts: $*" >&2; }

install_debian() {
  if [ "$(id -u)" != 0 ] || ! have apt-get; then
    say "not installing $*: that takes root and apt-get"
    return
  fi
  # The tests start their own daemons in private namespaces, so the packages must start none.
  local policy=/usr/sbin/policy-rc.d
  if [ ! -e $policy ]; then
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' >$policy && chmod +x $policy
  fi
  apt-get update -qq &&
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null ||
    say "could not install $*"
}

packages=()
for need in gcc:gcc gcc:libc6-dev dockerd:docker.io ip:iproute2 iptables:iptables nsenter:util-linux curl:curl strace:strace systemd-analyze:systemd; do
  have "${need%%:*}" || packages+=("${need#*:}")
done
[ ${#packages[@]} = 0 ] || install_debian "${packages[@]}"

if ! have kube-apiserver || ! have kube-controller-manager || ! have etcd; then
  for conda in micromamba mamba conda ""; do have "$conda" && break; done
  if [ -z "$conda" ]; then
    say "not installing kube-apiserver and etcd: put them and kube-controller-manager on the PATH, or install micromamba"
  else
    "$conda" create -q -y -p "$tools/kubernetes" --override-channels -c conda-forge kubernetes-server=1.34.3 etcd=3.4.16 >/dev/null ||
      say "could not install kube-apiserver and etcd"
  fi
fi
