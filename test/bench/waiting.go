package main

import (
	"context"
	"fmt"
	"net/http"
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

// countRequests counts what a server is sent by anything but Rancher's own agents.
func countRequests(s *sim.Server) *atomic.Int64 {
	count := new(atomic.Int64)
	s.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		// RKE1's agent sends Docker's info with each request, and nodegate only while it registers.
		if node := sim.ParamsOf(r); r.UserAgent() != stock.AgentName && (node == nil || node.DockerInfo == nil) {
			count.Add(1)
		}
		return false
	})
	return count
}

// wait is one way for a host to wait. begin returns once it does.
type wait struct {
	what  string
	begin func(context.Context, *sim.Server, *joiner) error
}

// waits keeps a worker of each method in a cluster that never gets its other roles, and has a node watch its health.
func (b *bench) waits() []wait {
	register := func(ctx context.Context, c *sim.Cluster, h *joiner, flags ...string) error {
		h.start(c.Command(""), append([]string{"join", "--timeout", (b.wait + time.Hour).String()}, flags...)...)
		return h.await(ctx, h.logged("registered as"))
	}
	return []wait{
		{"RKE1 provisioning", func(ctx context.Context, s *sim.Server, h *joiner) error { return register(ctx, s.NewCluster(), h) }},
		{"an RKE2 plan", func(ctx context.Context, s *sim.Server, h *joiner) error {
			return register(ctx, s.NewDistribution("bench", rke2Version), h)
		}},
		{"an RKE2 plan, with an API token", func(ctx context.Context, s *sim.Server, h *joiner) error {
			h.Env = []string{"NODEGATE_API_TOKEN=" + sim.APIToken}
			return register(ctx, s.NewDistribution("bench", rke2Version), h, "--cluster", "bench")
		}},
		{"a change in health --watch", func(_ context.Context, s *sim.Server, h *joiner) error {
			c := s.NewDistribution("bench", rke2Version)
			c.AddMachine("server", "etcd", "controlplane")
			if h.start(c.Command(""), "join", "--timeout", "1m"); h.process.Wait().Code != 0 {
				return fmt.Errorf("join: %s", h.log())
			}
			h.start(c.Command(""), "health", "--watch")
			return nil
		}},
	}
}

func (b *bench) whileWaiting(ctx context.Context, r *report) error {
	var hosts []*joiner
	var requests []*atomic.Int64
	for _, w := range b.waits() {
		// Each host has a server of its own, which can then count its requests.
		s, err := sim.Start(sim.Options{})
		if err != nil {
			return err
		}
		defer s.Close()
		h, err := b.newJoiner(b.dir, "node", "worker")
		if err != nil {
			return err
		}
		defer h.close()
		if err := w.begin(ctx, s, h); err != nil {
			return err
		}
		hosts, requests, r.Memory = append(hosts, h), append(requests, countRequests(s)), append(r.Memory, usage{WaitingFor: w.what})
	}
	for quarter := range 4 {
		if err := retry.Sleep(ctx, b.wait/4); err != nil {
			return err
		}
		for i, h := range hosts {
			u := &r.Memory[i]
			if u.PeakMB, u.QuartersMB = h.process.Memory("VmHWM"), append(u.QuartersMB, h.process.Memory("VmRSS")); u.PeakMB == 0 {
				return fmt.Errorf("nodegate ended:\n%s", h.process.Log())
			}
			if sent := requests[i].Swap(0); quarter > 0 {
				u.Requests, u.Seconds = u.Requests+sent, u.Seconds+seconds(b.wait/4)
			}
		}
	}
	return nil
}
