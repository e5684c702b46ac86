package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	hostreport "github.com/nodegate/nodegate/agent/fleet"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
)

// overview is what reports cost the lease store, and what "nodegate fleet" takes to read them.
type overview struct {
	// RequestsPerJoin counts all that one join asks of the store, for its slots and for its reports.
	RequestsPerJoin int     `json:"requestsPerJoin"`
	Seconds         float64 `json:"seconds"`
	PeakMB          float64 `json:"peakMB"`
}

// readFleet lets one host join and report, copies its report for each of the hosts, and runs "nodegate fleet".
func (b *bench) readFleet(ctx context.Context, r *report) error {
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return err
	}
	api, err := kube.Launch(ctx, dir)
	if err != nil {
		return err
	}
	defer api.Close()
	admin, err := lease.FromKubeconfig(api.Kubeconfig, "bench")
	if err != nil {
		return err
	}
	if _, err := admin.Init(ctx, b.slots); err != nil {
		return err
	}
	env := []string{"NODEGATE_LEASE_KUBECONFIG=" + api.Kubeconfig, "NODEGATE_LEASE_NAMESPACE=bench"}
	before := api.LeaseRequests(ctx)
	if err := b.joinOne(env); err != nil {
		return err
	}
	r.Fleet = &overview{RequestsPerJoin: api.LeaseRequests(ctx) - before}
	if err := b.copyReport(ctx, api); err != nil {
		return err
	}

	// The peak is sampled, because the kernel's own figure for a child includes the memory of the parent that forked it.
	output := filepath.Join(dir, "fleet.json")
	cmd := exec.Command("sh", "-c", `exec "$0" fleet -o json >"$1"`, b.binary, output)
	cmd.Env = append(fleet.BaseEnv(), env...)
	started, process := time.Now(), fleet.Launch(cmd)
	for peak := process.Memory("VmHWM"); peak > 0; peak = process.Memory("VmHWM") {
		r.Fleet.PeakMB = peak
		time.Sleep(2 * time.Millisecond)
	}
	result := process.Wait()
	r.Fleet.Seconds = seconds(time.Since(started))
	var view struct{ Hosts []struct{} }
	if text, _ := os.ReadFile(output); json.Unmarshal(text, &view) != nil || len(view.Hosts) != b.hosts {
		return fmt.Errorf("fleet showed %d hosts: %s", len(view.Hosts), result)
	}
	return nil
}

func (b *bench) joinOne(env []string) error {
	s, err := sim.Start(sim.Options{})
	if err != nil {
		return err
	}
	defer s.Close()
	j, err := b.newJoiner(b.dir, "node", allRoles)
	if err != nil {
		return err
	}
	defer j.close()
	j.Env = env
	j.start(s.NewDistribution("bench", rke2Version).Command(""), "join", "--timeout", "1m")
	if result := j.process.Wait(); result.Code != 0 {
		return fmt.Errorf("join: %s", result)
	}
	return nil
}

func (b *bench) copyReport(ctx context.Context, api *kube.Cluster) error {
	client, err := lease.FromKubeconfig(api.Kubeconfig, "bench")
	if err != nil {
		return err
	}
	store := hostreport.Store{Client: client}
	stored, err := store.List(ctx)
	if err != nil {
		return err
	}
	if len(stored) != 1 {
		return fmt.Errorf("one join left %d reports", len(stored))
	}
	var group errgroup.Group
	group.SetLimit(16)
	for i := 1; i < b.hosts; i++ {
		copied := stored[0].Report
		copied.Host = fmt.Sprintf("%0*x", len(copied.Host), i)
		copied.NodeName, copied.Machine = fmt.Sprint("node-", i), "custom-"+strings.TrimLeft(copied.Host, "0")
		group.Go(func() error { return store.Write(ctx, copied) })
	}
	return group.Wait()
}
