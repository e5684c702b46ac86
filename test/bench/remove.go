package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
)

// removal is how long "nodegate remove" takes for one dead worker, and for -hosts of them.
type removal struct {
	OneSeconds float64 `json:"oneSeconds"`
	AllSeconds float64 `json:"allSeconds"`
}

// cost is what one command takes on a cluster of some size.
type cost struct {
	Command string  `json:"command"`
	Nodes   int     `json:"nodes"`
	Seconds float64 `json:"seconds"`
	// ProcessorSeconds is nodegate's own time. Seconds also has its waits, and the simulator's time to make each page.
	ProcessorSeconds float64 `json:"processorSeconds"`
	Requests         int64   `json:"requests"`
}

func (c cost) String() string {
	return fmt.Sprintf("%s\t%d\t%.1f\t%.2f\t%d", c.Command, c.Nodes, c.Seconds, c.ProcessorSeconds, c.Requests)
}

// estate is an RKE2 cluster with one server, and workers of which some have died. Each live worker has a local volume.
type estate struct {
	binary  string
	server  *sim.Server
	cluster *sim.Cluster
	live    int
	dead    []string
}

const localVolume = `{"spec": {"claimRef": {"namespace": "bench", "name": %[1]q}, "local": {}, "nodeAffinity": {"required": {"nodeSelectorTerms":
	[{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [%[1]q]}]}]}}}, "status": {"phase": "Bound"}}`

func (b *bench) newEstate(ctx context.Context, live, dead int) (*estate, error) {
	s, err := sim.Start(sim.Options{Dialect: sim.V215, WholePages: true})
	if err != nil {
		return nil, err
	}
	e := &estate{binary: b.binary, server: s, cluster: s.NewDistribution("bench", rke2Version), live: live}
	e.cluster.AddMachine("server", "etcd", "controlplane")
	for i := range live + dead {
		name := fmt.Sprintf("worker-%04d", i)
		if e.cluster.AddMachine(name, "worker"); i < live {
			e.cluster.Put("/api/v1/persistentvolumes/"+name, fmt.Sprintf(localVolume, name))
		} else {
			e.dead = append(e.dead, name)
		}
	}
	for len(e.cluster.KubeNodes()) <= live+dead {
		if err := retry.Sleep(ctx, 100*time.Millisecond); err != nil {
			s.Close()
			return nil, err
		}
	}
	for _, name := range e.dead {
		e.cluster.SetState(name, "unavailable")
	}
	return e, nil
}

// run runs a command against the cluster with default settings, and fails unless it exits with the code.
func (e *estate) run(ctx context.Context, code int, args ...string) (cost, error) {
	cmd := exec.CommandContext(ctx, e.binary, append(args, "--cluster", "bench")...)
	cmd.Env = append(fleet.BaseEnv(), "NODEGATE_SERVER="+e.server.URL, "NODEGATE_CA_CHECKSUM="+e.server.Checksum(), "NODEGATE_API_TOKEN="+sim.APIToken)
	requests, started := countRequests(e.server, ""), time.Now()
	result := fleet.Launch(cmd).Wait()
	if result.Code != code {
		return cost{}, fmt.Errorf("%s: %s", args[0], result)
	}
	return cost{args[0], 1 + e.live + len(e.dead), seconds(time.Since(started)), seconds(result.CPU), requests.Load()}, nil
}

// remove removes the dead workers by name, and checks that they and no others are gone.
func (e *estate) remove(ctx context.Context) (cost, error) {
	took, err := e.run(ctx, 0, slices.Concat([]string{"remove", "--yes"}, e.dead)...)
	if left := len(e.cluster.Machines()); err == nil && left != 1+e.live {
		return took, fmt.Errorf("%d Machines are left, and not %d", left, 1+e.live)
	}
	return took, err
}

func (b *bench) removeDead(ctx context.Context, r *report) error {
	var took []float64
	for _, dead := range []int{1, b.hosts} {
		e, err := b.newEstate(ctx, 2, dead)
		if err != nil {
			return err
		}
		c, err := e.remove(ctx)
		if e.server.Close(); err != nil {
			return err
		}
		took = append(took, c.Seconds)
	}
	r.Remove = &removal{OneSeconds: took[0], AllSeconds: took[1]}
	return nil
}

// atScale runs doctor, fleet and remove on two clusters, in each of which a quarter of the nodes are dead.
func (b *bench) atScale(ctx context.Context, r *report) error {
	for _, nodes := range []int{200, 2000} {
		e, err := b.newEstate(ctx, nodes*3/4-1, nodes/4)
		if err != nil {
			return err
		}
		// Both doctor and fleet exit 3, since they find the dead.
		doctor, doctorErr := e.run(ctx, 3, "doctor")
		overview, fleetErr := e.run(ctx, 3, "fleet")
		remove, removeErr := e.remove(ctx)
		e.server.Close()
		if err := errors.Join(doctorErr, fleetErr, removeErr); err != nil {
			return err
		}
		r.Scale = append(r.Scale, doctor, overview, remove)
	}
	return nil
}
