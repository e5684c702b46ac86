# A Plan for the system-upgrade-controller. Each host needs nodegate-maintain-end.service, and an etcd or control-plane host
# needs apiTokenFile in nodegate's config. Leave out "cordon" and "drain": nodegate does both, and does not evict the job's pod.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: patch
  namespace: system-upgrade
spec:
  # Change the version to patch again.
  version: "1"
  concurrency: 1
  jobActiveDeadlineSecs: 3600
  serviceAccountName: system-upgrade
  nodeSelector:
    matchLabels: {kubernetes.io/os: linux}
  tolerations:
    - operator: Exists
  prepare:
    image: debian:13
    command: [chroot, /host, nodegate, maintain, begin]
    securityContext: {privileged: true}
  upgrade:
    image: debian:13
    # The minute lets the job finish before its host goes down.
    command: [chroot, /host, sh, -c, "apt-get update && apt-get -y upgrade && shutdown -r +1"]
