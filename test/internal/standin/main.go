// Command standin is the entry point of the stand-in images, and its first argument is then the image's name.
// On a real node it is also installed as rancher-system-agent and as rke2, and acts as the program whose name it has.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/docker/docker/client"

	"github.com/nodegate/nodegate/test/internal/rke2"
	"github.com/nodegate/nodegate/test/internal/stock"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	switch filepath.Base(os.Args[0]) {
	case "rke2":
		return rke2.Agent(ctx)
	case "rancher-system-agent":
		stock.Agent{Root: "/", Log: os.Stdout, Install: rke2.Install}.Run(ctx)
		return nil
	}
	docker, err := client.NewClientWithOpts(client.WithAPIVersionNegotiation())
	if err != nil {
		return err
	}
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	return stock.Process{
		Args: os.Args[2:], Env: os.Environ(), Hostname: hostname, Log: os.Stdout, Docker: docker, Root: "/", HealthAddress: "127.0.0.1:10248",
	}.Run(ctx, os.Args[1])
}
