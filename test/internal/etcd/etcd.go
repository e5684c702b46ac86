// Package etcd runs a cluster of real etcd processes on loopback, one for each host name.
package etcd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nodegate/nodegate/internal/retry"
)

// Cluster is empty until Found.
type Cluster struct {
	dir string

	mu        sync.Mutex
	addresses map[string]string
	running   map[string]*exec.Cmd
	// voters holds the voting members, as far as this Cluster has added and removed them.
	voters map[string]bool
	closed bool
}

// New keeps the members' data in dir.
func New(dir string) *Cluster {
	return &Cluster{dir: dir, addresses: map[string]string{}, running: map[string]*exec.Cmd{}, voters: map[string]bool{}}
}

var addressCount atomic.Uint32

func (c *Cluster) url(name, port string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.addresses[name] == "" {
		n := addressCount.Add(1)
		c.addresses[name] = fmt.Sprintf("127.%d.%d.%d", os.Getpid()%250+1, 200+n/250, n%250+1)
	}
	return "http://" + c.addresses[name] + ":" + port
}

const clientPort, peerPort = "22379", "22380"

func (c *Cluster) start(name, state string, peers []string) error {
	var initial []string
	for _, peer := range peers {
		initial = append(initial, peer+"="+c.url(peer, peerPort))
	}
	client, peer := c.url(name, clientPort), c.url(name, peerPort)
	// The long election timeout keeps a leader in place on a loaded machine.
	cmd := exec.Command("etcd", "--name", name, "--data-dir", filepath.Join(c.dir, name), "--election-timeout", "3000",
		"--listen-client-urls", client, "--advertise-client-urls", client, "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
		"--initial-cluster", strings.Join(initial, ","), "--initial-cluster-state", state)
	cmd.Env, cmd.SysProcAttr = []string{}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errors.New("the cluster is closed")
	}
	// A new member may have the name of an earlier one, and must not find its data.
	if len(peers) > 0 {
		if err := os.RemoveAll(filepath.Join(c.dir, name)); err != nil {
			return err
		}
	}
	err := cmd.Start()
	if err == nil {
		c.running[name] = cmd
	}
	return err
}

// Restart starts a member that was killed. It finds its peers in its data.
func (c *Cluster) Restart(name string) error { return c.start(name, "existing", nil) }

// Running lists the members that have been started and not killed.
func (c *Cluster) Running() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.running))
}

func (c *Cluster) setVoter(name string, votes bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if votes {
		c.voters[name] = true
	} else {
		delete(c.voters, name)
	}
}

// liveVoters lists the voting members that run, and counts all voting members.
func (c *Cluster) liveVoters() (live []string, all int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.voters)), func(name string) bool { return c.running[name] == nil }), len(c.voters)
}

// HasQuorum reports whether most voting members run. It sends no request.
func (c *Cluster) HasQuorum() bool {
	live, all := c.liveVoters()
	return 2*len(live) > all
}

// LiveVoter names a voting member that runs and is not one of those given, or nothing.
func (c *Cluster) LiveVoter(except ...string) string {
	live, _ := c.liveVoters()
	return cmp.Or(slices.DeleteFunc(live, func(name string) bool { return slices.Contains(except, name) })...)
}

// Kill ends a member's process, and tells the others nothing.
func (c *Cluster) Kill(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cmd := c.running[name]; cmd != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		delete(c.running, name)
	}
}

// Close kills every member.
func (c *Cluster) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	for _, name := range c.Running() {
		c.Kill(name)
	}
}

type member struct {
	ID, Name  string
	IsLearner bool
}

// answer holds the fields that are read, of any answer of etcd's JSON gateway.
type answer struct {
	Members []member
	Member  member
	Leader  string
}

func (c *Cluster) call(ctx context.Context, via, path, body string) (a answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url(via, clientPort)+"/v3/"+path, strings.NewReader(body))
	if err != nil {
		return a, err
	}
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return a, err
	}
	defer resp.Body.Close()
	raw, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return a, fmt.Errorf("etcd on %s: %s", via, raw)
	}
	return a, json.Unmarshal(raw, &a)
}

var pace = retry.Policy{First: 50 * time.Millisecond, Max: 250 * time.Millisecond, Within: 2 * time.Minute}

// Write returns once a write through that member has reached a quorum.
func (c *Cluster) Write(ctx context.Context, via string) error {
	return pace.Do(ctx, func() error {
		_, err := c.call(ctx, via, "kv/put", `{"key": "aw==", "value": "dg=="}`)
		return err
	})
}

// Found starts the first members together.
func (c *Cluster) Found(ctx context.Context, names ...string) error {
	for _, name := range names {
		if err := c.start(name, "new", names); err != nil {
			return err
		}
		c.setVoter(name, true)
	}
	return c.Write(ctx, names[0])
}

// Voters asks one host for the voting members, alive or not, and keeps asking while it does not answer.
func (c *Cluster) Voters(ctx context.Context, via string) (names []string, err error) {
	members, err := c.members(ctx, via)
	for _, m := range members {
		if !m.IsLearner {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	return names, err
}

func (c *Cluster) members(ctx context.Context, via string) (members []member, err error) {
	err = pace.Do(ctx, func() error {
		a, err := c.call(ctx, via, "cluster/member/list", "{}")
		members = a.Members
		return err
	})
	return members, err
}

// Leader names the leader as one member sees it, or nothing.
func (c *Cluster) Leader(ctx context.Context, via string) string {
	status, _ := c.call(ctx, via, "maintenance/status", "{}")
	members, _ := c.members(ctx, via)
	if i := slices.IndexFunc(members, func(m member) bool { return m.ID == status.Leader }); i >= 0 {
		return members[i].Name
	}
	return ""
}

// Add returns once the new member votes. It tries again when etcd refuses, and tells refused why.
func (c *Cluster) Add(ctx context.Context, via, name string, asLearner bool, refused func(error)) error {
	var added answer
	err := pace.Do(ctx, func() (err error) {
		added, err = c.call(ctx, via, "cluster/member/add", fmt.Sprintf(`{"peerURLs": [%q], "isLearner": %t}`, c.url(name, peerPort), asLearner))
		if err != nil {
			refused(err)
		}
		return err
	})
	if err != nil {
		return err
	}
	peers := []string{name}
	for _, m := range added.Members {
		if m.Name != "" {
			peers = append(peers, m.Name)
		}
	}
	if err = c.start(name, "existing", peers); err == nil && asLearner {
		err = pace.Do(ctx, func() error {
			_, err := c.call(ctx, via, "cluster/member/promote", fmt.Sprintf(`{"ID": %q}`, added.Member.ID))
			return err
		})
	}
	if err != nil {
		return err
	}
	c.setVoter(name, true)
	return c.Write(ctx, name)
}

// Remove asks until etcd takes the request up, and returns how that ended.
func (c *Cluster) Remove(ctx context.Context, via, name string) (result error) {
	members, err := c.members(ctx, via)
	i := slices.IndexFunc(members, func(m member) bool { return m.Name == name })
	if i < 0 {
		return err
	}
	_ = pace.Do(ctx, func() error {
		// etcd refuses any change for 5 s after its members have connected.
		if _, result = c.call(ctx, via, "cluster/member/remove", fmt.Sprintf(`{"ID": %q}`, members[i].ID)); strings.Contains(fmt.Sprint(result), "unhealthy cluster") {
			return result
		}
		return nil
	})
	if result == nil {
		c.setVoter(name, false)
	}
	return result
}
