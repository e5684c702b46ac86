package rke2

import (
	"encoding/json"
	"fmt"
)

const containerdSocket = "/run/k3s/containerd/containerd.sock"

// files returns what RKE2 writes at each start, by path.
func (c config) files(grant Grant) map[string]string {
	files := map[string]string{
		c.agentFile("kubelet.kubeconfig"):            c.kubeconfig("client-kubelet"),
		c.agentFile("kubeproxy.kubeconfig"):          c.kubeconfig("client-kube-proxy"),
		c.agentFile("etc/containerd/config.toml"):    containerdConfig,
		c.agentFile("pod-manifests/kube-proxy.yaml"): c.kubeProxyPod(),
		c.agentFile("etc/rke2-api-server-agent-load-balancer.json"): fmt.Sprintf(
			`{"ServerURL": "https://%[1]s", "ServerAddresses": [%[1]q]}`, grant.APIServer),
	}
	for name, content := range grant.Files {
		files[c.agentFile(name)] = content
	}
	if c.CNI != "none" {
		files["/etc/cni/net.d/10-bridge.conflist"] = fmt.Sprintf(cniConfig, grant.PodCIDR)
	}
	return files
}

func (c config) kubeconfig(client string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: Default
contexts: [{name: Default, context: {cluster: local, user: user, namespace: default}}]
clusters: [{name: local, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: user, user: {client-certificate: %q, client-key: %q}}]
`, balancerAddress, c.agentFile("server-ca.crt"), c.agentFile(client+".crt"), c.agentFile(client+".key"))
}

// containerdConfig sets restrict_oom_score_adj because a guest may lack CAP_SYS_RESOURCE, without which no pod would start.
const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + Image + `"
  restrict_oom_score_adj = true
  disable_apparmor = true
  stream_server_address = "127.0.0.1"
  stream_server_port = "10010"
  cni = {bin_dir = "/opt/cni/bin", conf_dir = "/etc/cni/net.d"}
`

// cniConfig gives the pods of one node a bridge. Pods on different nodes have no route to each other.
const cniConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": %q}},
  {"type": "portmap", "capabilities": {"portMappings": true}}
]}`

// kubeProxyPod is kube-proxy's static pod. It borrows the program, its libraries and iptables from the host. Unlike RKE2's
// it is not privileged, so that it cannot write to any sysctl, and its flags keep it from trying.
func (c config) kubeProxyPod() string {
	command, _ := json.Marshal(append([]string{
		c.program("kube-proxy"), "--kubeconfig=" + c.agentFile("kubeproxy.kubeconfig"), "--hostname-override=" + c.NodeName,
		"--cluster-cidr=10.42.0.0/16", "--oom-score-adj=0", "--iptables-localhost-nodeports=false", "--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
	}, flags(c.KubeProxyArgs)...))
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: kube-proxy, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-proxy
    image: %[1]s
    command: %[2]s
    securityContext: {capabilities: {add: [NET_ADMIN]}}
    volumeMounts:
    - {name: usr, mountPath: /usr, readOnly: true}
    - {name: alternatives, mountPath: /etc/alternatives, readOnly: true}
    - {name: data, mountPath: %[3]q, readOnly: true}
  volumes:
  - {name: usr, hostPath: {path: /usr}}
  - {name: alternatives, hostPath: {path: /etc/alternatives}}
  - {name: data, hostPath: {path: %[3]q}}
`, Image, command, c.DataDir)
}

// flags turns the items of a key such as kubelet-arg into flags.
func flags(items []string) (args []string) {
	for _, item := range items {
		args = append(args, "--"+item)
	}
	return args
}
