package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
)

// single is one host's times, from the start of the process.
type single struct {
	RegisterSeconds float64 `json:"registerSeconds"`
	MemberSeconds   float64 `json:"memberSeconds"`
}

const rounds = 5

func (b *bench) oneHost(ctx context.Context, r *report) error {
	s, err := sim.Start(sim.Options{Seed: b.seed})
	if err != nil {
		return err
	}
	defer s.Close()
	var register, member []float64
	for range rounds {
		h, err := b.newJoiner(b.dir, "node", allRoles)
		if err != nil {
			return err
		}
		defer h.close()
		// Only the hand-over is hurried, which is not what is timed.
		command := s.NewCluster().Command("-e " + stock.RetryVariable + "=200ms")
		started := time.Now()
		h.start(command, "join", "--jitter", "0", "--timeout", "1m")
		if err := h.await(ctx, h.logged("registered as")); err != nil {
			return err
		}
		register = append(register, seconds(time.Since(started)))
		joined := h.process.Wait()

		started = time.Now()
		if again := h.Start("join").Wait(); joined.Code != 0 || again.Code != 0 {
			return fmt.Errorf("%s\n%s", joined, again)
		}
		member = append(member, seconds(time.Since(started)))
	}
	r.Host = &single{median(register), median(member)}
	return nil
}

// size measures the binary as "make build" links it, without symbols.
func (b *bench) size(ctx context.Context, r *report) error {
	path := filepath.Join(b.dir, "stripped")
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", path, "github.com/nodegate/nodegate/cmd/nodegate")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	info, err := os.Stat(path)
	if err == nil {
		r.BinaryMB = float64(info.Size()) / 1e6
	}
	return err
}
