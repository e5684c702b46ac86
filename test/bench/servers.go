package main

import (
	"context"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/fakedocker"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
)

func (b *bench) openServer() (server, error) {
	if b.real {
		rancher, err := fleet.RealRancher()
		return realServer{rancher}, err
	}
	s, err := sim.Start(sim.Options{Seed: b.seed})
	return simServer{s}, err
}

type simServer struct{ *sim.Server }

func (simServer) name() string { return "simulator" }
func (s simServer) close()     { s.Close() }

func (s simServer) newCluster(context.Context, []*joiner) (cluster, error) {
	return simCluster{s.NewCluster()}, nil
}

type simCluster struct{ *sim.Cluster }

func (c simCluster) command() string           { return c.Command("") }
func (c simCluster) registered(j *joiner) bool { return c.Registered(j.Name) }

func (c simCluster) remove() error {
	c.Delete()
	return nil
}

func (c simCluster) tally(ctx context.Context) (refused, dropped int, err error) {
	for len(c.Stats().Dialled)+len(c.Stats().Dropped) == 0 && err == nil {
		err = retry.Sleep(ctx, 100*time.Millisecond)
	}
	return c.Stats().Refused, len(c.Stats().Dropped), err
}

func (c simCluster) writes(started time.Time, hosts int) *writes {
	s := c.Stats()
	return &writes{
		PerHost: float64(s.Turns) / float64(hosts), Lost: s.Lost, LostByAgents: s.LostByAgents, FirstAfterSeconds: seconds(s.FirstWrite.Sub(started)),
	}
}

type realServer struct{ *fleet.Rancher }

func (realServer) close() {}

func (s realServer) name() string {
	version, _ := s.Do("GET", "/v3/settings/server-version", "")
	return "Rancher " + version.Value
}

// realCluster is judged from the hosts' logs, so that watching it puts no load on the server.
type realCluster struct {
	fleet.Resource
	rancher *fleet.Rancher
	hosts   []*joiner

	provisioning sync.Once
	began        chan struct{}
	dropped      int
}

func (s realServer) newCluster(ctx context.Context, hosts []*joiner) (cluster, error) {
	made, err := s.NewCluster(ctx)
	c := &realCluster{Resource: made, rancher: s.Rancher, hosts: hosts, began: make(chan struct{})}
	for _, h := range hosts {
		// A real server may ask a host to dial its own address.
		h.Address = strings.Replace(h.Address, "198.18.", "127.18.", 1)
		_, image, _ := strings.Cut(made.NodeCommand, "/var/run:/var/run ")
		image, _, _ = strings.Cut(strings.TrimSpace(image), " ")
		h.Docker.SetImage(image, runtime.GOARCH)
		h.Docker.Intercept(c.noticeRKE)
	}
	return c, err
}

// noticeRKE counts as dropped the hosts that were refused and still have no tunnel when RKE first makes a container.
// It ends that run, since these hosts can run no cluster.
func (c *realCluster) noticeRKE(w http.ResponseWriter, r *http.Request) bool {
	if name := r.URL.Query().Get("name"); r.URL.Path != "/containers/create" || name == "" || strings.HasPrefix(name, "nodegate") {
		return false
	}
	c.provisioning.Do(func() {
		for _, h := range c.hosts {
			if h.roles != "worker" && refusals(h) > 0 && !c.registered(h) {
				c.dropped++
			}
		}
		close(c.began)
	})
	fakedocker.Fail(w, http.StatusInternalServerError, "this test host runs no cluster")
	return true
}

func refusals(j *joiner) int {
	if j.log != nil {
		return strings.Count(j.log(), "the handshake was refused")
	}
	return strings.Count(j.Docker.Logs(), "Failed to connect to proxy")
}

func (c *realCluster) command() string { return c.NodeCommand }

func (*realCluster) writes(time.Time, int) *writes { return nil }

func (c *realCluster) registered(j *joiner) bool {
	if j.log != nil {
		return j.logged("registered as")()
	}
	// The stock agent says this from inside its tunnel, and sent its info to get that.
	return strings.Contains(j.Docker.Logs(), "Waiting for node to register")
}

func (c *realCluster) tally(ctx context.Context) (refused, dropped int, err error) {
	select {
	case <-c.began:
	case <-ctx.Done():
		return 0, 0, ctx.Err()
	}
	for _, h := range c.hosts {
		refused += refusals(h)
	}
	return refused, c.dropped, nil
}

// remove gives the server a while to settle, so that the next burst does not compete with the removal.
func (c *realCluster) remove() error {
	_, err := c.rancher.Do("DELETE", "/v3/clusters/"+c.ID, "")
	time.Sleep(20 * time.Second)
	return err
}
