package engine

import (
	"fmt"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/volume"

	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

const k3sServer = "/var/lib/rancher/k3s/server"

// putFiles makes files on the host that hold their own names.
func (h *host) putFiles(names ...string) {
	h.t.Helper()
	for _, name := range names {
		kit.Write(h.t, h.path(name), name)
	}
}

// background starts a script on the host, and waits until the script has made /run/started.
// The function that it returns ends the script's process group.
func (h *host) background(script string) (stop func()) {
	h.t.Helper()
	kit.Write(h.t, h.path("/run/script"), "echo $$ >/run/script.pid\n"+script)
	h.sh("rm -f /run/started; setsid sh -e /run/script </dev/null >/dev/null 2>&1 &")
	kit.Eventually(h.t, "the script to start", func() bool { return kit.Exists(h.path("/run/started")) })
	return func() {
		h.sh(`group=$(cat /run/script.pid); kill -KILL -$group
			while grep -qs "^[0-9]* (.*) [^Z] [0-9]* $group " /proc/[0-9]*/stat; do sleep 0.02; done`)
	}
}

func TestDatastoreThatAnythingElseUsesStays(t *testing.T) {
	h := newHost(t, "node")
	data := []string{k3sServer + "/db/etcd/member/snap/db", k3sServer + "/token", k3sServer + "/tls/server-ca.key"}
	h.putFiles(data...)
	stays := func(reason string) {
		t.Helper()
		h.putFiles("/var/lib/kubelet/cpu_manager_state")
		kit.Contains(t, h.run(0, "clean", "--yes", "--force").Stdout, "delete", "keep", reason)
		h.sh(fmt.Sprintf("test -e %s -a -e %s -a -e %s", data[0], data[1], data[2]))
	}
	// The containers are created and never started, so only their settings show what they use.
	inContainer := func(image, bind string, meanwhile func()) {
		t.Helper()
		_, err := h.docker.ContainerCreate(t.Context(), &container.Config{Image: image}, &container.HostConfig{Binds: []string{bind}}, nil, nil, "box")
		kit.Must(t, err)
		meanwhile()
		stays("the container box mounts")
		kit.Must(t, h.docker.ContainerRemove(t.Context(), "box", container.RemoveOptions{}))
	}
	for _, image := range []string{"rancher/rancher:latest", "rancher/k3s:v1", "example/app:1"} {
		h.importImage(image)
	}
	inContainer("rancher/rancher:latest", "/var/lib/rancher:/var/lib/rancher", func() {
		// The tag moves to a newer image, and an unused Rancher container is listed too.
		h.importImage("rancher/rancher:latest")
		_, err := h.docker.ContainerCreate(t.Context(), &container.Config{Image: "rancher/rancher:latest"}, nil, nil, nil, "first-try")
		kit.Must(t, err)
	})
	inContainer("rancher/k3s:v1", "/var/lib/rancher/k3s:/var/lib/rancher/k3s", func() {})
	inContainer("example/app:1", "/mnt/alias:/data", func() { h.sh("mkdir -p /mnt/alias; mount --bind /var/lib/rancher /mnt/alias") })
	h.sh("umount /mnt/alias")
	_, err := h.docker.VolumeCreate(t.Context(), volume.CreateOptions{
		Name: "bound", DriverOpts: map[string]string{"type": "none", "o": "bind", "device": "/var/lib/rancher"},
	})
	kit.Must(t, err)
	inContainer("example/app:1", "bound:/data", func() {})

	const idle = "touch /run/started; exec sleep 1000"
	for script, reason := range map[string]string{
		"exec 3<" + data[0] + "; " + idle: "has it open",
		// The file is open under another path, whose mount has gone.
		"exec unshare -m sh -ec 'mount --bind " + k3sServer + " /root; exec 3</root/db/etcd/member/snap/db; umount -l /root; " + idle + "'": "has it open",
		"exec unshare -m sh -ec 'mount --bind /var/lib/rancher /root; " + idle + "'":                                                        "runs in a container that mounts it",
	} {
		stop := h.background(script)
		stays(reason)
		stop()
	}

	// Without the right to inspect other processes, nodegate cannot know who uses the data.
	blind := h.command("setpriv", "--bounding-set=-sys_ptrace", nodegate, "clean", "--yes", "--force")
	out, err := blind.CombinedOutput()
	kit.Must(t, err)
	kit.Contains(t, string(out), "cannot tell whether the process")

	// A service with a mount namespace of its own uses nothing by that alone.
	h.background("exec unshare -m sh -c '" + idle + "'")
	h.run(0, "clean", "--yes")
	h.sh("test ! -e " + data[0] + "; test -e /var/lib/nodegate/quarantine/*/files" + data[0])
}

func TestAnotherKubernetesIsNeverCleaned(t *testing.T) {
	h := newHost(t, "node")
	const result = "/var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/work/result"
	h.putFiles(result)
	h.sh("ip link add cni0 type bridge")
	refused := func(sign string) {
		t.Helper()
		kit.Contains(t, h.run(4, "clean", "--yes", "--force").Stderr, sign)
		h.sh("test -e " + result + "; ip link show cni0")
	}
	// Pods outlive their kubelet.
	stop := h.background(`cp /bin/sh /opt/containerd-shim-runc-v2
		exec /opt/containerd-shim-runc-v2 -c 'touch /run/started; sleep 1000; :' -namespace k8s.io -address /run/containerd/containerd.sock`)
	refused("running pods")
	stop()
	stop = h.background(`cp /bin/sh /opt/kubelet; exec unshare -m /opt/kubelet -c 'touch /run/started; sleep 1000; :'`)
	refused("in a container")
	stop()

	h.startContainer("kind-control-plane", container.Config{Image: stock.EtcdImage, Labels: map[string]string{"io.x-k8s.kind.cluster": "kind"}})
	kit.Must(t, h.docker.ContainerStop(t.Context(), "kind-control-plane", container.StopOptions{Timeout: new(0)}))
	refused("kind-control-plane")
	kit.Must(t, h.docker.ContainerRemove(t.Context(), "kind-control-plane", container.RemoveOptions{}))

	const unit = "/etc/systemd/system/kubelet.service"
	h.putFiles(unit, unit+".d/10-kubeadm.conf", "/etc/kubernetes/kubelet.conf")
	refused("kubeadm")
	// "kubeadm reset" removes the kubeconfig, and leaves the unit installed.
	h.sh("rm /etc/kubernetes/kubelet.conf")
	h.run(0, "clean", "--yes")
	h.sh("test ! -e " + result + "; test -e " + unit)
}

func TestOtherContainersKeepTheirNetwork(t *testing.T) {
	h := newHost(t, "node")
	stopContainer := h.background("exec unshare -n sh -c 'touch /run/started; exec sleep 1000'")
	h.sh("ip link add cni0 type bridge; ip link add veth1 master cni0 type veth peer name inside netns $(cat /run/script.pid)")
	h.putFiles("/var/lib/kubelet/pki/kubelet.crt")
	kit.Contains(t, h.run(0, "clean", "--yes").Stdout, "its port veth1 leads to the process")
	h.sh("nsenter -t $(cat /run/script.pid) -n ip link show inside")
	stopContainer()

	stopFlannel := h.background(`cp /bin/sh /opt/flanneld; exec /opt/flanneld -c 'touch /run/started; sleep 1000; :'`)
	h.sh("ip link add flannel.1 type vxlan id 1 dstport 8472; iptables -N FLANNEL-FWD; iptables -N KUBE-FORWARD")
	h.putFiles("/var/lib/kubelet/pki/kubelet.crt", "/run/flannel/subnet.env")
	kit.Contains(t, h.run(0, "clean", "--yes").Stdout, "flannel is set up here outside the cluster")
	h.sh("ip link show flannel.1; iptables -S FLANNEL-FWD; test -e /run/flannel/subnet.env; ! iptables -S KUBE-FORWARD")
	stopFlannel()

	h.run(0, "clean", "--yes", "--force")
	h.sh("test -z \"$(ip -br link | grep -e cni0 -e flannel)\"")
}
