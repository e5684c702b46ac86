package inventory

import (
	"os"
	"regexp"
	"slices"
	"strings"
)

// otherKubernetes describes a Kubernetes that Rancher does not set up. It counts if it has run and is still installed,
// so neither a template with its packages nor the files that an uninstall leaves will block a host.
type otherKubernetes struct {
	name string
	// traces match the files that exist only once it has run, and that its own reset command removes.
	traces []string
	// units and programs match what is there for as long as it is installed.
	units, programs []string
}

var kubeletTraces = []string{
	"/etc/kubernetes/kubelet.conf", "/etc/kubernetes/bootstrap-kubelet.conf",
	"/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/manifests/etcd.yaml",
	"/var/lib/kubelet/kubeadm-flags.env", "/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeconfig",
}

var otherKinds = []otherKubernetes{
	{
		name:     "minikube",
		traces:   []string{"/var/lib/minikube/etcd", "/var/lib/minikube/certs", "/var/lib/minikube/kubeadm.yaml"},
		programs: append(inBinDirs("minikube"), "/var/lib/minikube/binaries/*"),
	},
	{name: "kubeadm or a kubelet of its own", traces: kubeletTraces, units: []string{"kubelet.service"}, programs: inBinDirs("kubelet")},
	{
		name:     "k0s",
		traces:   []string{"/var/lib/k0s/pki", "/var/lib/k0s/kubelet*", "/var/lib/k0s/etcd", "/var/lib/k0s/db"},
		units:    []string{"k0scontroller.service", "k0sworker.service"},
		programs: inBinDirs("k0s"),
	},
	{
		name:     "MicroK8s",
		traces:   []string{"/var/snap/microk8s/*"},
		units:    []string{"snap.microk8s.*.service"},
		programs: []string{"/snap/microk8s/*", "/var/lib/snapd/snaps/microk8s_*.snap"},
	},
	{
		name:     "Canonical Kubernetes",
		traces:   []string{"/var/snap/k8s/common/args/*"},
		units:    []string{"snap.k8s.*.service"},
		programs: []string{"/snap/k8s/*", "/var/lib/snapd/snaps/k8s_*.snap"},
	},
}

func inBinDirs(program string) (files []string) {
	for _, dir := range []string{"/usr/bin", "/usr/local/bin", "/usr/sbin", "/opt/bin"} {
		files = append(files, dir+"/"+program)
	}
	return files
}

var (
	// otherUnit matches the units that are another Kubernetes's, whatever wrapper they start it through.
	otherUnit = regexp.MustCompile(`^(kubelet|k0scontroller|k0sworker|snap\.microk8s\..*|snap\.k8s\..*)\.service$`)
	// suspectUnit matches the units that count as one if their command cannot be read.
	suspectUnit  = regexp.MustCompile(`^(k3s-|k0s)`)
	otherProgram = regexp.MustCompile(`^(kubelet|kubelite|k0s|kube-apiserver)$`)
)

// findOthers fills in Others, from units, processes, containers and files.
func (s *scanner) findOthers() {
	h := s.host
	// kubeadm's packages enable a kubelet that exits at once, again and again, until "kubeadm init" or "join" has run.
	idleKubeadm := firstExisting(h.Root, kubeletTraces...) == "" &&
		slices.ContainsFunc(h.units().dropIns("kubelet.service"), func(file string) bool { return strings.HasSuffix(file, "-kubeadm.conf") })
	for _, name := range h.units().enabledServices() {
		if h.units().isOthers(name) && !(idleKubeadm && name == "kubelet.service") {
			addOnce(&h.Others, "the enabled unit "+name)
		}
	}
	for _, t := range h.outside.processes {
		if !(idleKubeadm && t.onHost && t.Name == "kubelet" && t.lacksItsConfig()) {
			addOnce(&h.Others, signOfOtherNode(h, t))
		}
	}
	addOnce(&h.Others, s.signOfOtherPods())
	s.findOtherContainers()
	for _, kind := range otherKinds {
		traces, installed := matchAll(h.Root, kind.traces...), append(h.units().installed(kind.units...), matchAll(h.Root, kind.programs...)...)
		if len(traces) > 0 && len(installed) > 0 {
			addOnce(&h.Others, kind.name+", which has run ("+traces[0]+") and is still installed ("+installed[0]+")")
		}
	}
}

// isOthers judges a unit by what it runs, so that a backup job named k3s-backup.service is not taken for a node.
func (u unitFiles) isOthers(name string) bool {
	if slices.Contains(clusterUnits, name) {
		return false
	}
	command := u.commandOf(name)
	return otherUnit.MatchString(name) || len(command) == 0 && suspectUnit.MatchString(name) ||
		runsProgram(command, "kubelet", "kubelite", "kube-apiserver") ||
		startsNode(command, "k3s") || startsNode(command, "rke2") || startsNode(command, "k0s")
}

// lacksItsConfig reports whether a kubelet was started with a config file that does not exist, so that it is about to exit.
func (t *task) lacksItsConfig() bool {
	args := t.arguments()
	config := flagValue(args, "--config")
	_, err := os.Stat(config)
	return len(args) == 0 || config != "" && os.IsNotExist(err)
}

// signOfOtherNode describes the process if it is a node of another Kubernetes, and returns "" if not.
func signOfOtherNode(h *Host, t *task) string {
	if !otherProgram.MatchString(t.Name) && !distributionProgram.MatchString(t.Name) || t.isClient() {
		return ""
	}
	switch {
	case t.onHost:
		return t.String()
	case t.unreadable != nil && os.Geteuid() != 0:
		// Without root, the cluster's own processes cannot be told from others. Nothing is cleaned without root.
		return ""
	case t.ancestor(func(a *task) bool { return a.Name == "rancher" }) != nil:
		// A Rancher server runs a K3s inside its container. That is kept, and is no reason to refuse the host.
		return ""
	case !strings.HasPrefix(t.Name, "k3s") && (h.RKE || len(h.Agents) > 0) && !t.isUnderInit():
		// RKE may have started this container just after Docker's list was read.
		return ""
	case t.Name == "kube-apiserver" && h.Distributed:
		// This may be RKE2's own static pod, which has lost its shim or runs in an external runtime.
		return ""
	}
	return t.String() + ", in a container"
}

// isUnderInit reports whether a systemd inside a container started the process, as in a node of kind or minikube.
func (t *task) isUnderInit() bool {
	return t.ancestor(func(a *task) bool { return a.Name == "systemd" && !a.onHost }) != nil
}

// signOfOtherPods describes a running pod of a container runtime that is not the cluster's. Such pods outlive their kubelet.
func (s *scanner) signOfOtherPods() string {
	if s.externalRuntime && s.host.Distributed {
		return ""
	}
	for _, t := range s.host.outside.processes {
		if !t.onHost || !t.isShim() && t.Name != "conmon" {
			continue
		}
		// containerd keeps pods in its namespace k8s.io. CRI-O names them k8s_*, and watches each with a conmon.
		args := t.arguments()
		if flagValue(args, "-namespace") == "k8s.io" || strings.HasPrefix(flagValue(args, "-n", "--name"), "k8s_") {
			return "running pods, such as that of " + t.String()
		}
	}
	return ""
}

func (s *scanner) findOtherContainers() {
	h := s.host
	kubeletDirs := s.kubeletDirs()
	for _, c := range h.Bystanders {
		// A monitoring agent mounts the kubelet's directory read-only, or mounts only a part of it.
		i := slices.IndexFunc(c.Writable, func(source string) bool { return slices.Contains(kubeletDirs, source) })
		if i >= 0 && !h.RKE {
			addOnce(&h.Others, "the container "+c.Name+", which writes to "+c.Writable[i])
		}
	}
	for _, c := range h.outside.containers {
		if c.isNode() && c.hasRun {
			addOnce(&h.Others, c.name+", which is a Kubernetes node")
		}
	}
}
