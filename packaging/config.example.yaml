# Copy this to /etc/nodegate/config.yaml, with mode 0600, and try it with: nodegate check
# Only the join command is needed. The other values here are defaults or examples.

# The registration command from Rancher, as a block, so that its quotes need no escaping.
joinCommand: |
  curl -fL https://rancher.example.test/system-agent-install.sh | sudo sh -s - --server https://rancher.example.test --token <token>

# Commands from Rancher's API and Terraform have no roles.
#roles: [etcd, controlplane, worker]

# short, fqdn, a name, or a template with {short}, {fqdn}, {hostname}, {ip} and {random}.
#nodeName: "worker-{ip}"

# An address, an interface, a CIDR, or a cloud keyword such as awslocal.
#address: eth0
#internalAddress: 10.0.0.0/8

#labels:
#  topology.kubernetes.io/zone: a
#taints: ["dedicated=db:NoSchedule"]

#caFile: /etc/nodegate/ca.pem
#env:
#  HTTPS_PROXY: http://proxy.example.test:3128
#  NO_PROXY: localhost,10.0.0.0/8,.svc

# auto cleans up after a cluster that is gone. The others are never and force.
#cleanup: auto
#ignoreChecks: [clock]
#extraChecks: [cis, longhorn]
#fixes: [inotify, network-manager]
#jitter: 10s
#timeout: 30m

# From "nodegate lease init".
#lease:
#  tokenFile: /etc/nodegate/lease.token

# With a lease store, this host also keeps a report there for "nodegate fleet". These are further places to report to.
#report:
#  textfileDir: /var/lib/prometheus/node-exporter
#  webhook: https://hooks.example.com/nodegate
