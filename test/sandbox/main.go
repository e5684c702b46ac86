// Command sandbox lets a person try nodegate without a Rancher server. It starts the simulator, prints join commands and an
// API token, and shows nodes as they arrive. All that it makes is removed when it ends.
//
// By default it needs no root: the simulator listens on loopback, and each host is a folder. With -guest, which needs root,
// it opens a shell in a throw-away Debian system that becomes a real Kubernetes node.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// The simulator answers as Rancher 2.11 does, fifty times as fast, so that its waits can be seen and are soon over.
var options = sim.Options{Dialect: sim.V211, Pace: 0.02, Installer: stock.InstallerWithUnit}

func main() {
	withGuest := flag.Bool("guest", false, "open a shell in a throw-away real node; needs root")
	hosts := flag.Int("hosts", 3, "how many simulated hosts to make, without -guest")
	flag.Parse()
	// The tunnel library logs every connection.
	logrus.SetOutput(io.Discard)
	if err := run(*withGuest, *hosts); err != nil {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func run(withGuest bool, hosts int) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if dir := os.Getenv(insideVariable); dir != "" {
		return unlessStopped(ctx, runGuest(ctx, dir))
	}
	if withGuest {
		if err := canRunGuest(); err != nil {
			return err
		}
	} else if hosts < 1 || hosts > maxHosts {
		return fmt.Errorf("-hosts must be from 1 to %d", maxHosts)
	}
	dir, err := os.MkdirTemp("", "sandbox")
	if err != nil {
		return err
	}
	defer func() {
		if err := os.RemoveAll(dir); err != nil {
			fmt.Fprintln(os.Stderr, "sandbox:", err)
			return
		}
		fmt.Println("\nThe sandbox is removed.")
	}()
	fmt.Println("Building nodegate...")
	binary, err := fleet.BuildNodegate(dir)
	switch {
	case err != nil:
	case withGuest:
		err = runInNamespaces(ctx, dir)
	default:
		err = runOnLoopback(ctx, dir, binary, hosts)
	}
	return unlessStopped(ctx, err)
}

// unlessStopped drops an error that follows Ctrl-C, which is the usual way to end and also reaches the programs that we run.
func unlessStopped(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil
	}
	return err
}

// hostConfig is nodegate's config on every host. With an API token, nodegate would learn the cluster's version and stage its
// images from a public registry. A version that names no distribution implies no images.
const hostConfig = `roles: [worker]
jitter: 0s
settleTime: 3s
apiTokenFile: api.token
# The sandbox has no registry, so nodegate is not told which images RKE2 or K3s needs.
kubernetesVersion: v1.34.3
`
