package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/agent"
	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/fleet"
)

// joiner is a host, and whatever joins it.
type joiner struct {
	*fleet.Host
	roles string
	// process is set for the real binary. log and stop are set for nodegate in either form.
	process *fleet.Process
	log     func() string
	stop    func()
}

func (b *bench) newJoiner(dir, name, roles string) (*joiner, error) {
	h, err := fleet.NewHost(b.binary, dir, name)
	return &joiner{Host: h, roles: roles}, err
}

func (j *joiner) configure(command string) {
	j.Env = slices.Concat(j.Env, []string{"NODEGATE_JOIN_COMMAND=" + command, "NODEGATE_ROLES=" + j.roles})
}

func (j *joiner) start(command string, args ...string) {
	j.configure(command)
	j.process = j.Start(args...)
	j.log, j.stop = j.process.Log, func() { j.process.Stop(syscall.SIGKILL) }
}

// startHere runs the same join as the binary does, in this process, where the stock agents also run.
func (j *joiner) startHere(ctx context.Context, command string) error {
	j.configure(command)
	root, err := hostfs.At(j.Root)
	if err != nil {
		return err
	}
	settings, err := config.Load(config.Sources{Root: root, Environ: j.Environ()})
	if err != nil {
		return err
	}
	settings.DockerHost = j.Docker.Host
	output, log, done := new(fleet.Output), logrus.New(), make(chan struct{})
	log.Out, log.Level = output, logrus.DebugLevel
	ctx, cancel := context.WithCancel(ctx)
	j.log, j.stop = output.String, func() { cancel(); <-done }
	go func() {
		defer close(done)
		if _, err := agent.Join(ctx, agent.Options{Settings: settings, Log: log}); err != nil {
			fmt.Fprintln(output, " error ", err)
		}
	}()
	return nil
}

func (j *joiner) close() {
	if j.stop != nil {
		j.stop()
	}
	j.Close()
}

// await polls until done, and ends early if the host's nodegate fails.
func (j *joiner) await(ctx context.Context, done func() bool) error {
	for !done() {
		if j.log != nil && j.logged(" error  ")() {
			return fmt.Errorf("%s:\n%s", j.Name, j.log())
		}
		if err := retry.Sleep(ctx, 5*time.Millisecond); err != nil {
			return fmt.Errorf("waiting for %s: %w", j.Name, err)
		}
	}
	return nil
}

func (j *joiner) logged(text string) func() bool {
	return func() bool { return strings.Contains(j.log(), text) }
}
