package engine

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// awkwardText would be changed or run by a shell, a template or a YAML parser that took it for anything but text.
const awkwardText = "it's \"quoted\": $HOME ${x} $(touch /pwned) `id` \\n # é 🙂"

// servePackage serves a file to the guests, and returns its URL and its SHA-256.
func servePackage(t *testing.T, file string) (url, sum string) {
	t.Helper()
	content, err := os.ReadFile(file)
	kit.Must(t, err)
	listener, err := net.Listen("tcp", gateway+":0")
	kit.Must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.FileServer(http.Dir(filepath.Dir(file)))}}
	server.Start()
	t.Cleanup(server.Close)
	return server.URL + "/" + filepath.Base(file) + "?signature=a&b=$c", fmt.Sprintf("%x", sha256.Sum256(content))
}

// asJSON returns a value as JSON, which both Ansible and Terraform read.
func asJSON[T any](t *testing.T, value T) string {
	t.Helper()
	text, err := json.Marshal(value)
	kit.Must(t, err)
	return string(text)
}

var ansibleChanges = regexp.MustCompile(`changed=[1-9]`)

// configureAnsible makes Ansible read inventory.yml, and log in with the workstation's key.
func (w *workstation) configureAnsible() {
	w.t.Helper()
	w.write("ansible.cfg", `[defaults]
inventory = inventory.yml
private_key_file = key
host_key_checking = false
interpreter_python = /usr/bin/python3
timeout = 30
[ssh_connection]
pipelining = true
control_path_dir = `+w.dir+`
ssh_args = -o ControlMaster=auto -o ControlPersist=20s -o UserKnownHostsFile=/dev/null -o ServerAliveInterval=2 -o ServerAliveCountMax=10
`)
}

// wantFailure requires that the role failed on a host, and that the line which says so has each of the parts.
func wantFailure(t *testing.T, out, host string, parts ...string) {
	t.Helper()
	line := regexp.MustCompile(`(?m)^fatal: \[` + host + `( -> \w+)?\]: FAILED!.*`).FindString(out)
	if line == "" {
		t.Fatalf("the role did not fail on %s:\n%s", host, out)
	}
	kit.Contains(t, line, parts...)
}

func TestAnsibleRole(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	server, cluster := newRKE2(t)
	// The first host installs a file, with only the variables that the playbook has always had. The others use a URL and an rpm.
	url, sum := servePackage(t, packageFile(t, oldVersion, ".deb"))
	settings := fmt.Sprintf(`nodegate_package: %q, nodegate_package_sha256: %s, nodegate_roles: [worker], nodegate_health: true,
  nodegate_config: {jitter: 0s, labels: {zone: a}, env: {NOTE: %s}}, nodegate_files: {notes.json: '{"a":  true}'}`, url, sum, asJSON(t, awkwardText))
	// The guests have no sudo, so Ansible logs in as root.
	hosts, inventory := map[string]testGuest{}, "all:\n hosts:\n"
	for name, variables := range map[string]string{
		"db":  fmt.Sprintf("nodegate_package: %q, nodegate_roles: [etcd, controlplane, worker]", packageFile(t, oldVersion, ".deb")),
		"web": settings,
		"dead": fmt.Sprintf("nodegate_package: %q, nodegate_roles: [worker], nodegate_node_name: dead, "+
			"nodegate_config: {caFile: ca.pem, settleTime: 1s}, nodegate_files: {ca.pem: %q}", packageFile(t, oldVersion, ".rpm"), server.CA),
	} {
		g := newGuest(t, name, baseImage(t))
		g.copyIn(standIn, "/opt/standin")
		kit.Write(t, g.Root+"/etc/hostname", name)
		kit.Write(t, g.Root+"/etc/cloud/cloud-init.disabled", "")
		// The simulator gives a Node an address only if its host registers one.
		kit.Write(t, g.Root+"/etc/nodegate/config.d/test.yaml", "{jitter: 0s, settleTime: 1s, address: "+g.Address+"/24}")
		g.boot()
		w.admit(g)
		hosts[name] = g
		inventory += fmt.Sprintf("  %s: {ansible_host: %s, ansible_become: false, %s}\n", name, g.Address, strings.ReplaceAll(variables, "\n", ""))
	}
	w.write("inventory.yml", inventory)
	w.configureAnsible()
	useCommand := func(command string) {
		w.write("secrets.json", asJSON(t, map[string]string{"nodegate_command": command, "nodegate_api_token": sim.APIToken}))
	}
	arguments := []string{"ansible/join.yml", "-e", "@secrets.json", "--diff", "-vvv"}
	noSecrets := func(out string) string {
		t.Helper()
		if strings.Contains(out, cluster.Token) || strings.Contains(out, sim.APIToken) {
			t.Fatalf("a token is in Ansible's output:\n%s", out)
		}
		return out
	}
	play := func(code int, more ...string) string {
		t.Helper()
		return noSecrets(w.run(code, "ansible-playbook", append(more, arguments...)...))
	}

	useCommand(strings.Replace(cluster.Command(""), cluster.Token, cluster.Token[1:]+"b", 1))
	if out := play(0, "--check"); !ansibleChanges.MatchString(out) || kit.Exists(hosts["db"].Root+"/usr/bin/nodegate") || kit.Exists(hosts["web"].Root+"/etc/nodegate/config.yaml") {
		t.Fatalf("--check must report changes and make none:\n%s", out)
	}

	// Another program holds dpkg's lock until the role has met it, and the token is wrong.
	hosts["db"].sh(`systemd-run --unit=locker python3 -c 'import fcntl, time; f = open("/var/lib/dpkg/lock-frontend", "w"); fcntl.lockf(f, fcntl.LOCK_EX); time.sleep(300)'`)
	first := w.start("ansible-playbook", append([]string{"--limit", "db"}, arguments...)...)
	kit.Eventually(t, "the role to meet the lock", func() bool {
		return strings.Contains(hosts["db"].Try("journalctl -o cat | grep -c \"'dpkg', '-i'\" | grep -vx '[01]' && echo again").Stdout, "again")
	})
	hosts["db"].sh("systemctl stop locker")
	kit.Contains(t, noSecrets(w.finish(2, first)), `"reason": "token-unknown"`, `"remedy": "`)

	useCommand(cluster.Command(""))
	play(0)
	if !cluster.Healthy("db") || !cluster.Healthy("web") || !cluster.Healthy("dead") {
		t.Fatalf("the Machines are %+v", cluster.Machines())
	}
	kit.Contains(t, hosts["web"].sh(`python3 -c 'import json; print(json.load(open("/etc/nodegate/config.yaml"))["env"]["NOTE"])'
		cat /etc/nodegate/notes.json; nodegate config; systemctl is-active nodegate-health; test ! -e /pwned`), awkwardText, `{"a":  true}`, "zone: a")
	if out := play(0); ansibleChanges.MatchString(out) {
		t.Fatalf("the second run changed something:\n%s", out[strings.LastIndex(out, "PLAY RECAP"):])
	}

	removeImpostors(t, w, server, cluster, hosts["web"])

	kit.Must(t, hosts["dead"].CutPower())
	cluster.SetState("dead", "unavailable")
	// A host that was joined from the command line has no config.
	hosts["web"].sh("rm /etc/nodegate/config.yaml")
	absent := []string{"-e", "nodegate_state=absent", "--limit", "web,dead"}
	if play(0, append(absent, "--check")...); len(cluster.Machines()) != 3 {
		t.Fatalf("--check removed a node: %+v", cluster.Machines())
	}
	if play(0, absent...); len(cluster.Machines()) != 1 || !cluster.Healthy("db") {
		t.Fatalf("the Machines are %+v", cluster.Machines())
	}
	noSecrets(hosts["web"].sh(`test ! -e /etc/nodegate/notes.json; test -z "$(ls -d /tmp/nodegate.*)"; test ! -e /etc/rancher/agent/cattle-id; test $(systemctl is-enabled nodegate) = disabled; journalctl`))
	if out := play(0, absent...); ansibleChanges.MatchString(out) {
		t.Fatalf("the second removal changed something:\n%s", out[strings.LastIndex(out, "PLAY RECAP"):])
	}
	// The dead host comes back. This run did not delete its node, so the role must not force a cleanup that nodegate refuses.
	// Without its kubeconfig, the host cannot ask its own cluster for the missing proof.
	kit.Must(t, os.Remove(hosts["dead"].Root+"/var/lib/rancher/rke2/agent/kubelet.kubeconfig"))
	hosts["dead"].boot()
	w.admit(hosts["dead"])
	kit.Contains(t, play(2, "-e", "nodegate_state=absent", "--limit", "dead"), "[host-is-member]")
	hosts["dead"].sh("test -s /etc/rancher/agent/cattle-id")

	if play(0, "--limit", "web"); !cluster.Healthy("web") {
		t.Errorf("the removed host did not join again: %+v", cluster.Machines())
	}
}

// removeImpostors runs the removal on hosts that could be taken for the live node web, or for its dead host, and requires
// that the node stays. It is part of TestAnsibleRole because it needs that test's joined guest.
func removeImpostors(t *testing.T, w *workstation, server *sim.Server, cluster *sim.Cluster, web testGuest) {
	t.Helper()
	bootClone := func(name, machineID string) testGuest {
		g := newGuest(t, name, web.Root)
		kit.Write(t, g.Root+"/etc/hostname", name)
		kit.Write(t, g.Root+"/etc/machine-id", machineID)
		// The clone's own join would clean it, and so leave nothing of its original for the role to meet.
		kit.Must(t, os.Remove(g.Root+"/etc/systemd/system/multi-user.target.wants/nodegate.service"))
		g.boot()
		w.admit(g)
		return g
	}
	// The twin keeps its original's machine id, so its status names its original's node.
	copied, twin := bootClone("copy", strings.Repeat("c1", 16)+"\n"), bootClone("twin", web.sh("cat /etc/machine-id"))
	kit.Contains(t, twin.sh("nodegate status -o json"), `"nodeName": "web"`)

	w.run(0, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "other")
	w.write("known_hosts", web.Address+" "+w.run(0, "cat", "other.pub"))
	// These logins must not share the connection that earlier plays left open. With pipelining, Ansible sometimes reports a
	// broken pipe in place of SSH's own error.
	w.write("impostors.yml", fmt.Sprintf(`all:
 vars:
  ansible_host: %s
  ansible_become: false
  ansible_pipelining: false
  ansible_ssh_args: -o ControlPath=none -o UserKnownHostsFile=/dev/null
  nodegate_state: absent
  nodegate_node_name: web
  nodegate_config: {caFile: ca.pem, settleTime: 1s}
  nodegate_files: {ca.pem: %q}
 hosts:
  wrong-key: {ansible_ssh_private_key_file: other}
  wrong-user: {ansible_user: stranger}
  closed-port: {ansible_port: 2222}
  new-host-key: {ansible_host_key_checking: true, ansible_ssh_args: -o ControlPath=none -o UserKnownHostsFile=known_hosts -o StrictHostKeyChecking=yes}
  old-address: {nodegate_node_name: dead}
  clone: {ansible_host: %s, nodegate_node_name: ""}
  twin: {ansible_host: %s, nodegate_node_name: ""}
`, web.Address, server.CA, copied.Address, twin.Address))
	before := cluster.Stats().Changes
	out := w.run(2, "ansible-playbook", "-i", "impostors.yml", "ansible/join.yml", "-e", "@secrets.json")
	for host, cause := range map[string]string{
		"wrong-key": "Permission denied", "wrong-user": "Permission denied", "closed-port": "Connection refused", "new-host-key": "Host key verification failed",
	} {
		wantFailure(t, out, host, "node-not-down", cause)
	}
	wantFailure(t, out, "old-address", "This host is the node web")
	wantFailure(t, out, "twin", "leave-on-clone")
	copied.sh("test ! -e /etc/nodegate/config.yaml")
	if changes := cluster.Stats().Changes; len(changes) != len(before) || !cluster.Healthy("web") {
		t.Fatalf("the cluster was changed: %v", changes)
	}
	copied.powerOff()
	twin.powerOff()
}

func TestAnsibleRemovesDeadHosts(t *testing.T) {
	t.Parallel()
	w := newWorkstation(t)
	server, cluster := newRKE2(t)
	cluster.AddMachine("db", "etcd", "controlplane", "worker")
	for _, name := range []string{"web-a", "web-b", "store"} {
		cluster.AddMachine(name, "worker")
		kit.Eventually(t, name+" to come up", func() bool { return cluster.Healthy(name) })
	}
	addVolume(cluster, "store")
	cluster.SetState("web-a", "unavailable")
	cluster.SetState("store", "unavailable")
	w.configureAnsible()
	// Nothing listens on the port, so no host answers.
	w.write("inventory.yml", fmt.Sprintf(`all:
 vars:
  ansible_host: 127.0.0.1
  ansible_port: 2222
  nodegate_state: absent
  nodegate_node_name: "{{ inventory_hostname }}"
  nodegate_command: %q
  nodegate_api_token: %s
  nodegate_config: {caFile: ca.pem, settleTime: 1s}
  nodegate_files: {ca.pem: %q}
 hosts: {web-a: {}, store: {}, wbe-b: {}, unheard-of: {}}
`, cluster.Command(""), sim.APIToken, server.CA))

	out := w.run(2, "ansible-playbook", "ansible/join.yml")
	wantFailure(t, out, "store", "only-copy-of-volume", "nodegate_abandon_volumes")
	wantFailure(t, out, "wbe-b", "node-unknown")
	wantFailure(t, out, "unheard-of", "node-unknown", "nodegate_ok_if_gone")
	wantNodes(t, cluster, "db", "store", "web-b")

	// The name web-a is now a near match of web-b, and only the note shows that it is no slip.
	if out := w.run(0, "ansible-playbook", "ansible/join.yml", "--limit", "web-a"); ansibleChanges.MatchString(out) {
		t.Errorf("the second removal changed something:\n%s", out)
	}

	out = w.run(2, "ansible-playbook", "ansible/join.yml", "--limit", "!web-a", "-e", "nodegate_abandon_volumes=true nodegate_ok_if_gone=true")
	if wantFailure(t, out, "wbe-b", "node-unknown"); strings.Count(out, "failed=1") != 1 {
		t.Errorf("only the near match may fail:\n%s", out)
	}
	wantNodes(t, cluster, "db", "web-b")
}
