// Command standin is the entry point of the stand-in images. Its first argument is the image's name.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/docker/docker/client"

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
