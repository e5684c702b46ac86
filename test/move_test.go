package test

import (
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestMoveFromRKE1(t *testing.T) {
	t.Parallel()
	for name, byHand := range map[string]bool{"joined by nodegate, on one server": false, "joined by hand, to another server": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, oldServer, old := joinedCluster(t, "", allRoles)
			h, server := newHost(t, "mover"), oldServer
			if byHand {
				server = newServer(t, sim.Options{Dialect: sim.V211})
				kit.Must(t, h.JoinByHand(t.Context(), old.Command(""), "worker", fastAgent, "CATTLE_NODE_NAME=mover"))
			} else {
				h.join(0, old, "--roles", "worker")
			}
			h.settle(old)
			next := server.NewDistribution("next", rke2Version)
			next.AddMachine("server", "etcd", "controlplane")
			kit.Write(t, h.path("old.token"), sim.APIToken+"\n")
			kit.Write(t, h.path("etc/nodegate/config.yaml"), "roles: worker\njoinCommandFile: join.txt")
			kit.Write(t, h.path("etc/nodegate/join.txt"), commandOf(next))
			command := []string{"move", "--from-api-token-file", h.path("old.token")}
			move := func(code int, args ...string) string {
				t.Helper()
				return h.expect(code, h.Start(slices.Concat(command, args)...).Wait(), old, next).String()
			}

			kit.Write(t, h.path("proc/sys/kernel/osrelease"), "2.6.32")
			h.unchanged(func() {
				kit.Contains(t, h.fails(4, "host-is-foreign", "join").Stderr, "nodegate move")
				kit.Contains(t, move(3, "--yes"), "the host stays in its cluster", "kernel")
			}, stateDir)
			kit.Must(t, os.RemoveAll(h.path("proc")))
			h.unchanged(func() {
				kit.Contains(t, h.fails(2, "api-token-needed", "move", "--yes").Stderr, "--from-api-token-file")
				if byHand {
					// The old token must not go to another server, and a join token cannot show the state of the new cluster.
					kit.Contains(t, move(2, "--yes"), "api-token-needed", "--api-token-file")
					h.withAPI(next)
				}
				kit.Contains(t, move(0, "--dry-run"), "can spare mover", "Nothing uses Docker")
				kit.Contains(t, move(2), "add --yes")
			}, stateDir)
			if len(old.NodeStates()) != 2 {
				t.Fatalf("the old cluster has %v", old.NodeStates())
			}

			// The first run gets as far as the new cluster, which does not answer.
			var reached atomic.Bool
			server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
				if r.URL.Path != agentPath {
					return false
				}
				reached.Store(true)
				return answer(w, http.StatusBadGateway, "")
			})
			first := h.Start(append(command, "--yes")...)
			kit.Eventually(t, "the host to register with the new cluster", reached.Load)
			first.Stop(syscall.SIGKILL)
			server.Intercept(nil)
			move(0, "--yes")
			if _, stays := old.NodeStates()["mover"]; stays || len(h.containers()) > 0 || !next.Healthy("mover") {
				t.Fatalf("the old cluster has %v, the new one %v, and Docker %v", old.NodeStates(), next.NodeStates(), h.containers())
			}
			kit.Contains(t, move(0, "--yes"), "Nothing to do")
		})
	}
}
