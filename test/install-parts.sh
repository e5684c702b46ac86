#!/usr/bin/env bash
# Installs the real parts that the tests run on, if they are missing and it can.
# Whatever stays missing makes its tests skip, or fail when CI=true.
set -uo pipefail
tools=$1
PATH=$tools/kubernetes/bin:$tools/deploy/bin:$PATH:/usr/sbin:/sbin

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
for need in gcc:gcc gcc:libc6-dev dockerd:docker.io ip:iproute2 iptables:iptables nsenter:util-linux curl:curl strace:strace systemd-analyze:systemd \
  systemd-nspawn:systemd-container debootstrap:debootstrap rpm:rpm bzip2:bzip2 ansible-playbook:ansible-core \
  qemu-aarch64:qemu-user gpg:gpg gpg-agent:gpg-agent ssh:openssh-client nft:nftables; do
  have "${need%%:*}" || packages+=("${need#*:}")
done
[ ${#packages[@]} = 0 ] || install_debian "${packages[@]}"

# install_conda NAME PACKAGE... makes the environment $tools/NAME from conda-forge.
install_conda() {
  local conda name=$1
  shift
  for conda in micromamba mamba conda ""; do have "$conda" && break; done
  if [ -z "$conda" ]; then
    say "not installing $*: put those programs on the PATH, or install micromamba"
    return
  fi
  "$conda" create -q -y -p "$tools/$name" --override-channels -c conda-forge "$@" >/dev/null || say "could not install $*"
}

if ! have kube-apiserver || ! have kube-controller-manager || ! have kubelet || ! have kube-proxy || ! have etcd; then
  install_conda kubernetes kubernetes-server=1.34.3 etcd=3.4.16
fi
if ! have tofu || ! have packer; then
  install_conda deploy opentofu=1.11.5 packer=1.15.1
fi

# promtool checks the metrics and the alert rules. Its package is only unpacked, since installing it would enable a Prometheus service.
if ! have promtool && have apt-get; then
  work=$(mktemp -d)
  [ "$(id -u)" != 0 ] || apt-get update -qq
  (cd "$work" && apt-get download -qq prometheus 2>/dev/null && dpkg-deb -x prometheus_*.deb . && install -D -t "$tools/deploy/bin" usr/bin/promtool) ||
    say "could not unpack promtool: put it on the PATH"
  rm -r "$work"
fi

# A Debian with systemd and cloud-init, which the boot tests copy for each guest. Tests of Packer and Ansible start its SSH server.
guest=$tools/guest
if [ ! -d "$guest" ] && [ "$(id -u)" = 0 ] && have debootstrap; then
  mkdir -p "$tools"
  work=$(mktemp -d "$guest.XXXX")
  chmod 755 "$work"
  unshare --mount --pid --fork --mount-proc bash -ec '
    debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,curl,openssl,iproute2,iptables bookworm "$1"
    mount -t proc proc "$1/proc"
    cp /etc/hosts "$1/etc/hosts"
    DEBIAN_FRONTEND=noninteractive chroot "$1" apt-get install -y -qq --no-install-recommends cloud-init openssh-server rpm
    chroot "$1" systemctl disable ssh
    chroot "$1" apt-get clean
    echo "127.0.0.1 localhost" >"$1/etc/hosts"
    : >"$1/etc/resolv.conf"
    printf "datasource_list: [NoCloud]\nnetwork: {config: disabled}\nssh_genkeytypes: [ed25519]\n" >"$1/etc/cloud/cloud.cfg.d/99-test.cfg"
  ' guest "$work" >"$guest.log" 2>&1 && mv "$work" "$guest" ||
    say "could not build the guest in $work; see $guest.log"
fi

# What a real node runs besides the kubelet. The programs come from the guest's release, so that they fit its libraries.
# They are unpacked beside the guest and not installed in it, because an RKE2 host has no containerd service of its own.
parts=$tools/node-parts
if [ ! -d "$parts" ] && [ -d "$guest" ] && [ "$(id -u)" = 0 ]; then
  work=$(mktemp -d "$parts.XXXX")
  chmod 755 "$work"
  unshare --mount --pid --fork --mount-proc bash -ec '
    mount -t proc proc "$1/proc"
    for file in /etc/hosts /etc/resolv.conf; do mount --bind -o ro $file "$1$file"; done
    mount --bind "$2" "$1/mnt"
    DEBIAN_FRONTEND=noninteractive chroot "$1" sh -ec "
      apt-get update -qq
      apt-get install -y -qq --no-install-recommends conntrack nftables
      apt-get clean
      cd /mnt
      apt-get download -qq containerd runc containernetworking-plugins busybox-static
      for deb in *.deb; do dpkg-deb -x \$deb unpacked; done"
    cd "$2"
    mkdir bin cni
    mv unpacked/usr/bin/{containerd,containerd-shim-runc-v2,ctr} unpacked/usr/sbin/runc bin/
    mv unpacked/usr/lib/cni/{bridge,host-local,loopback,portmap} cni/
    mv unpacked/bin/busybox .
    rm -r unpacked ./*.deb
  ' parts "$guest" "$work" >"$parts.log" 2>&1 && mv "$work" "$parts" ||
    say "could not unpack containerd and runc in $work; see $parts.log"
fi
