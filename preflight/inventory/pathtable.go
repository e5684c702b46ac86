package inventory

import "path"

// This file lists every path that a cleanup can touch, but for those that logins.go finds.
// The table in docs/cleanup.md follows both.

// group is some entries of one directory. The directory itself always stays, because it may be an operator's disk
// or hold an operator's files.
type group struct {
	// dir follows a base directory, which the comment on each list names. It is absolute if there is none.
	dir string
	// entries are names, or patterns for path.Match.
	entries  []string
	disposal Disposal
	// identity is copied to Path.Identity, and login to Path.Login.
	identity, login bool
	// plugin is the network plugin that made the entries. They stay if that plugin is set up without Kubernetes.
	plugin Plugin
}

// dataGroups follow the data directory of RKE2 or K3s, and prove that it ran. Snapshots, local-path volumes, staged images,
// containerd's image store, programs and an operator's own manifests are in that directory too, and stay.
var dataGroups = []group{
	{dir: "/server/db", entries: []string{"etcd", "etcd-tmp", "state.db", "state.db-shm", "state.db-wal"}, disposal: Quarantine, identity: true},
	{dir: "/server", entries: []string{"tls", "cred"}, disposal: Quarantine, identity: true},
	{dir: "/agent", disposal: Quarantine, identity: true, entries: []string{
		"client-ca.crt", "server-ca.crt", "serving-kubelet.crt", "serving-kubelet.key",
		"client-kubelet.crt", "client-kubelet.key", "kubelet.kubeconfig",
		"client-kube-proxy.crt", "client-kube-proxy.key", "kubeproxy.kubeconfig",
		"client-k3s-controller.crt", "client-k3s-controller.key", "k3scontroller.kubeconfig",
		"client-rke2-controller.crt", "client-rke2-controller.key", "rke2controller.kubeconfig",
	}},
}

// usedDataGroups follow the data directory too, but count only where RKE2 or K3s is known to have been.
var usedDataGroups = []group{
	{dir: "/server", entries: []string{"node-token", "agent-token"}, disposal: Unlink},
	{dir: "/server", entries: []string{"token", "agent-token"}, disposal: Quarantine, identity: true},
	{dir: "/server/manifests", entries: []string{"rancher"}, disposal: Quarantine},
	{dir: "/agent", entries: []string{"pod-manifests"}, disposal: Quarantine, identity: true},
	{dir: "/agent/etc", entries: []string{"k3s-*-load-balancer.json", "rke2-*-load-balancer.json"}, disposal: Quarantine, identity: true},
	// The distribution writes this file at every start, with the logins from registries.yaml. An operator's changes are in a template beside it.
	{dir: "/agent/etc/containerd", entries: []string{"config.toml"}, disposal: Quarantine, login: true},
	// With an old restart stamp in place, Rancher's installer would enable the unit and never start it.
	{entries: []string{"restart_stamp"}, disposal: Delete},
	{dir: "/system-agent-installer", entries: []string{"rke2_restart_stamp"}, disposal: Delete},
}

// configGroups follow /etc/rancher/rke2 or /etc/rancher/k3s, and prove that the distribution was here.
var configGroups = []group{
	{dir: "/config.yaml.d", entries: []string{"50-rancher.yaml"}, disposal: Quarantine, identity: true},
	{entries: []string{"rke2.yaml", "k3s.yaml"}, disposal: Quarantine},
}

var (
	// agentIdentity and agentPlans follow the system agent's directory. They and agentID prove that the agent was here.
	agentIdentity = group{entries: []string{ConnectionFile, ConnectionFile + ".tmp"}, disposal: Quarantine, identity: true}
	agentPlans    = group{entries: []string{appliedPlans}, disposal: Quarantine, identity: true, login: true}
	agentID       = group{dir: AgentConfigDir, entries: []string{"cattle-id"}, disposal: Quarantine, identity: true}
	// agentInterlock follows the system agent's directory, and counts only where the agent is known to have been.
	agentInterlock = group{entries: []string{"interlock"}, disposal: Delete}
)

// usedGroups count only where RKE2, K3s or the system agent is known to have been.
var usedGroups = []group{
	// These are taken only from the default directory. In a custom one, names as plain as these could be anyone's.
	{dir: AgentVarDir, entries: []string{"work", "tmp"}, disposal: Delete},
	{dir: path.Dir(NodePassword), entries: []string{path.Base(NodePassword)}, disposal: Quarantine},
	{dir: AgentConfigDir, entries: []string{"config.yaml"}, disposal: Quarantine},
	{dir: "/etc/rancher/rke2/config.yaml.d", entries: []string{"55-nodegate-address.yaml"}, disposal: Quarantine},
	{dir: "/etc/rancher/k3s/config.yaml.d", entries: []string{"55-nodegate-address.yaml"}, disposal: Quarantine},
	{dir: "/var/lib/rancher/capr", entries: []string{"idempotence"}, disposal: Delete},
	{dir: "/etc/systemd/system", disposal: Quarantine, entries: []string{
		AgentUnit, "rancher-system-agent.env", "k3s.service", "k3s.service.env", "k3s-agent.service", "k3s-agent.service.env",
	}},
	{dir: "/run", entries: []string{"k3s"}, disposal: Delete},
}

// usualPrefixes are the prefix paths that RKE1 picks by itself, on Flatcar and on Boot2Docker.
var usualPrefixes = []string{"/opt/rke", "/mnt/sda1/rke"}

// rkeCertificates follows RKE1's prefix path, and proves that RKE1 was here.
// The certificates of etcd and of the kubelet are named after a node's address.
var rkeCertificates = group{dir: "/etc/kubernetes/ssl", disposal: Quarantine, identity: true, entries: append(
	rkeCertificateFiles(
		"kube-ca", "kube-apiserver", "kube-apiserver-proxy-client", "kube-apiserver-requestheader-ca", "kube-controller-manager",
		"kube-scheduler", "kube-proxy", "kube-node", "kube-admin", "kube-service-account-token",
	), "kube-etcd-*.pem", "kube-kubelet-*.pem",
)}

// rkeCertificateFiles returns the certificate, the key and the kubeconfig that RKE1 may write for each name.
func rkeCertificateFiles(names ...string) (files []string) {
	for _, name := range names {
		files = append(files, name+".pem", name+"-key.pem", "kubecfg-"+name+".yaml")
	}
	return files
}

// These follow RKE1's prefix path, and count only where RKE1 is known to have been.
var (
	rkeEtcd          = group{dir: "/var/lib/etcd", entries: []string{"member"}, disposal: Quarantine, identity: true}
	rkeEncryptionKey = group{dir: "/etc/kubernetes/ssl", entries: []string{"encryption.yaml"}, disposal: Quarantine, identity: true}
	rkeGroups        = []group{
		{dir: "/etc/kubernetes/ssl/certs", entries: []string{"serverca"}, disposal: Quarantine},
		{dir: "/etc/kubernetes", entries: []string{".tmp"}, disposal: Quarantine, identity: true},
		{dir: "/var/lib/rancher/rke/log", entries: []string{"*.log"}, disposal: Unlink},
	}
)

// kubeletGroups follow the kubelet's directory, and prove that a kubelet ran.
var kubeletGroups = []group{
	{entries: []string{"pki"}, disposal: Quarantine, identity: true},
	{disposal: Delete, entries: []string{
		"pods", "plugins", "plugins_registry", "plugin-containers", "pod-resources", "device-plugins",
		"cpu_manager_state", "memory_manager_state", "dra_manager_state", "allocated_pods_state", "actuated_pods_state",
	}},
}

// runtimeGroups follow RKE1's prefix path, and prove that pods ran.
var runtimeGroups = []group{
	{dir: "/var/lib/cni/networks", entries: []string{"cbr0"}, disposal: Delete, plugin: Flannel},
	{dir: "/var/lib/cni/networks", entries: []string{"k8s-pod-network"}, disposal: Delete},
	{dir: "/var/lib", entries: []string{"cri-dockerd", "dockershim"}, disposal: Delete},
}

const cniConfigDir = "/etc/cni/net.d"

// cniGroups hold the network plugins' configs. The network that such a file defines says whose it is: see addCNIConfigs.
var cniGroups = []group{
	{dir: cniConfigDir, entries: []string{"10-canal.conflist", "00-multus.conf"}, disposal: Quarantine},
	{dir: cniConfigDir, entries: []string{"10-calico.conflist", "10-calico.conf", "calico-kubeconfig"}, disposal: Quarantine, plugin: Calico},
	{dir: cniConfigDir, entries: []string{"10-flannel.conflist", "10-flannel.conf"}, disposal: Quarantine, plugin: Flannel},
	{dir: cniConfigDir, entries: []string{"10-weave.conflist"}, disposal: Quarantine, plugin: Weave},
	{dir: cniConfigDir, entries: []string{"05-cilium.conflist", "05-cilium.conf"}, disposal: Quarantine, plugin: Cilium},
}

// networkGroups count only where a cluster is known to have been, because other software uses these names too.
var networkGroups = []group{
	{dir: "/var/lib", entries: []string{"calico"}, disposal: Delete, plugin: Calico},
	{dir: "/run", entries: []string{"calico"}, disposal: Delete, plugin: Calico},
	{dir: "/var/lib/cni", entries: []string{"flannel"}, disposal: Delete, plugin: Flannel},
	{dir: "/run", entries: []string{"flannel"}, disposal: Delete, plugin: Flannel},
	{dir: "/var/lib/weave", entries: []string{"weave-netdata.db"}, disposal: Delete, plugin: Weave},
	{dir: "/run/secrets", entries: []string{"kubernetes.io"}, disposal: Delete},
	{dir: "/var/log", entries: []string{"pods"}, disposal: Delete},
	{dir: "/var/log/containers", entries: []string{"*_*_*-*.log"}, disposal: Unlink},
}
