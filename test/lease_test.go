package test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/registration/lease"
	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// slots is a namespace that "lease init" set up. Everything but that runs with the account that it made.
type slots struct {
	t                     *testing.T
	api                   *kube.Cluster
	admin                 host
	namespace, kubeconfig string
	store                 *lease.Store
}

var namespaces atomic.Int32

func initSlots(t *testing.T, api *kube.Cluster, count int) slots {
	t.Helper()
	s := slots{t: t, api: api, admin: newHost(t, "admin"), namespace: fmt.Sprint("slots-", namespaces.Add(1))}
	s.kubeconfig = filepath.Join(t.TempDir(), "lease.kubeconfig")
	kit.Contains(t, s.init(count), "kubeconfig: /etc/nodegate/lease.kubeconfig", "namespace: "+s.namespace)
	var err error
	s.store, err = lease.FromKubeconfig(s.kubeconfig, s.namespace)
	kit.Must(t, err)
	return s
}

func (s slots) init(count int) string {
	return s.admin.run(0, "lease", "init", "--kubeconfig", s.api.Kubeconfig, "--namespace", s.namespace,
		"--slots", fmt.Sprint(count), "--credentials", s.kubeconfig).Stdout
}

func (s slots) env() []string {
	return []string{"NODEGATE_LEASE_KUBECONFIG=" + s.kubeconfig, "NODEGATE_LEASE_NAMESPACE=" + s.namespace, "NODEGATE_LEASE_DURATION=3s"}
}

func (s slots) token() string {
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	kit.Must(s.t, err)
	return config.BearerToken
}

func (s slots) holders() (names []string) {
	infos, err := s.store.Status(s.t.Context())
	kit.Must(s.t, err)
	for _, info := range infos {
		if info.Holder != "" {
			names = append(names, info.Holder)
		}
	}
	return names
}

// pin leaves a cluster's etcd slot as a run that was cut off would.
func (s slots) pin(cluster, holder string) {
	s.t.Helper()
	slot := s.store.EtcdSlot(cluster)
	_, err := slot.Read(s.t.Context())
	kit.Must(s.t, errors.Join(err, slot.Write(s.t.Context(), lease.ParseHolder(holder), 0)))
}

func request(holder string, duration time.Duration) lease.Request {
	return lease.Request{Holder: holder, Duration: duration, StoreTimeout: time.Minute}
}

// gauge keeps the highest count of things under way at once.
type gauge struct {
	mu        sync.Mutex
	now, peak int
}

func (g *gauge) add(n int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.peak = max(g.peak, g.now)
	return g.peak
}

// localCluster makes the simulator pass /k8s/clusters/local on to the API server, as Rancher does.
func localCluster(t *testing.T, api *kube.Cluster) http.Handler {
	target, err := url.Parse(api.URL)
	kit.Must(t, err)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: api.Transport, FlushInterval: -1,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	return http.StripPrefix("/k8s/clusters/local", proxy)
}

// serveLocal hands the local cluster's requests to a handler.
func serveLocal(local http.Handler) sim.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		isLocal := strings.HasPrefix(r.URL.Path, "/k8s/clusters/local/")
		if isLocal {
			local.ServeHTTP(w, r)
		}
		return isLocal
	}
}

// storeThrough reaches a namespace by way of the simulator, as an administrator.
func storeThrough(t *testing.T, server *sim.Server, namespace string) *lease.Store {
	t.Helper()
	verified, err := rancher.Trust{URL: server.URL, CAChecksum: server.Checksum()}.Connect(t.Context())
	kit.Must(t, err)
	store, err := lease.Open(t.Context(), lease.Place{Token: kube.AdminToken, Namespace: namespace}, rancher.LinkTo(verified).Server)
	kit.Must(t, err)
	return store
}

func TestLeases(t *testing.T) {
	t.Parallel()
	api := kube.Start(t)
	for name, test := range map[string]func(*testing.T, *kube.Cluster){
		"slots are never exceeded":        slotsAreNeverExceeded,
		"hosts register within the slots": hostsRegisterWithinTheSlots,
		"a live holder is not replaced":   liveHolderIsNotReplaced,
		"a dead holder is replaced":       deadHolderIsReplaced,
		"a stop frees the slot":           stopFreesTheSlot,
		"the role allows nothing more":    roleAllowsNothingMore,
		"status, release and a new count": statusReleaseAndResize,
		"through Rancher":                 leasesThroughRancher,
		"a slow store with no watches":    slowStoreWithNoWatches,
		"lost replies and a cut":          lostRepliesAndACut,
		"a cache that lacks the slots":    cacheThatLacksTheSlots,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, api)
		})
	}
}

func slotsAreNeverExceeded(t *testing.T, api *kube.Cluster) {
	s := initSlots(t, api, 3)
	var held gauge
	var wg sync.WaitGroup
	for i := range 40 {
		wg.Go(func() {
			slot, err := s.store.Acquire(t.Context(), request(fmt.Sprint("host-", i), time.Minute))
			if err != nil {
				t.Error(err)
				return
			}
			held.add(+1)
			time.Sleep(200 * time.Millisecond)
			held.add(-1)
			for range 2 {
				if err := slot.Release(t.Context()); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	if held.peak != 3 || len(s.holders()) != 0 {
		t.Fatalf("%d held at once, and %v are left", held.peak, s.holders())
	}
}

func hostsRegisterWithinTheSlots(t *testing.T, api *kube.Cluster) {
	s, server, hosts := initSlots(t, api, 2), newServer(t, sim.Options{}), newHosts(t, 8)
	var creating gauge
	server.Intercept(func(_ http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		if isCreate(r) {
			creating.add(+1)
			time.Sleep(time.Second)
			creating.add(-1)
		}
		return false
	})
	for _, h := range hosts {
		h.Env = append(append(h.Env, s.env()...), "NODEGATE_LEASE_DURATION=1m")
	}
	for _, r := range joinAll(t, hosts, server.NewCluster()) {
		if strings.Contains(r.Stderr, "without a slot") {
			t.Error(r)
		}
	}
	if peak := creating.add(0); peak > 2 || len(s.holders()) != 0 {
		t.Fatalf("%d registered at once, and %v still hold slots", peak, s.holders())
	}
}

func liveHolderIsNotReplaced(t *testing.T, api *kube.Cluster) {
	s := initSlots(t, api, 1)
	slot, err := s.store.Acquire(t.Context(), request("first/1", 5*time.Second))
	kit.Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
	defer cancel()
	second, said := request("second/2", 5*time.Second), ""
	ctx = retry.Listen(ctx, func(_ fault.Reason, what string) { said += what })
	if _, err := s.store.Acquire(ctx, second); err == nil {
		t.Fatal("a renewed slot was taken over")
	}
	kit.Contains(t, said, "held by first")
	kit.Must(t, slot.Release(t.Context()))
}

// holdInRegister starts a join that stays in the register phase, holding its slot.
func holdInRegister(t *testing.T, s slots) (stop func(syscall.Signal), cluster *sim.Cluster) {
	server, h := newServer(t, sim.Options{Backoff: time.Second}), newHost(t, "holder")
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		stuck := isCreate(r) && sim.ParamsOf(r).RequestedHostname == "holder"
		if stuck {
			w.WriteHeader(http.StatusBadGateway)
		}
		return stuck
	})
	h.Env, cluster = append(h.Env, s.env()...), server.NewCluster()
	p := h.startJoin(cluster, "--roles", "worker")
	h.awaitPhase("register")
	return func(signal syscall.Signal) { p.Stop(signal) }, cluster
}

func deadHolderIsReplaced(t *testing.T, api *kube.Cluster) {
	s := initSlots(t, api, 1)
	stop, cluster := holdInRegister(t, s)
	stop(syscall.SIGKILL)
	kit.Contains(t, fmt.Sprint(s.holders()), "holder/")
	next := newHost(t, "next").with(s.env()...)
	kit.Contains(t, next.join(0, cluster).Stderr, "waiting for a registration slot (held by holder)")
}

func stopFreesTheSlot(t *testing.T, api *kube.Cluster) {
	s := initSlots(t, api, 1)
	stop, _ := holdInRegister(t, s)
	if stop(syscall.SIGTERM); len(s.holders()) != 0 {
		t.Fatal(s.holders())
	}
}

func roleAllowsNothingMore(t *testing.T, api *kube.Cluster) {
	s := initSlots(t, api, 1)
	leases := "/apis/coordination.k8s.io/v1/namespaces/" + s.namespace + "/leases"
	for _, try := range [][2]string{
		{"DELETE", leases + "/nodegate-register-0"}, {"POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"},
		{"GET", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"},
		{"GET", "/api/v1/namespaces/" + s.namespace + "/secrets"}, {"GET", "/api/v1/nodes"},
	} {
		if status, body := api.Do(t, s.token(), try[0], try[1], "{}"); status != http.StatusForbidden {
			t.Errorf("%v: %d %s", try, status, body)
		}
	}
	if info, err := os.Stat(s.kubeconfig); err != nil || info.Mode().Perm() != 0o600 || s.token() == kube.AdminToken {
		t.Errorf("the credentials file: %v %v", info, err)
	}
	s.admin.fails(5, "lease-init-denied", "lease", "init", "--kubeconfig", s.kubeconfig)
	s.admin.fails(4, "credentials-file-exists", "lease", "init", "--kubeconfig", api.Kubeconfig, "--namespace", s.namespace, "--credentials", api.Kubeconfig)
}

func statusReleaseAndResize(t *testing.T, api *kube.Cluster) {
	s := initSlots(t, api, 1)
	slot, err := s.store.Acquire(t.Context(), request("db-3/1", 8*time.Second))
	kit.Must(t, err)
	s.init(3)
	s.admin.Env = s.env()
	text := s.admin.run(0, "lease", "status").Stdout
	if !strings.Contains(text, "db-3/1") || strings.Count(text, "(free)") != 2 {
		t.Fatal(text)
	}
	// Asking again finds the same slot, as a host does after a crash.
	again, err := s.store.Acquire(t.Context(), request("db-3/1", 8*time.Second))
	if kit.Must(t, err); len(s.holders()) != 1 {
		t.Fatal(s.holders())
	}
	s.admin.run(2, "lease", "release", "db")
	s.admin.run(2, "lease", "release")
	kit.Contains(t, s.admin.run(0, "lease", "release", "db-3").Stdout, "Released nodegate-register-0")
	kit.Eventually(t, "the holder to notice", func() bool { return !slot.Held() && !again.Held() })

	s.init(1)
	other, err := s.store.Acquire(t.Context(), request("other/2", time.Minute))
	kit.Must(t, err)
	kit.Must(t, slot.Release(t.Context()))
	kit.Must(t, again.Release(t.Context()))
	if got := decode[struct{ Slots []struct{ Holder string } }](t, s.admin.run(0, "lease", "status", "-o", "json")); len(got.Slots) != 1 || got.Slots[0].Holder != "other/2" {
		t.Fatalf("a late release must not free another host's slot: %+v", got)
	}
	kit.Must(t, other.Release(t.Context()))
}

func leasesThroughRancher(t *testing.T, api *kube.Cluster) {
	server, h, local := newServer(t, sim.Options{}), newHost(t, "node"), localCluster(t, api)
	var writes atomic.Int32
	server.Intercept(serveLocal(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			writes.Add(1)
		}
		local.ServeHTTP(w, r)
	})))
	cluster := server.NewCluster()
	kit.Write(t, h.path("admin.token"), kube.AdminToken)
	kit.Must(t, os.MkdirAll(h.path("etc/nodegate"), 0o755))
	printed := h.run(0, "lease", "init", "--command", cluster.Command(""), "--token-file", h.path("admin.token"), "--credentials", h.path("etc/nodegate/lease.token"))
	// What it prints is the config, as it stands.
	kit.Write(t, h.path("etc/nodegate/config.yaml"), printed.Stdout)
	if h.join(0, cluster); writes.Load() < 2 {
		t.Fatalf("%d writes, for taking a slot and giving it back", writes.Load())
	}
}

func lostRepliesAndACut(t *testing.T, api *kube.Cluster) {
	s, server, local := initSlots(t, api, 2), newServer(t, sim.Options{}), localCluster(t, api)
	var puts atomic.Int32
	var cut atomic.Bool
	server.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) bool {
		switch {
		case !strings.HasPrefix(r.URL.Path, "/k8s/"):
			return false
		case cut.Load():
			w.WriteHeader(http.StatusBadGateway)
		case r.Method == http.MethodPut && puts.Add(1) == 1:
			local.ServeHTTP(httptest.NewRecorder(), r)
			w.WriteHeader(http.StatusGatewayTimeout)
		default:
			local.ServeHTTP(w, r)
		}
		return true
	})
	slot, err := storeThrough(t, server, s.namespace).Acquire(t.Context(), request("node/1", 3*time.Second))
	if kit.Must(t, err); len(s.holders()) != 1 {
		t.Fatalf("after a write with no answer, the holders are %v", s.holders())
	}
	cut.Store(true)
	kit.Eventually(t, "a holder that cannot renew to stand down", func() bool { return !slot.Held() })
	cut.Store(false)
	if kit.Must(t, slot.Release(t.Context())); len(s.holders()) != 0 {
		t.Fatal(s.holders())
	}
}

func slowStoreWithNoWatches(t *testing.T, api *kube.Cluster) {
	s, server, local := initSlots(t, api, 10), newServer(t, sim.Options{}), localCluster(t, api)
	server.Intercept(serveLocal(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		time.Sleep(250 * time.Millisecond)
		local.ServeHTTP(w, r)
	})))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	slot, err := storeThrough(t, server, s.namespace).Acquire(ctx, request("node/1", time.Minute))
	kit.Must(t, err)
	kit.Contains(t, fmt.Sprint(s.holders()), "node/1")
	kit.Must(t, slot.Release(ctx))
}

func cacheThatLacksTheSlots(t *testing.T, api *kube.Cluster) {
	s, server, local := initSlots(t, api, 1), newServer(t, sim.Options{}), localCluster(t, api)
	server.Intercept(serveLocal(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Get("resourceVersion") == "0" {
			answer(w, http.StatusOK, `{"items": []}`)
			return
		}
		local.ServeHTTP(w, r)
	})))
	slot, err := storeThrough(t, server, s.namespace).Acquire(t.Context(), request("node/1", time.Minute))
	kit.Must(t, err)
	kit.Must(t, slot.Release(t.Context()))
	_, err = storeThrough(t, server, "default").Acquire(t.Context(), request("node/1", time.Minute))
	kit.Contains(t, string(fault.ReasonOf(err)), "lease-no-slots")
}

func TestUnreachableLeaseStore(t *testing.T) {
	t.Parallel()
	_, server, cluster := joinedHost(t, sim.Options{})
	server.Intercept(serveLocal(http.NotFoundHandler()))
	worker, etcd := newHost(t, "worker"), newHost(t, "etcd")
	config := writeConfig(t, "lease: {token: token-abc:def456, storeTimeout: 500ms}")
	kit.Contains(t, worker.join(0, cluster, "--roles", "worker", "--config", config).Stderr, "registering without a slot")
	etcd.refused(6, "lease-store-unreachable", cluster, "--roles", "etcd", "--config", config)
}

func TestReleaseOfANameThatTwoClustersHave(t *testing.T) {
	t.Parallel()
	s, rke1 := initSlots(t, kube.Start(t), 1), newServer(t, sim.Options{}).NewCluster()
	s.admin.Env = s.env()
	for cluster, holder := range map[string]string{"prod": "db/1", "staging": "db/2", rke1.ID: "db/3"} {
		s.pin(cluster, holder)
	}
	kit.Contains(t, s.admin.fails(2, "lease-slot-ambiguous", "lease", "release", "db").Stderr, "nodegate-etcd-prod", "nodegate-etcd-staging", "--cluster")
	s.admin.run(2, "lease", "release", "db", "--cluster", "other")
	s.admin.run(0, "lease", "release", "db", "--cluster", "staging")
	// This cluster has no API yet, so its slot is freed and its own lock cannot be seen.
	kit.Contains(t, s.admin.withAPI(rke1).run(6, "lease", "release", "db", "--command", commandOf(rke1), "--cluster", rke1.Name).Stderr, "cluster-lock-unread")
	if holders := s.holders(); !slices.Equal(holders, []string{"db/1"}) {
		t.Errorf("the holders are %v, want only prod's", holders)
	}
}
