// Command nodegate joins this host to a Rancher custom cluster, or says exactly why not.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
)

func main() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	// A dropped ssh session must not end a join halfway.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	ctx, stop := context.WithCancel(context.Background())
	received := make(chan syscall.Signal, 1)
	go func() {
		sig, _ := (<-signals).(syscall.Signal)
		// A second signal ends the process at once.
		signal.Stop(signals)
		received <- sig
		stop()
	}()

	a := newApp()
	err := a.execute(ctx)
	if err == nil {
		return
	}
	a.report(err)
	if ctx.Err() != nil {
		// Dying by the signal is a clean stop to systemd, and no success to a script.
		sig := <-received
		_ = syscall.Kill(os.Getpid(), sig)
		time.Sleep(time.Second)
		os.Exit(128 + int(sig))
	}
	os.Exit(int(fault.KindOf(err)))
}
