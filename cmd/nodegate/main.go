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
	prepareProcess()
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	// Ignore a closed terminal or pipe, so that a dropped ssh session does not end a join halfway.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	ctx, stop := context.WithCancel(context.Background())
	received := make(chan syscall.Signal, 1)
	go func() {
		sig, _ := (<-signals).(syscall.Signal)
		// Restore the default handling, so that a second signal ends the process at once.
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
		// Die by the signal that was received. systemd counts that as a clean stop, and a script does not take it for success.
		sig := <-received
		if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(sig) == nil {
			time.Sleep(time.Second)
		}
		os.Exit(128 + int(sig))
	}
	os.Exit(int(fault.KindOf(err)))
}
