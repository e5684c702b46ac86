package stock

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
)

// agentRun is the agent from one start to the next. It follows rancher/system-agent v0.3.12, pkg/k8splan/watcher.go.
// Like the real agent, it applies the plan again at every start.
type agentRun struct {
	Agent
	secrets *secretClient

	// checksum is that of the last plan that was tried. The other fields are about that plan.
	checksum        string
	failures        int
	tried, probed   time.Time
	statuses        map[string]ProbeStatus
	succeeded, idle bool
}

// step reads the Secret, applies and probes whatever is due, and returns how long to wait before the next step.
func (r *agentRun) step(ctx context.Context) time.Duration {
	secret, err := r.secrets.exchange(ctx, nil)
	var plan NodePlan
	if err == nil && json.Unmarshal(secret.Data["plan"], &plan) == nil {
		r.work(ctx, secret, plan)
	}
	if r.idle {
		return 5 * pollTime
	}
	return pollTime
}

func (r *agentRun) work(ctx context.Context, secret Secret, plan NodePlan) {
	invented, period := secret.Metadata.Annotations[InventedProbes] != "", 5*time.Second
	if given, err := time.ParseDuration(string(secret.Data["probe-period-seconds"]) + "s"); err == nil {
		period = given
	}
	if checksum := Checksum(secret.Data["plan"]); checksum != r.checksum {
		*r = agentRun{Agent: r.Agent, secrets: r.secrets, checksum: checksum, statuses: map[string]ProbeStatus{}}
		_ = json.Unmarshal(secret.Data["probe-statuses"], &r.statuses)
	}
	// A failed plan is tried again after 30 s, which is six periods. From Rancher 2.15 it stays failed.
	due := !r.succeeded && time.Since(r.tried) >= 6*period && string(secret.Data["plan-state"]) != "failed"
	if due {
		r.succeeded, r.tried = r.apply(ctx, plan), time.Now()
		if !r.succeeded {
			r.failures++
		} else if r.Install == nil && r.Kubelet != "" {
			r.setUpKubelet(secret, plan)
		}
	}
	if due || time.Since(r.probed) >= period {
		r.runProbes(ctx, plan, invented, due)
	}
	if r.tried.IsZero() {
		return
	}
	before := maps.Clone(secret.Data)
	r.report(secret.Data, invented)
	if maps.EqualFunc(before, secret.Data, bytes.Equal) {
		r.idle = r.succeeded && invented
		return
	}
	secret.Metadata.Annotations = map[string]string{HostnameNote: r.Hostname}
	// After a conflict, the next step writes the same report to the newer Secret.
	_, _ = r.secrets.exchange(ctx, &secret)
}

// apply writes the plan's files and runs its instructions, and reports whether all of that succeeded.
func (r *agentRun) apply(ctx context.Context, plan NodePlan) bool {
	// The real agent saves the plan first, and names the copy after the time. This name keeps a restart from adding a file.
	saved, _ := json.Marshal(struct {
		Plan     NodePlan
		Checksum string
	}{plan, r.checksum})
	copied := File{Path: "/var/lib/rancher/agent/applied/" + r.checksum[:8] + "-applied.plan", Content: saved}
	for _, file := range append([]File{copied}, plan.Files...) {
		if err := r.write(file.Path, file.Content); err != nil {
			r.logf("error", "error encountered when running apply: %v", err)
			return false
		}
	}
	r.logf("info", "[Applyinator] Applying one-time instructions for plan with checksum %s", r.checksum)
	for i, instruction := range plan.Instructions {
		r.logf("info", "[Applyinator] Running command: %s %v", instruction.Command, instruction.Args)
		var output strings.Builder
		err := r.install(ctx, instruction, &output)
		for line := range strings.Lines(output.String()) {
			r.logf("info", "[%s_%d:stdout]: %s", r.checksum, i, strings.TrimSuffix(line, "\n"))
		}
		if err != nil {
			r.logf("error", "error executing instruction %d: %v", i, err)
			return false
		}
	}
	return true
}

// setUpKubelet gives the stand-in kubelet its credentials, as RKE2 and K3s do when they start.
func (a Agent) setUpKubelet(secret Secret, plan NodePlan) {
	name := cmp.Or(secret.Metadata.Labels["rke.cattle.io/node-name"], a.Hostname)
	for _, instruction := range plan.Instructions {
		file := a.path(instruction.DataDir() + "/agent/kubelet.kubeconfig")
		if err := writeKubeconfig(file, secret.Metadata.Annotations[APIServerNote], "system:node:"+name); err != nil {
			a.logf("error", "setting up the kubelet: %v", err)
		}
		a.kubeconfig.Store(&file)
	}
}

func (a Agent) write(name string, content []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(a.path(name)), 0o755), os.WriteFile(a.path(name), content, 0o600))
}

func (a Agent) install(ctx context.Context, instruction Instruction, output io.Writer) error {
	if failure, err := os.ReadFile(a.path(FailureFile)); err == nil {
		_, _ = output.Write(failure)
		return errors.New("exit status 1")
	}
	switch {
	case a.Install != nil:
		return a.Install(ctx, instruction, output)
	case instruction.DataDir() == "":
		return nil
	}
	return a.write(instruction.DataDir()+"/agent/client-ca.crt", []byte("left by the stand-in installer"))
}

// runProbes runs each probe once. If the simulator invents the results, it sends nothing, and only logs the missing
// certificates that fill the real agent's journal while a plan is failing.
func (r *agentRun) runProbes(ctx context.Context, plan NodePlan, invented, justApplied bool) {
	started := time.Now()
	for name, p := range plan.Probes {
		if invented {
			if !r.succeeded {
				r.probeTLS(name, p.HTTPGet)
			}
			continue
		}
		if justApplied {
			sleep(ctx, time.Duration(p.InitialDelaySeconds)*time.Second-time.Since(started))
		}
		r.statuses[name] = r.statuses[name].After(p, r.probe(ctx, name, p))
	}
	r.probed = time.Now()
}

// noOutput is the saved output of every plan: an empty object, because the install instruction does not set saveOutput.
var noOutput = sync.OnceValue(func() []byte {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(w, "{}")
	_ = w.Close()
	return zipped.Bytes()
})

// report puts the outcome in the Secret's data.
func (r *agentRun) report(data map[string][]byte, invented bool) {
	state := "failed"
	if r.succeeded {
		state = "succeeded"
		data["applied-checksum"], data["applied-output"] = []byte(r.checksum), noOutput()
		data["failed-checksum"], data["failed-output"], data["failure-count"] = []byte{}, []byte{}, []byte("0")
	} else {
		data["failed-checksum"], data["failed-output"] = []byte(r.checksum), noOutput()
		data["failure-count"] = []byte(strconv.Itoa(r.failures))
	}
	data["last-apply-time"] = []byte(r.tried.Format(time.UnixDate))
	if data["plan-state"] != nil {
		data["plan-state"] = []byte(state)
	}
	if !invented {
		data["probe-statuses"], _ = json.Marshal(r.statuses)
	}
}
