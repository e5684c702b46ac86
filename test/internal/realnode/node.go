// Package realnode joins guests to a real Kubernetes. A node runs a real kubelet, containerd, runc, CNI plugins and
// kube-proxy, laid out as RKE2 lays out a worker. The control plane is a real one too, and runs outside the guests.
// Rancher, its system agent and the rke2 program are stand-ins.
//
// The process must be the first of private namespaces, as testkit.Sandbox makes it. Nothing here needs a test.
package realnode

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/nodegate/nodegate/test/internal/guest"
	"github.com/nodegate/nodegate/test/internal/rke2"
)

// partsDir is where "make parts" unpacks containerd, runc, the CNI plugins and busybox.
func partsDir() string { return filepath.Join(filepath.Dir(guest.Image()), "node-parts") }

// Missing names a part that real nodes need and this machine lacks. It is empty if there is none.
func Missing() string {
	if guest.Image() == "" {
		return "a Debian guest in TEST_GUEST"
	}
	if _, err := os.Stat(partsDir()); err != nil {
		return "containerd and runc in " + partsDir()
	}
	for _, name := range []string{"systemd-nspawn", "nsenter", "etcd", "kube-apiserver", "kube-controller-manager", "kubelet", "kube-proxy"} {
		if _, err := exec.LookPath(name); err != nil {
			return name + " on the PATH"
		}
	}
	return ""
}

// NewNode clones the guest image into a host that can become a real node. standIn is the program that fleet.BuildStandIn
// builds. The guest is switched off, has no nodegate yet, and belongs to no cluster.
func NewNode(name, standIn string) (*guest.Guest, error) {
	if missing := Missing(); missing != "" {
		return nil, errors.New("a real node needs " + missing + `; "make parts" installs it`)
	}
	g, err := guest.New(name, guest.Image())
	if err != nil {
		return nil, err
	}
	g.Options = []string{
		// runc needs these.
		"--capability=CAP_IPC_LOCK", "--system-call-filter=@keyring bpf",
	}
	if err := errors.Join(addParts(g), g.CopyIn(standIn, standInPath), prepare(g)); err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// addParts gives the guest the programs and the image that RKE2 would download.
func addParts(g *guest.Guest) error {
	programs, _ := filepath.Glob(partsDir() + "/*/*")
	for _, name := range []string{"kubelet", "kube-proxy"} {
		path, err := exec.LookPath(name)
		if err != nil {
			return err
		}
		programs = append(programs, path)
	}
	for _, path := range programs {
		folder := "bin"
		if filepath.Base(filepath.Dir(path)) == "cni" {
			folder = "cni"
		}
		g.Options = append(g.Options, fmt.Sprintf("--bind-ro=%s:%s", path, filepath.Join(rke2.Parts, folder, filepath.Base(path))))
	}
	archive, err := busyboxImage()
	if err != nil {
		return err
	}
	return g.Write(rke2.Parts+"/images/busybox.tar", string(archive))
}

func prepare(g *guest.Guest) error {
	var id [16]byte
	_, _ = rand.Read(id[:])
	return errors.Join(
		// With no machine id, systemd would take this for a first boot and enable every unit.
		g.Write("/etc/machine-id", fmt.Sprintf("%x\n", id)),
		g.Write("/etc/hostname", g.Name+"\n"),
		g.Write("/etc/resolv.conf", "nameserver "+guest.Gateway+"\n"),
		g.Write("/etc/cloud/cloud-init.disabled", ""),
	)
}

// Logs is a script that prints the end of every log that could say why a node is not well.
const Logs = `set +e
for unit in nodegate rancher-system-agent rke2-agent; do
	echo "--- $unit"
	journalctl --no-pager --output cat --lines 20 --unit $unit | cut -c -400
done
find / -xdev '(' -name kubelet.log -o -name containerd.log -o -path '/var/log/pods/*.log' ')' | xargs -r tail -v -n 15 | cut -c -400
systemctl --failed`
