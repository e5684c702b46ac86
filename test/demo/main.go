// Command demo shows nodegate's main job on a simulated RKE2 cluster: several hosts join at once, a broken one is told why it
// cannot, and one is removed. With -rke1-race it shows the race in RKE1's registration instead.
// It needs no root, no Rancher and no Docker, and keeps everything in one temporary folder.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/test/internal/fleet"
)

func main() {
	race := flag.Bool("rke1-race", false, "compare the stock agent and nodegate in a burst of RKE1 registrations")
	hosts := flag.Int("hosts", 20, "with -rke1-race, the hosts in each cluster, at least 6")
	seed := flag.Uint64("seed", defaultSeed, "with -rke1-race, the seed of the simulated node controller")
	flag.Parse()
	// The tunnel library logs every connection.
	logrus.SetOutput(io.Discard)
	err := run(func(ctx context.Context, binary, dir string) error {
		if *race {
			return showRace(ctx, binary, dir, max(*hosts, 6), *seed)
		}
		return showMembership(ctx, os.Stdout, binary, dir)
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// run builds nodegate into a temporary folder, calls show, and removes the folder. Ctrl-C ends the context.
func run(show func(ctx context.Context, binary, dir string) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "nodegate")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Println("Building nodegate...")
	binary, err := fleet.BuildNodegate(dir)
	if err != nil {
		return err
	}
	return show(ctx, binary, dir)
}
