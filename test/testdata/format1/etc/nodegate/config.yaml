joinCommand: |
  sudo docker run -d --privileged --restart=unless-stopped --net=host \
    -v /etc/kubernetes:/etc/kubernetes -v /var/run:/var/run rancher/rancher-agent:v2.8.5 \
    --server https://127.0.0.1:1 --token b4n8m5q1z0x7c2v9j1k6l3f4g8h5s2d9p2w7r5t6k7x2m9q4w8bbcc
roles: [etcd, controlplane]
nodeName: db-3
address: 192.0.2.7
internalAddress: 198.51.100.7
labels:
  zone: a
taints:
  - db=yes:NoSchedule
env:
  NO_PROXY: localhost,10.0.0.0/8
images:
  - rancher/hyperkube:v1.28.10-rancher1
registries:
  registry.example.test:
    username: puller
    password: not-a-real-password
cleanup: auto
ignoreChecks: [clock]
jitter: 10s
timeout: 30m
settleTime: 15s
drainTimeout: 10m
kubeletHealthURL: http://127.0.0.1:10248/healthz
