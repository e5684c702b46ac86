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

// State is what a host is doing, in one word.
type State string

// The states.
const (
	Joining State = "joining"
	// Waiting is a join that is waiting for the thing that Reason names.
	Waiting State = "waiting"
	Failed  State = "failed"
	// Stopped is a join that a signal ended. The next run resumes it.
	Stopped   State = "stopped"
	Joined    State = "joined"
	Left      State = "left"
	Leaving   State = "leaving"
	Unhealthy State = "unhealthy"
	Stale     State = "stale"
	// WouldJoin and WouldFail are the results of "check --report".
	WouldJoin State = "would-join"
	WouldFail State = "would-fail"
	// Maintenance is a node between "maintain begin" and "maintain end".
	Maintenance State = "maintenance"
)

var (
	// reportedStates are those that a join reports. The others are a rehearsal's, or verdicts of whoever reads the fleet.
	reportedStates = []State{Joining, Waiting, Failed, Stopped, Joined, Left}
	// states is the order of the table. The worst come last, so that they are what stays on the screen.
	states = []State{Joined, Left, WouldJoin, WouldFail, Maintenance, Leaving, Joining, Waiting, Stale, Stopped, Unhealthy, Failed}
)

// Standing is who a host is and how its join is going, both in its report and in its row of the table.
type Standing struct {
	NodeName  string   `json:"nodeName"`
	ClusterID string   `json:"clusterId,omitempty"`
	Roles     []string `json:"roles,omitempty"`
	Address   string   `json:"address,omitempty"`

	State State `json:"state"`
	// Reason, Message and Remedy are those of the wait or the failure, and FailedChecks has the ids of the checks that failed.
	Reason       fault.Reason `json:"reason,omitempty"`
	Message      string       `json:"message,omitempty"`
	Remedy       string       `json:"remedy,omitempty"`
	FailedChecks []string     `json:"failedChecks,omitempty"`
	// Retrying means that the host has failed, and that systemd will run its join again.
	Retrying bool   `json:"retrying,omitempty"`
	Attempts int    `json:"attempts,omitempty"`
	Version  string `json:"version,omitempty"`
}

// become gives the host another state, and drops all that explained the earlier one.
func (s *Standing) become(state State, reason fault.Reason, message string) {
	s.State, s.Reason, s.Message, s.Remedy, s.FailedChecks, s.Retrying = state, reason, message, "", nil, false
}

// Report is what one host says about itself.
type Report struct {
	Format int `json:"format"`
	// Host is a digest of the machine's identity. It names the report, since two hosts may ask for the same node name.
	Host string `json:"host"`
	// Time is by the host's own clock, which may be wrong.
	Time time.Time `json:"time"`
	Standing

	// Machine is the name of the host's Machine in Rancher, on RKE2 and K3s.
	Machine     string `json:"machine,omitempty"`
	Server      string `json:"server,omitempty"`
	ClusterName string `json:"clusterName,omitempty"`
	// TokenFingerprint tells which join command the host has, and so its cluster, even if Rancher has never answered it.
	TokenFingerprint string `json:"tokenFingerprint,omitempty"`
	// Registered means that Rancher may have a record of this host.
	Registered bool `json:"registered"`

	Phase        string             `json:"phase"`
	ExitCode     int                `json:"exitCode,omitempty"`
	PhaseSeconds map[string]float64 `json:"phaseSeconds,omitempty"`
	// Checks counts the checks of each status.
	Checks map[string]int `json:"checks,omitempty"`
	// Health is set only in the reports of "health --watch".
	Health *Health `json:"health,omitempty"`
}

// fingerprint returns the TokenFingerprint for a join token. It is empty for no token.
func fingerprint(token secret.Value) string {
	if token == "" {
		return ""
	}
	return shortDigest(token.Digest())
}

// shortDigest cuts a token's digest down to a fingerprint. The whole digest must not be published, since Rancher
// accepts it in place of the token when asked for its CA.
func shortDigest(digest string) string { return digest[:min(len(digest), 8)] }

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

// continues reports whether the host means to send another report, so that a long silence is a sign of trouble.
func (r Report) continues() bool {
	return r.State == Joining || r.State == Waiting || r.Retrying || r.Health != nil
}

// sameNews reports whether two reports differ only in details, such as times and wording, that are not worth a write.
func (r Report) sameNews(other Report) bool {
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

// redacted returns a copy that holds none of the secrets, nor anything that looks like one, and is within the limits.
func (r Report) redacted(secrets []secret.Value) Report {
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
