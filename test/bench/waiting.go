package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// usage is what one process takes while nothing changes.
type usage struct {
	WaitingFor string `json:"waitingFor"`
	// The memory is the resident set.
	PeakMB     float64   `json:"peakMB"`
	QuartersMB []float64 `json:"quartersMB"`
	// Requests counts those to Rancher after the first quarter of the time, which took Seconds.
	Requests int64   `json:"requests"`
	Seconds  float64 `json:"seconds"`
}

func (u usage) String() string {
	return fmt.Sprintf("%s\t%.1f\t%.1f\t%d in %.0f s", u.WaitingFor, u.PeakMB, u.QuartersMB, u.Requests, u.Seconds)
}

// countRequests counts what a server is sent by anything but Rancher's own agents. Unless broken is empty, the server
// answers 503 to each request whose path starts with it.
func countRequests(s *sim.Server, broken string) *atomic.Int64 {
	count := new(atomic.Int64)
	s.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		isBroken := broken != "" && strings.HasPrefix(r.URL.Path, broken)
		// RKE1's agent sends Docker's info with each request, and nodegate only while it registers.
		if node := sim.ParamsOf(r); r.UserAgent() != stock.AgentName && (isBroken || node == nil || node.DockerInfo == nil) {
			count.Add(1)
		}
		if isBroken {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return isBroken
	})
	return count
}

// preparation sets up a cluster and a host, and returns the join command and the arguments of the run that will wait.
type preparation func(*sim.Server, *joiner) (command string, args []string, err error)

// wait is one way for a host to wait.
type wait struct {
	what    string
	prepare preparation
	// broken is the start of the paths to which the server answers 503 during that run. It is empty for a server that works.
	broken string
	// logs is a text that the run logs on its way to the wait. It shows that the host is not stuck earlier.
	logs string
}

func (b *bench) whileWaiting(ctx context.Context, r *report) (err error) {
	join := []string{"join", "--timeout", (b.wait + time.Hour).String()}
	const registered = "registered as"
	// The clusters of the first three never get their other roles.
	r.Memory, err = b.keepWaiting(ctx, b.wait, []wait{
		{what: "RKE1 provisioning", logs: registered, prepare: newToRKE1(join...)},
		{what: "an RKE2 plan", logs: registered, prepare: newToRKE2(join...)},
		{what: "an RKE2 plan, with an API token", logs: registered, prepare: func(s *sim.Server, h *joiner) (string, []string, error) {
			h.Env = []string{"NODEGATE_API_TOKEN=" + sim.APIToken}
			return newToRKE2(append(join, "--cluster", "bench")...)(s, h)
		}},
		{what: "a change in health --watch", prepare: member("health", "--watch")},
	})
	return err
}

// outageTime is a little less than the five minutes after which a join gives up on a server that is down.
const outageTime = 280 * time.Second

func (b *bench) duringOutage(ctx context.Context, r *report) (err error) {
	r.Outage, err = b.keepWaiting(ctx, outageTime, []wait{
		{what: "Rancher, on a new host", prepare: newToRKE2("join"), broken: "/"},
		{what: "an RKE2 registration", prepare: newToRKE2("join"), broken: "/v3/connect/agent"},
		{what: "an RKE1 registration", prepare: newToRKE1("join"), broken: "/v3/connect/register"},
		{what: "the plan of a member that is given another command", prepare: givenAnotherCommand(false), broken: "/api/"},
		{what: "the same, if a person joined it", prepare: givenAnotherCommand(true), broken: "/api/"},
		{what: "Rancher, in health --watch", prepare: member("health", "--watch"), broken: "/"},
	})
	return err
}

func newToRKE1(args ...string) preparation {
	return func(s *sim.Server, _ *joiner) (string, []string, error) { return s.NewCluster().Command(""), args, nil }
}

func newToRKE2(args ...string) preparation {
	return func(s *sim.Server, _ *joiner) (string, []string, error) {
		return s.NewDistribution("bench", rke2Version).Command(""), args, nil
	}
}

// member joins the host to an RKE2 cluster first.
func member(args ...string) preparation {
	return func(s *sim.Server, h *joiner) (string, []string, error) {
		c := s.NewDistribution("bench", rke2Version)
		c.AddMachine("server", "etcd", "controlplane")
		if h.start(c.Command(""), "join", "--timeout", "1m"); h.process.Wait().Code != 0 {
			return "", nil, fmt.Errorf("join: %s", h.log())
		}
		return c.Command(""), args, nil
	}
}

// givenAnotherCommand has a member join with the command of a second cluster. Without nodegate's state, it is one that a person joined.
func givenAnotherCommand(withoutState bool) preparation {
	return func(s *sim.Server, h *joiner) (string, []string, error) {
		_, args, err := member("join")(s, h)
		if err == nil && withoutState {
			err = os.RemoveAll(h.Root + "/var/lib/nodegate")
		}
		return s.NewDistribution("next", rke2Version).Command(""), args, err
	}
}

// keepWaiting runs all the waits side by side for that long, and returns what each has used.
func (b *bench) keepWaiting(ctx context.Context, d time.Duration, waits []wait) ([]usage, error) {
	var hosts []*joiner
	var requests []*atomic.Int64
	var starts []func()
	var used []usage
	for _, w := range waits {
		// Each host has a server of its own, which can then count its requests.
		s, err := sim.Start(sim.Options{Installer: stock.InstallerWithUnit})
		if err != nil {
			return nil, err
		}
		defer s.Close()
		h, err := b.newJoiner(b.dir, "node", "worker")
		if err != nil {
			return nil, err
		}
		defer h.close()
		command, args, err := w.prepare(s, h)
		if err != nil {
			return nil, err
		}
		hosts, requests, used = append(hosts, h), append(requests, countRequests(s, w.broken)), append(used, usage{WaitingFor: w.what})
		starts = append(starts, func() { h.start(command, args...) })
	}
	for _, start := range starts {
		start()
	}
	for quarter := range 4 {
		if err := retry.Sleep(ctx, d/4); err != nil {
			return nil, err
		}
		for i, h := range hosts {
			u := &used[i]
			if u.PeakMB, u.QuartersMB = h.process.Memory("VmHWM"), append(u.QuartersMB, h.process.Memory("VmRSS")); u.PeakMB == 0 {
				return nil, fmt.Errorf("nodegate ended:\n%s", h.process.Log())
			}
			if w := waits[i]; !h.logged(w.logs)() {
				return nil, fmt.Errorf("the host is not waiting for %s:\n%s", w.what, h.log())
			}
			if sent := requests[i].Swap(0); quarter > 0 {
				u.Requests, u.Seconds = u.Requests+sent, u.Seconds+seconds(d/4)
			}
		}
	}
	return used, nil
}
