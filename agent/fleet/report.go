package fleet

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file tells others how a host's join is going: through a node-exporter textfile, a Lease in the lease store,
// and a webhook. Each is optional and holds no secret, and each is written in the background, so that none can fail a join.

// Format is the version of a report's JSON. Keys may be added without changing it.
const Format = 1

// RunState is what a host is doing, in one word.
type RunState string

// The states that a host reports.
const (
	RunJoining RunState = "joining"
	// RunWaiting is a join that is waiting for the thing that Reason names.
	RunWaiting RunState = "waiting"
	RunFailed  RunState = "failed"
	// RunStopped is a join that a signal ended. The next run resumes it.
	RunStopped RunState = "stopped"
	RunJoined  RunState = "joined"
	RunLeft    RunState = "left"
)

// RunStates lists every state.
func RunStates() []RunState {
	return []RunState{RunJoining, RunWaiting, RunFailed, RunStopped, RunJoined, RunLeft}
}

// Report is what one host says about itself.
type Report struct {
	Format int `json:"format"`
	// Host is a digest of the machine's identity. It names the report, since two hosts may ask for the same node name.
	Host string `json:"host"`
	// Time is by the host's own clock, which may be wrong.
	Time    time.Time `json:"time"`
	Version string    `json:"version,omitempty"`

	NodeName string   `json:"nodeName"`
	Address  string   `json:"address,omitempty"`
	Roles    []string `json:"roles,omitempty"`
	// Machine is the name of the host's Machine in Rancher, on RKE2 and K3s.
	Machine     string `json:"machine,omitempty"`
	Server      string `json:"server,omitempty"`
	ClusterID   string `json:"clusterId,omitempty"`
	ClusterName string `json:"clusterName,omitempty"`
	// TokenFingerprint tells which join command the host has, and so its cluster, even if Rancher has never answered it.
	TokenFingerprint string `json:"tokenFingerprint,omitempty"`
	// Registered means that Rancher may have a record of this host.
	Registered bool `json:"registered"`

	State RunState `json:"state"`
	Phase string   `json:"phase"`
	// Reason, Message and Remedy are those of the wait or the failure.
	Reason   fault.Reason `json:"reason,omitempty"`
	Message  string       `json:"message,omitempty"`
	Remedy   string       `json:"remedy,omitempty"`
	ExitCode int          `json:"exitCode,omitempty"`
	// Retrying means that systemd will run the failed join again.
	Retrying     bool               `json:"retrying,omitempty"`
	Attempts     int                `json:"attempts,omitempty"`
	PhaseSeconds map[string]float64 `json:"phaseSeconds,omitempty"`
	// Checks counts the checks of each status, and FailedChecks has the ids of those that failed.
	Checks       map[string]int `json:"checks,omitempty"`
	FailedChecks []string       `json:"failedChecks,omitempty"`
	// Health is set only in the reports of "health --watch".
	Health *Health `json:"health,omitempty"`
}

// Fingerprint returns the TokenFingerprint for a join token. It is empty for no token.
func Fingerprint(token secret.Value) string {
	if token == "" {
		return ""
	}
	return ShortDigest(token.Digest())
}

// ShortDigest cuts a token's digest down to a fingerprint. The whole digest must not be published, since Rancher
// accepts it in place of the token when asked for its CA.
func ShortDigest(digest string) string { return digest[:min(len(digest), 8)] }

// Health is the result of one look at a node that has joined.
type Health struct {
	Healthy bool          `json:"healthy"`
	Checks  []HealthCheck `json:"checks,omitempty"`
}

// HealthCheck is one of the things that were looked at.
type HealthCheck struct {
	ID     string       `json:"id"`
	Status string       `json:"status"`
	Reason fault.Reason `json:"reason,omitempty"`
}

// Continues reports whether the host means to send another report, so that a long silence is a sign of trouble.
func (r Report) Continues() bool {
	return r.State == RunJoining || r.State == RunWaiting || r.Retrying || r.Health != nil
}

// SameNews reports whether two reports differ only in details, such as times and wording, that are not worth a write.
func (r Report) SameNews(other Report) bool {
	sameHealth := r.Health == other.Health ||
		r.Health != nil && other.Health != nil && slices.Equal(r.Health.Checks, other.Health.Checks)
	return sameHealth && r.State == other.State && r.Phase == other.Phase && r.Reason == other.Reason &&
		r.Retrying == other.Retrying && r.Registered == other.Registered && slices.Equal(r.FailedChecks, other.FailedChecks) &&
		r.NodeName == other.NodeName && r.ClusterID == other.ClusterID && r.Machine == other.Machine && r.TokenFingerprint == other.TokenFingerprint
}

// These limits keep a report to a few kilobytes, so that a page of reports fits in one answer of the store.
const (
	maxName  = 253
	maxID    = 64
	maxText  = 400
	maxItems = 24
)

// Redacted returns a copy that holds none of the secrets, nor anything that looks like one, and is within the limits.
func (r Report) Redacted(secrets []secret.Value) Report {
	r.Message, r.Remedy = secret.Excerpt(r.Message, maxText, secrets...), secret.Excerpt(r.Remedy, maxText, secrets...)
	// A short password may also be a word in a name, and masking it there would keep the host from being found.
	long := slices.DeleteFunc(slices.Clone(secrets), func(v secret.Value) bool { return len(v) < secret.Distinctive })
	for _, name := range []*string{&r.NodeName, &r.Address, &r.Server, &r.ClusterName} {
		*name = secret.Redact(*name, long...)
	}
	return r.bounded()
}

// bounded returns a copy whose texts are short, on one line, and free of control characters.
// A reader applies it too, since every host can write anything into any report.
func (r Report) bounded() Report {
	for _, name := range []*string{&r.NodeName, &r.Server, &r.ClusterName, &r.Machine} {
		*name = plain(*name, maxName)
	}
	for _, id := range []*string{&r.Host, &r.Version, &r.Address, &r.ClusterID, &r.TokenFingerprint, &r.Phase} {
		*id = plain(*id, maxID)
	}
	r.Reason, r.Message, r.Remedy = plain(r.Reason, maxID), plain(r.Message, maxText+3), plain(r.Remedy, maxText+3)
	r.Roles, r.FailedChecks = plainList(r.Roles), plainList(r.FailedChecks)
	r.PhaseSeconds, r.Checks = plainKeys(r.PhaseSeconds), plainKeys(r.Checks)
	if r.Health != nil {
		health := Health{Healthy: r.Health.Healthy}
		for _, c := range r.Health.Checks[:min(len(r.Health.Checks), maxItems)] {
			health.Checks = append(health.Checks, HealthCheck{plain(c.ID, maxID), plain(c.Status, maxID), plain(c.Reason, maxID)})
		}
		r.Health = &health
	}
	return r
}

func plain[Text ~string](text Text, size int) Text {
	cut := strings.ToValidUTF8(string(text[:min(len(text), size)]), "")
	return Text(strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || secret.IsControl(r) {
			return ' '
		}
		return r
	}, cut))
}

func plainList(items []string) (short []string) {
	for _, item := range items[:min(len(items), maxItems)] {
		short = append(short, plain(item, maxID))
	}
	return short
}

func plainKeys[Number int | float64](values map[string]Number) map[string]Number {
	if len(values) == 0 {
		return nil
	}
	short := map[string]Number{}
	for _, key := range slices.Sorted(maps.Keys(values))[:min(len(values), maxItems)] {
		short[plain(key, maxID)] = values[key]
	}
	return short
}
