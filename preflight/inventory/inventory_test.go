package inventory

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

// files maps a host's paths to their content. Content that starts with "-> " makes a symlink.
type files map[string]string

const (
	wants   = "/etc/systemd/system/multi-user.target.wants/"
	libUnit = "/usr/lib/systemd/system/"
	k3sData = "/var/lib/rancher/k3s/server/"
)

func scan(t *testing.T, sets ...files) *Host {
	t.Helper()
	root, err := hostfs.At(t.TempDir())
	kit.Must(t, err)
	all := files{}
	for _, set := range sets {
		maps.Copy(all, set)
	}
	for name, content := range all {
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			kit.Must(t, os.MkdirAll(filepath.Dir(root.Literal(name)), 0o755))
			kit.Must(t, os.Symlink(target, root.Literal(name)))
		} else {
			kit.Write(t, root.Literal(name), content)
		}
	}
	host, err := Take(t.Context(), root, nil, Hints{})
	kit.Must(t, err)
	return host
}

func empty(names ...string) files {
	set := files{}
	for _, name := range names {
		set[name] = ""
	}
	return set
}

func enabledUnit(name, command string) files {
	return files{libUnit + name: "[Service]\nExecStart=" + command + "\n", wants + name: "-> " + libUnit + name}
}

func (h *Host) removes(name string) bool {
	return slices.ContainsFunc(h.Paths, func(p Path) bool { return p.Name == name })
}

func podmanContainer(image, source string) files {
	const store = podmanStorage + "/overlay-containers/"
	return files{
		store + "containers.json":         fmt.Sprintf(`[{"id": "ab", "metadata": %q}]`, `{"name": "box", "image-name": "`+image+`"}`),
		store + "ab/userdata/config.json": fmt.Sprintf(`{"mounts": [{"source": "proc"}, {"source": %q}]}`, source),
	}
}

func TestOtherKubernetes(t *testing.T) {
	packages := empty("/usr/bin/kubelet", libUnit+"kubelet.service", libUnit+"kubelet.service.d/10-kubeadm.conf")
	enabled := enabledUnit("kubelet.service", "/usr/bin/kubelet")
	joined := empty("/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/config.yaml")
	for name, c := range map[string]struct {
		host []files
		sign string
	}{
		"kubeadm, stopped and disabled": {host: []files{packages, joined}, sign: "/etc/kubernetes/kubelet.conf"},
		"kubeadm, enabled":              {host: []files{packages, enabled, joined}, sign: "the enabled unit kubelet.service"},
		"kubespray":                     {host: []files{empty("/usr/local/bin/kubelet"), joined}, sign: "/usr/local/bin/kubelet"},
		"a kubelet without kubeadm":     {host: []files{enabled}, sign: "kubelet.service"},
		"a kubelet under another name":  {host: []files{enabledUnit("node.service", "/bin/sh -c 'exec /opt/bin/kubelet -v2'")}, sign: "node.service"},
		"K3s under another name":        {host: []files{enabledUnit("k3s-edge.service", "/usr/local/bin/k3s \\\n  server")}, sign: "k3s-edge"},
		"a unit that cannot be judged":  {host: []files{empty(wants + "k3s-edge.service")}, sign: "k3s-edge"},
		"k0s, stopped and disabled":     {host: []files{empty("/usr/local/bin/k0s", "/var/lib/k0s/pki/ca.crt")}, sign: "k0s"},
		"MicroK8s, stopped":             {host: []files{empty("/snap/microk8s/1/x", "/var/snap/microk8s/1/args/kubelet")}, sign: "MicroK8s"},
		"minikube on the host":          {host: []files{empty("/var/lib/minikube/binaries/v1/kubelet", "/var/lib/minikube/etcd/x")}, sign: "minikube"},
		"kind in Podman, stopped":       {host: []files{podmanContainer("docker.io/kindest/node:v1", "/lib/modules")}, sign: "box"},

		"a template with kubeadm's packages": {host: []files{packages, enabled}},
		"after kubeadm reset":                {host: []files{packages, enabled, empty("/etc/cni/net.d/10-flannel.conflist", "/var/lib/cni/networks/cbr0/x")}},
		"kubeadm, uninstalled":               {host: []files{joined, {wants + "kubelet.service": "-> " + libUnit + "kubelet.service"}}},
		"k0s, never run":                     {host: []files{empty("/usr/local/bin/k0s")}},
		"a backup job":                       {host: []files{enabledUnit("k3s-backup.service", "/usr/local/bin/k3s etcd-snapshot save")}},
		"a backup of the data":               {host: []files{enabledUnit("k0s-backup.service", "/usr/bin/tar cf /b.tar /var/lib/kubelet /var/lib/k0s")}},
	} {
		others := strings.Join(scan(t, c.host...).Others, "; ")
		if (others == "") != (c.sign == "") || !strings.Contains(others, c.sign) {
			t.Errorf("%s: want the sign %q, got %q", name, c.sign, others)
		}
	}
}

func TestStandalone(t *testing.T) {
	data, unit := empty(k3sData+"db/state.db"), empty("/etc/systemd/system/k3s.service")
	fromRancher := empty(rancherConfig("k3s"))
	custom := files{"/etc/rancher/k3s/config.yaml": "data-dir: /srv/k3s", "/srv/k3s/agent/client-kubelet.crt": ""}
	for name, c := range map[string]struct {
		host []files
		want bool
	}{
		"enabled":                       {host: []files{enabledUnit("k3s.service", "/usr/local/bin/k3s server")}, want: true},
		"stopped and disabled":          {host: []files{unit, data}, want: true},
		"run by hand, with no unit":     {host: []files{empty("/usr/local/bin/k3s"), data}, want: true},
		"with a custom data directory":  {host: []files{unit, custom}, want: true},
		"installed and never run":       {host: []files{unit}},
		"uninstalled":                   {host: []files{data}},
		"set up by Rancher":             {host: []files{unit, data, fromRancher}},
		"by Rancher, RKE2 installed":    {host: []files{unit, custom, fromRancher, empty("/usr/local/bin/rke2")}},
		"a Rancher container's own K3s": {host: []files{unit, data, podmanContainer("rancher/rancher:latest", "/var/lib/rancher")}},
	} {
		if got := scan(t, c.host...).Standalone(); got != c.want {
			t.Errorf("%s: want %t, got %t", name, c.want, got)
		}
	}
}

func TestCleanupThatIsCutOffNeverLooksStandalone(t *testing.T) {
	const data = "/var/lib/rancher/rke2/"
	host := scan(t, empty(
		"/usr/local/lib/systemd/system/rke2-server.service", rancherConfig("rke2"), AgentConfigDir+"/cattle-id",
		data+"server/db/etcd/name", data+"server/tls/ca.key", data+"server/token", data+"agent/client-kubelet.crt",
	))
	if len(host.Paths) != 6 {
		t.Fatalf("want 6 paths, got %v", host.Paths)
	}
	for _, p := range host.Paths {
		kit.Must(t, os.RemoveAll(host.Root.Literal(p.Name)))
		now, err := Take(t.Context(), host.Root, nil, Hints{})
		kit.Must(t, err)
		if now.Standalone() {
			t.Fatalf("the host looks standalone once %s has gone", p.Name)
		}
	}
}

func TestDatastoreThatAContainerMountsStaysWithItsKeys(t *testing.T) {
	cluster := empty(k3sData+"db/etcd/name", k3sData+"tls/ca.key", k3sData+"token", "/etc/rancher/k3s/k3s.yaml", AgentConfigDir+"/cattle-id")
	docker := files{"/var/lib/docker/containers/1/config.v2.json": `{"Name": "/box", "MountPoints": {"/d": {"Source": "/var/lib/rancher"}}}`}
	for name, c := range map[string]struct {
		others []files
		reason string
	}{
		"itself":               {others: []files{podmanContainer("app", k3sData+"db/etcd")}, reason: "box mounts"},
		"a parent":             {others: []files{podmanContainer("app", "/var/lib/")}, reason: "box mounts /var/lib"},
		"a part":               {others: []files{podmanContainer("app", k3sData+"db/etcd/name")}, reason: "box mounts"},
		"through a symlink":    {others: []files{podmanContainer("app", "/srv/r"), {"/srv/r": "-> /var/lib/rancher"}}, reason: "/srv/r"},
		"Docker, under --root": {others: []files{docker}, reason: "the container box"},
		"an unreadable record": {others: []files{{podmanStorage + "/vfs-containers/1/userdata/config.json": "{"}}, reason: "cannot tell"},

		"only a neighbour":    {others: []files{podmanContainer("app", k3sData+"db/snapshots")}},
		"only a similar name": {others: []files{podmanContainer("app", "/var/lib/rancher/k3")}},
	} {
		host := scan(t, append(c.others, cluster)...)
		for _, path := range []string{k3sData + "db/etcd", k3sData + "tls", k3sData + "token", "/etc/rancher/k3s/k3s.yaml"} {
			held := slices.ContainsFunc(host.Held, func(p HeldPath) bool { return p.Name == path && strings.Contains(p.Reason, c.reason) })
			if want := c.reason != ""; held != want || host.removes(path) == want {
				t.Errorf("%s: want %s held=%t, got held %v and paths %v", name, path, want, host.Held, host.Paths)
			}
		}
	}
}

func TestRKEEtcdThatOthersMayUse(t *testing.T) {
	const member, ca = "/var/lib/etcd/member", "/etc/kubernetes/ssl/kube-ca.pem"
	worker, etcdNode := empty(member+"/snap/db", ca), empty("/etc/kubernetes/ssl/kube-etcd-10-0-0-1.pem")
	for name, c := range map[string]struct {
		host               []files
		dataGoes, keysGoes bool
	}{
		"RKE's alone":           {host: []files{worker, etcdNode}, dataGoes: true, keysGoes: true},
		"with a snapshot job":   {host: []files{worker, enabledUnit("etcd-backup.service", "/usr/bin/etcdctl snapshot save /b")}, dataGoes: true, keysGoes: true},
		"mounted by another":    {host: []files{worker, etcdNode, podmanContainer("app", "/var/lib")}},
		"a service on a worker": {host: []files{worker, enabledUnit("store.service", "/usr/local/bin/etcd")}, keysGoes: true},
		"a disabled service":    {host: []files{worker, empty(libUnit + "etcd.service")}, keysGoes: true},
	} {
		host := scan(t, c.host...)
		if host.removes(member) != c.dataGoes || host.removes(ca) != c.keysGoes || (len(host.StrangeEtcd) == 0) != c.dataGoes {
			t.Errorf("%s: want %+v, got paths %v and held %v", name, c, host.Paths, host.Held)
		}
	}
}

func TestFilesThatOnlyLookLikeAClusters(t *testing.T) {
	const flannelConfig = cniConfigDir + "/10-flannel.conflist"
	cluster := empty("/var/lib/kubelet/pods/1/x", "/var/lib/rancher/k3s/agent/client-kubelet.crt")
	for path, others := range map[string][]files{
		flannelConfig:     {{flannelConfig: `{"name": "office", "plugins": [{"type": "flannel"}]}`}},
		"/run/flannel":    {empty("/run/flannel/subnet.env"), enabledUnit("overlay.service", "/opt/bin/flanneld")},
		"/var/lib/calico": {empty("/var/lib/calico/nodename"), podmanContainer("quay.io/calico/node:v3", "/run")},
		"/var/lib/rancher/k3s/agent/admin.kubeconfig": {empty("/var/lib/rancher/k3s/agent/admin.kubeconfig")},
		"/backup/server/db/etcd": {
			empty("/backup/server/db/etcd/name"),
			{"/etc/systemd/system/k3s-backup.service": "[Service]\nExecStart=/usr/local/bin/copy -d /backup\n"},
		},
	} {
		if host := scan(t, append(others, cluster)...); host.removes(path) || !host.Cluster {
			t.Errorf("%s would go, or no cluster was seen: %v", path, host.Paths)
		}
	}
	for content, proves := range map[string]bool{`{"name": "cbr0"}`: true, `{"name": "office"}`: false, "damaged": false} {
		if got := scan(t, files{flannelConfig: content}).Cluster; got != proves {
			t.Errorf("a CNI config with %s: want Cluster=%t, got %t", content, proves, got)
		}
	}
}

func TestWhichNamespacesMountADatastore(t *testing.T) {
	table := func(lines ...string) mountTable {
		file := filepath.Join(t.TempDir(), "mountinfo")
		var text strings.Builder
		for _, line := range lines {
			fmt.Fprintf(&text, "2 1 %s rw - ext4 disk rw\n", line)
		}
		kit.Write(t, file, text.String())
		parsed, err := readMountTable(file)
		kit.Must(t, err)
		return parsed
	}
	const root, disk, image = "8:1 / /", "8:2 /lib /var/lib", "0:50 / /"
	host := table(root, disk)
	for name, c := range map[string]struct {
		theirs mountTable
		want   bool
	}{
		"a container with a parent":      {theirs: table(image, "8:2 /lib /host/lib"), want: true},
		"a container, at the same path":  {theirs: table(image, "8:2 /lib/etcd /var/lib/etcd"), want: true},
		"a container with one file":      {theirs: table(image, "8:2 /lib/etcd/member/snap/db /db"), want: true},
		"the host's tree and a new bind": {theirs: table(root, disk, "8:2 /lib/etcd /mnt"), want: true},
		"a container with another disk":  {theirs: table(image, "8:1 /var/lib/etcd /data")},
		"a hardened service":             {theirs: table(root, disk, "8:2 /lib/etcd /var/lib/etcd", "8:1 /tmp/private /tmp")},
		"a snap":                         {theirs: table(image, "8:1 / /var/lib/snapd/hostfs", "8:2 /lib /var/lib/snapd/hostfs/var/lib")},
	} {
		if got := c.theirs.mountsOnPurpose(host.locate("/var/lib/etcd/member"), host); got != c.want {
			t.Errorf("%s: want %t, got %t", name, c.want, got)
		}
	}
}
