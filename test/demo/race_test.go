package main

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func TestStockRowShowsTheSameFailureOnEveryRun(t *testing.T) {
	// The path must be short, because it holds sockets.
	dir, err := os.MkdirTemp("", "ng")
	kit.Must(t, err)
	defer os.RemoveAll(dir)
	var dropped [2][]string
	for i := range dropped {
		w := stockWay(stock.RetryVariable + "=3s")
		kit.Must(t, w.measure(t.Context(), "", dir, 6, sim.Options{Seed: defaultSeed, Backoff: time.Second}))
		dropped[i] = slices.Sorted(slices.Values(w.stats.Dropped))
	}
	if len(dropped[0]) == 0 || !slices.Equal(dropped[0], dropped[1]) {
		t.Errorf("two runs dropped %v", dropped)
	}
}
