# "make dist" runs this from a folder that holds the installed tree.
name: nodegate
arch: ${ARCH}
version: ${VERSION}
version_schema: none
maintainer: The nodegate authors
section: admin
description: Joins a host to a Rancher custom cluster, or says exactly why not
# The rpm would otherwise record the name of the machine that built it.
rpm:
  buildhost: localhost
contents:
  - {src: usr/bin/nodegate, dst: /usr/bin/nodegate}
  - {src: usr/lib/systemd/system/*, dst: /usr/lib/systemd/system/}
  - {src: usr/share/man/man5/*, dst: /usr/share/man/man5/}
  - {src: usr/share/man/man8/*, dst: /usr/share/man/man8/}
  - {src: usr/share/doc/nodegate, dst: /usr/share/doc/nodegate, type: tree}
  - {src: usr/share/bash-completion/completions/nodegate, dst: /usr/share/bash-completion/completions/nodegate}
  - {src: usr/share/zsh/site-functions/_nodegate, dst: /usr/share/zsh/site-functions/_nodegate, packager: rpm}
  - {src: usr/share/zsh/site-functions/_nodegate, dst: /usr/share/zsh/vendor-completions/_nodegate, packager: deb}
  - {src: usr/share/fish/vendor_completions.d/nodegate.fish, dst: /usr/share/fish/vendor_completions.d/nodegate.fish}
  - {dst: /etc/nodegate, type: dir, file_info: {mode: 0700}}
scripts:
  postinstall: scripts/postinstall.sh
  preremove: scripts/preremove.sh
  postremove: scripts/postremove.sh
