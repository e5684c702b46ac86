package test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

// The tests of this file give one command to a shell and to nodegate, and compare the results. The differences that they
// allow are listed in docs/joining.md, under "How it differs from the stock command".

// facts holds what was sent or left, by name.
type facts map[string]string

// sameAs fails the test for each fact that differs from the stock way's, unless it has the value that differs gives.
func (got facts) sameAs(t *testing.T, what string, stockWay, differs facts) {
	t.Helper()
	if len(stockWay) == 0 {
		t.Fatalf("the stock way gave no %s", what)
	}
	all := maps.Clone(stockWay)
	maps.Copy(all, got)
	for name := range all {
		want, allowed := differs[name]
		if !allowed {
			want = stockWay[name]
		}
		if got[name] != want {
			t.Errorf("%s %s: nodegate gives %q, want %q; the stock way gives %q", what, name, got[name], want, stockWay[name])
		}
	}
}

// recordRegistrations returns a function that takes the headers of the registrations so far.
func recordRegistrations(server *sim.Server) (take func() []facts) {
	var mu sync.Mutex
	var requests []facts
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if r.URL.Path != agentPath {
			return false
		}
		headers := facts{}
		for name, values := range r.Header {
			// Rancher reads no other header. An empty one differs from one that is missing, so each is quoted.
			if name == "Authorization" || strings.HasPrefix(name, "X-") {
				headers[name] = fmt.Sprintf("%q", values)
			}
		}
		headers["X-Cattle-Id"] = fmt.Sprint(len(r.Header.Get("X-Cattle-Id")), " characters")
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, headers)
		return false
	})
	return func() []facts {
		mu.Lock()
		defer mu.Unlock()
		taken := requests
		requests = nil
		return taken
	}
}

// paste runs a command in a shell with root's usual umask. Its sudo resets the environment as the real one does, and moves
// the agent's directories under the host's root.
func (h host) paste(command string) {
	h.t.Helper()
	sudo := `sudo() { env -i HOME=/root PATH="$PATH" CATTLE_AGENT_CONFIG_DIR="$ROOT/etc/rancher/agent" CATTLE_AGENT_VAR_DIR="$ROOT/var/lib/rancher/agent" "$@"; }`
	shell := exec.Command("sh", "-c", "umask 022\n"+sudo+"\n"+command)
	shell.Env = append(fleet.BaseEnv(), "ROOT="+h.Root)
	if out, err := shell.CombinedOutput(); err != nil {
		h.t.Fatalf("%v: %s", err, out)
	}
}

// installerEnvironment returns the variables that the installer ended up with, apart from PATH and the shell's own.
func (h host) installerEnvironment() facts {
	env := facts{}
	for line := range strings.Lines(strings.ReplaceAll(h.read(agentDir+"installer-environment"), h.Root, "")) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		if !slices.Contains([]string{"PATH", "PWD", "SHLVL", "_"}, name) {
			env[name] = value
		}
	}
	return env
}

// appliedPlan matches the name under which the agent keeps a plan, which differs from host to host.
var appliedPlan = regexp.MustCompile(`[^/]+-applied\.plan$`)

// rancherModes returns the mode of everything in Rancher's directories.
func (h host) rancherModes() facts {
	modes := facts{}
	for _, dir := range []string{"etc/rancher", "var/lib/rancher"} {
		kit.Must(h.t, filepath.WalkDir(h.path(dir), func(path string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			info, err := os.Lstat(path)
			if err == nil {
				modes[appliedPlan.ReplaceAllString(strings.TrimPrefix(path, h.Root), "applied.plan")] = info.Mode().String()
			}
			return err
		}))
	}
	return modes
}

func TestInstallerCommandGivesWhatTheStockWayGives(t *testing.T) {
	t.Parallel()
	kit.Program(t, "curl")
	for name, c := range map[string]struct {
		variables, flags string
		// differs holds the headers and variables for which nodegate means to give another value.
		differs facts
	}{
		"no name and no address": {flags: "--worker"},
		"all that the UI offers": {flags: "--etcd --controlplane --worker --address 203.0.113.7 --internal-address 10.0.0.7 --node-name db-1 " +
			"--label tier=db --label zone=a --taints dedicated=db:NoSchedule --taints spot=:PreferNoSchedule"},
		"short flags":                 {flags: "-a -n db-1 -i 10.0.0.7 -l zone=a"},
		"dual stack":                  {flags: "--worker --address 203.0.113.7,2001:db8::7 --internal-address 10.0.0.7,fd00::7"},
		"empty values":                {flags: `--worker --node-name "" --address ""`},
		"settings in variables":       {variables: `CATTLE_NODE_NAME="db-1" CATTLE_ROLE_WORKER="true" CATTLE_LABELS="app=x" CATTLE_TAINTS="a=b:NoExecute"`},
		"the cluster's own variables": {flags: "--worker", variables: `CATTLE_AGENT_LOGLEVEL="debug" NOTE="two words" NO_PROXY="10.0.0.0/8"`},
		"labels out of order": {flags: "--worker --label app=x", differs: facts{
			"X-Cattle-Labels": `["app=x,cattle.io/os=linux"]`, "CATTLE_LABELS": "app=x,cattle.io/os=linux",
		}},
		"a taint that Rancher would drop": {flags: "--worker --taints gpu:NoSchedule", differs: facts{
			"X-Cattle-Taints": `["gpu=:NoSchedule"]`, "CATTLE_TAINTS": "gpu=:NoSchedule",
		}},
		"tracing that would print the token": {flags: "--worker", variables: `DEBUG="1"`, differs: facts{"DEBUG": ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := newServer(t, sim.Options{Dialect: sim.V211, Installer: stock.RegisteringInstaller})
			cluster, byHand, h := server.NewDistribution("prod", rke2Version), newHost(t, "by-hand"), newHost(t, "node")
			cluster.AddMachine("first", "etcd", "controlplane", "worker")
			command := strings.Replace(cluster.Command(c.variables), "curl -fL", "curl --insecure -fL", 1) + " " + c.flags
			registrations := recordRegistrations(server)

			byHand.paste(command)
			kit.Eventually(t, "the stock way's node", func() bool { return cluster.Healthy(cluster.Machines()[1].NodeName) })
			stockRequest := registrations()[0]
			cluster.DeleteMachine(cluster.Machines()[1].Name)

			// The strictest umask must change nothing. The addresses are not this machine's, so they are not checked.
			join := exec.Command("sh", "-c", `umask 077; exec "$@"`, "-", binary, "--root", h.Root, "join", "--command", command)
			join.Env = slices.DeleteFunc(append(h.Environ(), "NODEGATE_IGNORE_CHECKS=all"), func(pair string) bool {
				return strings.HasPrefix(pair, "NODEGATE_NODE_NAME=") || strings.HasPrefix(pair, "NODEGATE_ADDRESS=")
			})
			h.expect(0, fleet.Launch(join).Wait(), cluster)

			requests := registrations()
			if len(requests) != 2 {
				t.Fatalf("want nodegate's own registration and the installer's, got %v", requests)
			}
			requests[0].sameAs(t, "nodegate's header", stockRequest, c.differs)
			requests[1].sameAs(t, "the installer's header", stockRequest, c.differs)
			h.installerEnvironment().sameAs(t, "the variable", byHand.installerEnvironment(), c.differs)
			h.rancherModes().sameAs(t, "the mode of", byHand.rancherModes(), nil)
		})
	}
}

// recordFacts returns what an RKE1 record holds, apart from Docker's info.
func recordFacts(t *testing.T, c *sim.Cluster) facts {
	t.Helper()
	kit.Eventually(t, "the record", func() bool { return len(c.Records()) == 1 })
	all := facts{}
	for _, record := range c.Records() {
		record.DockerInfo = nil
		if len(record.CustomConfig.Label) == 0 {
			record.CustomConfig.Label = nil
		}
		raw, err := json.Marshal(record.Node)
		kit.Must(t, err)
		all[record.RequestedHostname] = string(raw)
	}
	return all
}

func TestDockerCommandGivesTheRecordThatTheStockAgentGives(t *testing.T) {
	t.Parallel()
	server := newServer(t, sim.Options{Dialect: sim.V28})
	for roles, flags := range map[string]string{
		"worker":            "",
		"etcd,controlplane": " --internal-address 10.0.0.7 --label zone=a --label tier=db --taints dedicated=db:NoSchedule",
	} {
		stockCluster, cluster, h := server.NewCluster(), server.NewCluster(), newHost(t, "node")
		byHand := newHost(t, "node")
		byHand.Address = h.Address
		kit.Must(t, byHand.JoinByHand(t.Context(), stockCluster.Command("")+flags, roles))
		p := h.startJoin(cluster, "--command", commandOf(cluster)+flags, "--roles", roles)
		awaitLog(t, "registered as", p)
		p.Stop(syscall.SIGTERM)
		recordFacts(t, cluster).sameAs(t, "the record of", recordFacts(t, stockCluster), nil)
	}
}
