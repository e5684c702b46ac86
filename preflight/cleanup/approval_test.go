package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/inventory"
	"github.com/nodegate/nodegate/test/kit"
)

const wantsDir = "/etc/systemd/system/multi-user.target.wants/"

func TestWhatAppearsAfterThePlanIsRefusedBeforeAnyChange(t *testing.T) {
	const live = wantsDir + "k3s.service"
	for name, c := range map[string]struct{ planned, appears string }{
		"a datastore":                     {planned: podFile, appears: "/var/lib/rancher/rke2/server/db/etcd/name"},
		"a datastore beside a live K3s":   {planned: live, appears: "/var/lib/rancher/k3s/server/db/state.db"},
		"an identity":                     {planned: live, appears: "/etc/rancher/agent/cattle-id"},
		"a unit":                          {planned: live, appears: wantsDir + "rke2-server.service"},
		"pods, with no kubelet to stop":   {planned: kubeCA, appears: podFile},
		"anything, when the plan is bare": {planned: "/etc/motd", appears: podFile},
		"another Kubernetes":              {planned: podFile, appears: wantsDir + "kubelet.service"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write(c.planned)
			job := s.job()
			s.write(c.appears)
			before := kit.Snapshot(t, s.at("/"))
			if err := job.Run(t.Context()); fault.KindOf(err) != fault.Refused {
				t.Fatalf("want a refusal, got %v", err)
			}
			kit.SameFiles(t, before, kit.Snapshot(t, s.at("/")))
		})
	}
}

func TestPlanThatStopsAKubeletCoversItsNewPods(t *testing.T) {
	s := newSite(t)
	const store = "/var/lib/rancher/k3s/server/db/state.db"
	s.write(wantsDir+"k3s.service", store)
	job := s.job()
	s.write(podFile, "/var/log/pods/new/0.log", store+"-wal")
	s.disk("/var/lib/kubelet/pods/1/volume")
	kit.Must(t, job.Run(t.Context()))
	s.lacks("/var/lib/kubelet/pods", "/var/log/pods")
	s.has(moved, store, store+"-wal")
}

func TestProofIsConfirmedBeforeEachStageThatHasWork(t *testing.T) {
	s := newSite(t)
	s.write(wantsDir+"k3s.service", podFile)
	s.disk("/var/lib/kubelet/pods/1/volume")
	job, withdrawn := s.job(), errors.New("the proof no longer holds")
	var seen []string
	job.Reconfirm = func(_ context.Context, host *inventory.Host) error {
		seen = append(seen, host.Distribution())
		if len(seen) == 3 {
			return withdrawn
		}
		return nil
	}
	// The stages with work are units, mounts and files.
	if err := job.Run(t.Context()); !errors.Is(err, withdrawn) {
		t.Fatalf("want Reconfirm's error, got %v", err)
	}
	if want := []string{"the enabled unit k3s.service", "", ""}; !slices.Equal(seen, want) {
		t.Errorf("Reconfirm saw %q, want %q", seen, want)
	}
	s.has("", podFile)
}

func TestChangeDuringReconfirmationIsRefused(t *testing.T) {
	s := newSite(t)
	s.write(kubeCA)
	job := s.job()
	job.Reconfirm = func(context.Context, *inventory.Host) error {
		s.write(etcdDB)
		return nil
	}
	kit.Contains(t, fmt.Sprint(job.Run(t.Context())), "/var/lib/etcd/member", "is not in the plan")
	s.has("", kubeCA, etcdDB)
}

func TestWhichProcessesAndContainersAPlanCovers(t *testing.T) {
	agent := inventory.Process{PID: 10, Name: "rancher-system-", Role: inventory.AgentRole}
	rke2 := inventory.Process{PID: 20, Name: "rke2", Role: inventory.DistributionRole, Unit: "rke2-server.service"}
	restarted := inventory.Process{PID: 21, Name: "rke2", Role: inventory.DistributionRole, Unit: "rke2-server.service"}
	byHand := inventory.Process{PID: 22, Name: "rke2", Role: inventory.DistributionRole}
	child := inventory.Process{PID: 23, Name: "kubelet", Role: inventory.DistributionRole, Parent: 20}
	pod := inventory.Process{PID: 30, Name: "nginx", Role: inventory.PodRole}
	running := func(processes ...inventory.Process) inventory.Host { return inventory.Host{Processes: processes} }
	enabled := inventory.Host{Units: []inventory.Unit{{Name: "rke2-server.service", Links: []string{"link"}}}}

	kubelet := inventory.Container{ID: "1", Name: "kubelet", Kind: inventory.Kubelet}
	newKubelet := inventory.Container{ID: "2", Name: "kubelet", Kind: inventory.Kubelet}
	oldPod := inventory.Container{ID: "3", Name: "k8s_old", Kind: inventory.Pod}
	newPod := inventory.Container{ID: "4", Name: "k8s_new", Kind: inventory.Pod}
	with := func(containers ...inventory.Container) inventory.Host { return inventory.Host{Containers: containers} }

	changes := func(host inventory.Host) (all work) {
		for _, s := range stages[:3] {
			w, err := s.plan(t.Context(), &host)
			kit.Must(t, err)
			all.changes = append(all.changes, w.changes...)
		}
		return all
	}
	for name, c := range map[string]struct {
		planned, now inventory.Host
		covered      bool
	}{
		"a new pod of a listed RKE2":         {planned: running(rke2), now: running(rke2, pod), covered: true},
		"a new child of a listed RKE2":       {planned: running(rke2), now: running(rke2, child), covered: true},
		"a restart within a listed unit":     {planned: enabled, now: running(restarted), covered: true},
		"an RKE2 started beside the unit":    {planned: enabled, now: running(byHand)},
		"a second RKE2":                      {planned: running(rke2), now: running(rke2, byHand)},
		"a pod, when only the agent is":      {planned: running(agent), now: running(agent, pod)},
		"a new pod of a listed kubelet":      {planned: with(kubelet), now: with(kubelet, newPod), covered: true},
		"a new pod, with no kubelet listed":  {planned: with(oldPod), now: with(oldPod, newPod)},
		"another container of the same name": {planned: with(kubelet), now: with(newKubelet)},
	} {
		planned := changes(c.planned)
		if err := newApproval(planned.steps()).check(changes(c.now).changes); (err == nil) != c.covered {
			t.Errorf("%s: want covered=%t, got %v", name, c.covered, err)
		}
	}
}
