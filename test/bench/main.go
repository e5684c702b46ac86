// Command bench measures nodegate against the stock agent, and on its own.
// It needs no Docker, and root only for the mounts. It keeps everything in one temporary folder.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/test/internal/fleet"
)

type bench struct {
	hosts, slots    int
	seed            uint64
	hold, wait      time.Duration
	real, processes bool
	measures        []string

	profile string

	dir, binary string
}

type report struct {
	Hosts  int    `json:"hosts"`
	Server string `json:"server,omitempty"`
	// Nodegate has jitter off, and Defaults has it on.
	Stock    *burst       `json:"stock,omitempty"`
	Nodegate *burst       `json:"nodegate,omitempty"`
	Defaults *burst       `json:"defaults,omitempty"`
	Host     *single      `json:"host,omitempty"`
	Slots    *queue       `json:"slots,omitempty"`
	Plan     []planTimes  `json:"plan,omitempty"`
	Fleet    *overview    `json:"fleet,omitempty"`
	Remove   *removal     `json:"remove,omitempty"`
	Scale    []cost       `json:"scale,omitempty"`
	Mounts   []unmounting `json:"mounts,omitempty"`
	Memory   []usage      `json:"memory,omitempty"`
	Outage   []usage      `json:"outage,omitempty"`
	BinaryMB float64      `json:"binaryMB,omitempty"`
}

var allMeasures = []string{"burst", "host", "plan", "slots", "fleet", "remove", "scale", "mounts", "memory", "outage", "size"}

func main() {
	if inNamespaces() {
		os.Exit(timeMounts())
	}
	var b bench
	flag.IntVar(&b.hosts, "hosts", 100, "hosts that join at once, or for remove that are dead")
	flag.Uint64Var(&b.seed, "seed", 1, "seed of the simulated node controller")
	flag.BoolVar(&b.real, "real", false, "aim the burst at RANCHER_URL, where it makes three clusters and deletes them")
	flag.BoolVar(&b.processes, "processes", false, "in the burst, run the binary for each host; this mostly measures this machine's cores")
	flag.IntVar(&b.slots, "slots", 10, "registration slots, for slots")
	flag.DurationVar(&b.hold, "hold", 220*time.Millisecond, "how long a host keeps its slot, for slots")
	flag.DurationVar(&b.wait, "wait", 10*time.Second, "how long hosts are kept waiting, for memory")
	measures := flag.String("measure", "burst,host,memory,size", "any of "+strings.Join(allMeasures, ",")+"; slots and fleet need kube-apiserver and etcd on the PATH")
	flag.StringVar(&b.profile, "cpuprofile", "", "write a processor profile of the measurements to this file")
	format := flag.String("o", "text", "text or json")
	flag.Parse()
	b.measures = strings.Split(*measures, ",")
	if b.hosts < 1 || b.slots < 1 || flag.NArg() > 0 || *format != "text" && *format != "json" ||
		slices.ContainsFunc(b.measures, func(m string) bool { return !slices.Contains(allMeasures, m) }) {
		flag.Usage()
		os.Exit(2)
	}
	// The tunnel library logs every connection.
	logrus.SetOutput(io.Discard)

	r, err := b.run()
	if err == nil && *format == "json" {
		err = json.NewEncoder(os.Stdout).Encode(r)
	} else if err == nil {
		err = r.print()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run() (r report, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	if b.dir, err = os.MkdirTemp("", "ng"); err != nil {
		return r, err
	}
	defer os.RemoveAll(b.dir)
	if b.binary, err = fleet.BuildNodegate(b.dir); err != nil {
		return r, err
	}
	if b.profile != "" {
		file, err := os.Create(b.profile)
		if err != nil {
			return r, err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return r, err
		}
		defer pprof.StopCPUProfile()
	}
	r.Hosts = b.hosts
	steps := map[string]func(context.Context, *report) error{
		"burst": b.bursts, "host": b.oneHost, "plan": b.afterThePlan, "slots": b.throughSlots, "fleet": b.readFleet,
		"remove": b.removeDead, "scale": b.atScale, "mounts": cleanMounts, "memory": b.whileWaiting, "outage": b.duringOutage, "size": b.size,
	}
	for _, name := range b.measures {
		fmt.Fprintf(os.Stderr, "Measuring %s...\n", name)
		if err := steps[name](ctx, &r); err != nil {
			return r, fmt.Errorf("%s: %w", name, err)
		}
	}
	return r, nil
}

func (r report) print() error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	if r.Stock != nil {
		r.printBursts(w)
	}
	if h := r.Host; h != nil {
		fmt.Fprintf(w, "\nOne host, median of %d\nstart to registered\t%.3f s\na member's run\t%.3f s\n", rounds, h.RegisterSeconds, h.MemberSeconds)
	}
	if q := r.Slots; q != nil {
		fmt.Fprintf(w, "\n%d hosts through slots\ntime\t%.1f s\nideal\t%.1f s\nrequests a host\t%.1f\nlongest wait\t%.1f s\nmost held at once\t%d\n",
			r.Hosts, q.Seconds, q.IdealSeconds, q.RequestsPerHost, q.LongestWaitSeconds, q.MostHeld)
	}
	for _, p := range r.Plan {
		fmt.Fprintf(w, "\nAn RKE2 worker whose plan can be given after %.0f s, from then to healthy\nstock\t%.2f s\nnodegate\t%.2f s\n", p.PlanDelaySeconds, p.StockSeconds, p.NodegateSeconds)
	}
	if f := r.Fleet; f != nil {
		fmt.Fprintf(w, "\nThe reports of %d hosts\nrequests to the store for one join\t%d\nfleet's time\t%.2f s\nfleet's peak memory\t%.0f MB\n", r.Hosts, f.RequestsPerJoin, f.Seconds, f.PeakMB)
	}
	if m := r.Remove; m != nil {
		fmt.Fprintf(w, "\nRemoving dead workers\none\t%.1f s\n%d\t%.1f s\n", m.OneSeconds, r.Hosts, m.AllSeconds)
	}
	printTable(w, "Command\tnodes\tseconds\tprocessor seconds\trequests", r.Scale)
	printTable(w, "Mounts\tbare loop\tunmounting\twhole cleanup", r.Mounts)
	printTable(w, "Waiting for\tpeak MB\tMB at each quarter\trequests in the last three quarters", slices.Concat(r.Memory, r.Outage))
	if r.BinaryMB > 0 {
		fmt.Fprintf(w, "\nThe binary\t%.1f MB\n", r.BinaryMB)
	}
	return w.Flush()
}

// printTable prints rows under a heading, and nothing if there are none.
func printTable[Row fmt.Stringer](w io.Writer, heading string, rows []Row) {
	if len(rows) > 0 {
		fmt.Fprintln(w, "\n"+heading)
	}
	for _, row := range rows {
		fmt.Fprintln(w, row)
	}
}

func seconds(d time.Duration) float64 { return math.Round(d.Seconds()*1000) / 1000 }
