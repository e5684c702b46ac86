package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"golang.org/x/time/rate"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit/imagefile"
)

// planTimes compares the two ways of joining an RKE2 worker. Each time runs from the moment that the cluster can give
// the worker a plan until Rancher has the worker as healthy.
type planTimes struct {
	PlanDelaySeconds float64 `json:"planDelaySeconds"`
	StockSeconds     float64 `json:"stockSeconds"`
	NodegateSeconds  float64 `json:"nodegateSeconds"`
}

const (
	rke2Version    = "v1.30.4+rke2r1"
	imageBytes     = 40e6
	bytesPerSecond = 10e6
	latePlan       = 20 * time.Second
)

// stagedIn has the images that a node needs before Kubernetes can start, each with the folder where it is looked for first.
var stagedIn = map[string]string{
	"rancher/system-agent-installer-rke2:v1.30.4-rke2r1": "var/lib/rancher/agent/images",
	"rancher/rke2-runtime:v1.30.4-rke2r1":                "var/lib/rancher/rke2/agent/images",
}

// throttled sends no faster than its limiter allows. All downloads share the limiter, as they share a host's link.
type throttled struct {
	http.ResponseWriter
	ctx     context.Context
	limiter *rate.Limiter
}

func (t throttled) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		n := min(len(data)-written, t.limiter.Burst())
		if err = t.limiter.WaitN(t.ctx, n); err == nil {
			n, err = t.ResponseWriter.Write(data[written : written+n])
			written += n
		}
	}
	return written, err
}

// slowRegistry serves the images of stagedIn on loopback.
func slowRegistry() (*httptest.Server, error) {
	inner, limiter := registry.New(registry.Logger(log.New(io.Discard, "", 0))), rate.NewLimiter(bytesPerSecond, 256<<10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		inner.ServeHTTP(throttled{w, r.Context(), limiter}, r)
	}))
	for image := range stagedIn {
		if err := push(server.Listener.Addr().String() + "/" + image); err != nil {
			server.Close()
			return nil, err
		}
	}
	return server, nil
}

func push(image string) error {
	tag, err := name.NewTag(image)
	if err != nil {
		return err
	}
	content, err := imagefile.Random(runtime.GOARCH, imageBytes)
	if err != nil {
		return err
	}
	return remote.Write(tag, content)
}

// unpack reads an image as the system agent and RKE2 do: from an archive in the folder if one has it, or else from the registry.
func unpack(ctx context.Context, image, folder string) error {
	tag, err := name.NewTag(image)
	if err != nil {
		return err
	}
	archives, _ := filepath.Glob(folder + "/*.tar")
	for _, archive := range archives {
		if staged, err := tarball.ImageFromPath(archive, &tag); err == nil {
			return validate.Image(staged)
		}
	}
	pulled, err := remote.Image(tag, remote.WithContext(ctx))
	if err != nil {
		return err
	}
	return tarball.Write(tag, pulled, io.Discard)
}

func (b *bench) afterThePlan(ctx context.Context, r *report) error {
	images, err := slowRegistry()
	if err != nil {
		return err
	}
	defer images.Close()
	host := images.Listener.Addr().String()
	s, err := sim.Start(sim.Options{Dialect: sim.V211, Installer: stock.RegisteringInstaller, DefaultRegistry: host})
	if err != nil {
		return err
	}
	defer s.Close()
	for i, delay := range []time.Duration{0, latePlan} {
		byHand, stockErr := b.timeWorker(ctx, s.NewDistribution(fmt.Sprint("stock-", i), rke2Version), host, delay, pasteCommand)
		ours, err := b.timeWorker(ctx, s.NewDistribution(fmt.Sprint("nodegate-", i), rke2Version), host, delay, func(j *joiner, command string) error {
			j.Env = append(j.Env, "NODEGATE_PREFETCH=true", "NODEGATE_DEFAULT_REGISTRY="+host)
			j.start(command, "join")
			return nil
		})
		if err := errors.Join(stockErr, err); err != nil {
			return err
		}
		r.Plan = append(r.Plan, planTimes{seconds(delay), byHand, ours})
	}
	return nil
}

// pasteCommand runs Rancher's command in a shell, whose sudo only moves the agent's folders under the host's root.
func pasteCommand(j *joiner, command string) error {
	const sudo = `sudo() { env CATTLE_AGENT_CONFIG_DIR="$ROOT/etc/rancher/agent" CATTLE_AGENT_VAR_DIR="$ROOT/var/lib/rancher/agent" "$@"; }; `
	shell := exec.Command("sh", "-c", sudo+strings.Replace(command, "curl -fL", "curl --insecure -fL", 1)+" --worker --node-name "+j.Name)
	shell.Env = append(fleet.BaseEnv(), "ROOT="+j.Root)
	if out, err := shell.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
}

// timeWorker joins one worker to a cluster that gets its server after the delay, and returns the seconds from then on.
func (b *bench) timeWorker(ctx context.Context, c *sim.Cluster, registry string, delay time.Duration, join func(*joiner, string) error) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	j, err := b.newJoiner(b.dir, "node", "worker")
	if err != nil {
		return 0, err
	}
	defer j.close()
	j.StopSystemAgent()
	go stock.Agent{
		Root: j.Root, Hostname: j.Name, Log: io.Discard, Addresses: map[string]string{"127.0.0.1:10248": j.HealthAddress()},
		Install: func(ctx context.Context, _ stock.Instruction, _ io.Writer) (err error) {
			for image, folder := range stagedIn {
				err = errors.Join(err, unpack(ctx, registry+"/"+image, filepath.Join(j.Root, folder)))
			}
			if err != nil {
				fmt.Fprintln(os.Stderr, "bench: the node could not get its images:", err)
			}
			return err
		},
	}.Run(ctx)

	if delay > 0 {
		err = errors.Join(join(j, c.Command("")), retry.Sleep(ctx, delay))
	}
	c.AddMachine("server", "etcd", "controlplane")
	started := time.Now()
	if delay == 0 {
		err = join(j, c.Command(""))
	}
	if err == nil {
		err = j.await(ctx, func() bool { return c.Healthy(j.Name) })
	}
	return seconds(time.Since(started)), err
}
