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

	kit "github.com/nodegate/nodegate/internal/testkit"
	"github.com/nodegate/nodegate/test/internal/sim"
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
		"dead": fmt.Sprintf("nodegate_package: %q, nodegate_roles: [worker], nodegate_node_name: dead, nodegate_cluster: prod, "+
			"nodegate_config: {caFile: ca.pem}, nodegate_files: {ca.pem: %q}", packageFile(t, oldVersion, ".rpm"), server.CA),
	} {
		g := newGuest(t, name, baseImage(t))
		g.copyIn(standIn, "/opt/standin")
		kit.Write(t, g.Root+"/etc/hostname", name)
		kit.Write(t, g.Root+"/etc/cloud/cloud-init.disabled", "")
		kit.Write(t, g.Root+"/etc/nodegate/config.d/test.yaml", "{jitter: 0s, settleTime: 1s}")
		g.boot()
		w.admit(g)
		hosts[name] = g
		inventory += fmt.Sprintf("  %s: {ansible_host: %s, ansible_become: false, %s}\n", name, g.Address, strings.ReplaceAll(variables, "\n", ""))
	}
	w.write("inventory.yml", inventory)
	w.write("ansible.cfg", `[defaults]
inventory = inventory.yml
private_key_file = key
host_key_checking = false
interpreter_python = /usr/bin/python3
timeout = 5
[ssh_connection]
pipelining = true
control_path_dir = `+w.dir+`
ssh_args = -o ControlMaster=auto -o ControlPersist=20s -o UserKnownHostsFile=/dev/null -o ServerAliveInterval=2 -o ServerAliveCountMax=5
`)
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
	kit.Contains(t, noSecrets(w.finish(2, first)), `"reason": "registration-token-refused"`, `"remedy": "`)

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
	if play(0, "--limit", "web"); !cluster.Healthy("web") {
		t.Errorf("the removed host did not join again: %+v", cluster.Machines())
	}
}
