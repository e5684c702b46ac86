package engine

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// workstation is the machine from which an operator runs Packer, Ansible or Terraform.
type workstation struct {
	t *testing.T
	// dir is its home and working folder. It holds a copy of the folder "packaging", and the SSH key "key".
	dir string
}

func newWorkstation(t *testing.T) *workstation {
	t.Helper()
	baseImage(t)
	w := &workstation{t: t, dir: t.TempDir()}
	kit.Must(t, os.CopyFS(w.dir, os.DirFS("../../packaging")))
	w.run(0, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
	return w
}

// admit starts the guest's SSH server, and lets the workstation in as root.
func (w *workstation) admit(g testGuest) {
	w.t.Helper()
	g.copyIn(w.dir+"/key.pub", "/root/.ssh/authorized_keys")
	g.sh("systemctl start ssh")
}

func (w *workstation) write(name, content string) {
	w.t.Helper()
	kit.Write(w.t, filepath.Join(w.dir, name), content)
}

// start runs a program in the workstation's folder, with nodegate on its PATH.
func (w *workstation) start(program string, args ...string) *fleet.Process {
	w.t.Helper()
	cmd := exec.Command(kit.Program(w.t, program), args...)
	cmd.Dir = w.dir
	cmd.Env = append(fleet.BaseEnv(), "HOME="+w.dir, "PATH="+filepath.Dir(nodegate)+":"+os.Getenv("PATH"), "LC_ALL=C.UTF-8", "CHECKPOINT_DISABLE=1")
	return fleet.Launch(cmd)
}

// finish waits for a program, requires its exit code, and returns all that it printed.
func (w *workstation) finish(code int, p *fleet.Process) string {
	w.t.Helper()
	r := p.Wait()
	if r.Code != code {
		w.t.Fatalf("want exit %d, got %s", code, r)
	}
	return r.Stdout + r.Stderr
}

func (w *workstation) run(code int, program string, args ...string) string {
	w.t.Helper()
	return w.finish(code, w.start(program, args...))
}

// wantNodes requires that the cluster has a Machine for each of the node names, which are sorted, and no other Machine.
func wantNodes(t *testing.T, cluster *sim.Cluster, want ...string) {
	t.Helper()
	var names []string
	for _, m := range cluster.Machines() {
		names = append(names, m.NodeName)
	}
	if slices.Sort(names); !slices.Equal(names, want) {
		t.Fatalf("the nodes are %v, want %v; the changes were %v", names, want, cluster.Stats().Changes)
	}
}

// addVolume gives a node the only copy of a bound volume.
func addVolume(cluster *sim.Cluster, node string) {
	cluster.Put("/api/v1/persistentvolumes/on-"+node, fmt.Sprintf(`{"status": {"phase": "Bound"}, "spec": {
		"claimRef": {"namespace": "shop", "name": "data-%[1]s"}, "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [
			{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [%[1]q]}]}]}}}}`, node))
}
