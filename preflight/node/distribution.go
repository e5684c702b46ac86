package node

import (
	"cmp"
	"context"
	"encoding/json"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/systemd"
)

// logAge is how far back a program's log is searched for its last error, unless Follow has marked a start.
const logAge = 24 * time.Hour

// Distribution observes a node of RKE2 or K3s.
type Distribution struct {
	Subject
	// Plan is the one in the plan Secret, or else what the last plan left on the host.
	Plan *Plan
	// DataDirs are where the distribution may keep its files, besides the plan's directory and the default ones.
	DataDirs []string
	// Unit runs the distribution. It is empty if that is not known.
	Unit string

	// since and logStart mark the start of a join's wait in the journal and in RKE2's kubelet.log.
	since    time.Time
	logStart int64
}

// Follow makes the observer go by a plan. The first call also marks where the logs stand, since older lines may be an
// earlier cluster's.
func (d *Distribution) Follow(plan *Plan) {
	if d.Plan = plan; !d.since.IsZero() {
		return
	}
	d.since = time.Now()
	if info := stat(d.Root, d.LogFile()); info != nil {
		d.logStart = info.Size()
	}
}

const kubeconfigFile = "/agent/kubelet.kubeconfig"

// DataDir returns the first of the data directories that holds a kubelet's kubeconfig, or else the first that is named.
func (d Distribution) DataDir() string {
	dirs := slices.Concat([]string{d.Plan.DataDir}, d.DataDirs, []string{"/var/lib/rancher/rke2", "/var/lib/rancher/k3s"})
	if i := slices.IndexFunc(dirs, func(dir string) bool { return dir != "" && d.Root.Exists(dir+kubeconfigFile) }); i >= 0 {
		return dirs[i]
	}
	return cmp.Or(dirs...)
}

// CertifiedName returns the name under which the distribution last started its kubelet, or "".
func (d Distribution) CertifiedName() string {
	return CertifiedName(d.Root, d.DataDir()+kubeconfigFile)
}

// HasStarted reports whether the distribution has come as far as giving its kubelet a kubeconfig.
func (d Distribution) HasStarted() bool { return d.Root.Exists(d.DataDir() + kubeconfigFile) }

// LogFile is where RKE2 writes its kubelet's output; its journal gets only the exit status. K3s has no such file, since
// it runs the kubelet in its own process.
func (d Distribution) LogFile() string { return d.DataDir() + "/agent/logs/kubelet.log" }

// AllSecrets returns the subject's secrets and the plan's.
func (d Distribution) AllSecrets() []secret.Value { return append(d.Plan.Secrets(), d.Secrets...) }

func (d Distribution) healthURL() string {
	if !d.Root.Live() {
		return d.HealthURL
	}
	return cmp.Or(d.Plan.Probes["kubelet"], d.HealthURL)
}

// Kubelet asks the kubelet's health endpoint.
func (d Distribution) Kubelet(ctx context.Context) Kubelet {
	k := Kubelet{Down: kubeletHealthy(ctx, d.healthURL()), Run: kubeletListener(d.healthURL()), LogHint: d.LogFile()}
	if !d.Root.Exists(k.LogHint) {
		k.LogHint = "journalctl -u " + cmp.Or(d.Unit, "'rke2-*' -u 'k3s*'")
	}
	return k
}

// Uptime returns how long the kubelet has run.
func (d Distribution) Uptime() time.Duration { return kubeletUptime(d.healthURL()) }

// Explain reads what RKE2 has logged of its kubelet.
func (d Distribution) Explain(ctx context.Context, k Kubelet) (p Program, exited bool) {
	log := Current(LogTail(d.Root, d.LogFile(), d.logStart))
	if d.Plan.Distribution == "rke2" {
		log += "\n" + exitLines(d.Journal(ctx, 500, d.age()))
	}
	return k.explain(log, d.AllSecrets())
}

// KubeletRepeats returns the kubelet's last message that matches, if it has lately logged such a line more than once, or "".
func (d Distribution) KubeletRepeats(ctx context.Context, pattern *regexp.Regexp) string {
	log := LogTail(d.Root, d.LogFile(), d.logStart)
	if d.Plan.Distribution == "k3s" && d.Root.Live() {
		log = d.Journal(ctx, logLines, currentFor)
	}
	if count, message := lastMatch(Current(log), pattern); count > 1 {
		return quote(message, d.AllSecrets())
	}
	return ""
}

// AgentIsStuck reports whether Rancher's agent keeps refusing its plan Secret as older than the last one that it saw. It
// remembers that version until it is restarted, and the Secret may have been made anew meanwhile.
func (d Distribution) AgentIsStuck(ctx context.Context) bool {
	log, _ := systemd.Journal(ctx, inventory.AgentUnit, logLines, currentFor)
	_, sinceLastPlan, _ := strings.Cut(log[max(0, strings.LastIndex(log, "updated plan secret")):], "secret received was too old")
	return strings.Contains(sinceLastPlan, "secret received was too old")
}

// Node asks about the Node. RKE2 and K3s put its real name in the kubelet's certificate, so any other is only a guess.
func (d Distribution) Node(ctx context.Context) Object {
	hostname, _ := os.Hostname()
	name := cmp.Or(d.Name, strings.ToLower(hostname))
	object := Query{Root: d.Root, Kubeconfig: d.DataDir() + kubeconfigFile, Name: name, NameIsGuess: true, Timeout: d.Timeout}.Ask(ctx)
	object.nameUpstreams(d.Upstreams)
	return object
}

// ContainerdLog is where the distribution writes its containerd's output.
func (d Distribution) ContainerdLog() string { return d.DataDir() + "/agent/containerd/containerd.log" }

// lacksContainerd matches what RKE2 and K3s say of a containerd that is down. Old releases give only its exit status.
var lacksContainerd = regexp.MustCompile(`containerd exited|^containerd: exit status|Waiting for containerd startup`)

// Program looks at one of the node's units. Where RKE2 or K3s only says that it lacks containerd, the error is containerd's own.
func (d Distribution) Program(ctx context.Context, unit string) Program {
	p := unitProgram(ctx, unit, d.age(), d.AllSecrets())
	if lacksContainerd.MatchString(p.LastError) {
		if own := lastError(LogTail(d.Root, d.ContainerdLog(), 0)); own != "" {
			p.LastError, p.LogHint = quote("containerd: "+strings.TrimPrefix(own, "containerd: "), d.AllSecrets()), d.ContainerdLog()
		}
	}
	return p
}

// Journal returns the last lines of the distribution's unit that are no older than age, or "" if they cannot be read.
func (d Distribution) Journal(ctx context.Context, lines int, age time.Duration) string {
	if d.Unit == "" {
		return ""
	}
	text, _ := systemd.Journal(ctx, d.Unit, lines, min(age, d.age()))
	return text
}

// age returns how far back the journal counts.
func (d Distribution) age() time.Duration { return min(time.Since(d.since), logAge) }

// Upstreams lists the API servers, as host:port, behind the node's own load balancer. The balancer saves them in a file
// (k3s-io/k3s at 0c02a65, pkg/agent/loadbalancer/loadbalancer.go). RKE2 has a balancer for the API server alone, and K3s
// serves its API on the supervisor's port.
func (d Distribution) Upstreams() []string {
	for _, name := range []string{"rke2-api-server-agent", "k3s-api-server-agent", "k3s-agent"} {
		var saved struct {
			ServerURL       string
			ServerAddresses []string
		}
		if json.Unmarshal([]byte(d.Root.Text(path.Join(d.DataDir(), "agent/etc", name+"-load-balancer.json"))), &saved) != nil {
			continue
		}
		if first, err := url.Parse(saved.ServerURL); err == nil && first.Host != "" && len(saved.ServerAddresses) == 0 {
			return []string{first.Host}
		}
		return saved.ServerAddresses
	}
	return nil
}
