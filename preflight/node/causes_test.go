package node

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

func logged(ago time.Duration, level, message string) string {
	return fmt.Sprintf("time=%q level=%s msg=%q\n", time.Now().Add(-ago).UTC().Format(time.RFC3339), level, message)
}

func podLogged(ago time.Duration, line string) string {
	return time.Now().Add(-ago).UTC().Format(time.RFC3339Nano) + " stderr F " + line + "\n"
}

func TestAnOldOrPassingErrorIsNoCause(t *testing.T) {
	const survived = "E0105 09:00:00.000000       1 leaderelection.go:332] error retrieving resource lock: etcdserver: leader changed"
	running := logged(0, "info", "running")
	for name, c := range map[string]struct{ log, want string }{
		"a quiet pod's old error":      {podLogged(300*24*time.Hour, survived), ""},
		"a pod's new error":            {podLogged(time.Second, survived), "leader changed"},
		"one error, minutes ago":       {logged(5*time.Minute, "error", "blip") + running, ""},
		"a burst, hours ago":           {strings.Repeat(logged(3*time.Hour, "error", "blip"), 9) + running, ""},
		"an earlier run's end":         {logged(3*time.Hour, "fatal", "gave up") + running, ""},
		"an error that repeats":        {logged(4*time.Minute, "error", "port 4711") + logged(3*time.Minute, "error", "port 4712") + running, "port 4712"},
		"a cause before its fallout":   {strings.Repeat(logged(0, "error", "no space left on device")+logged(0, "error", "sync failed"), 2), "no space"},
		"a refusal at the level info":  {logged(0, "info", "Waiting for other members to finish joining etcd cluster: etcdserver: unhealthy cluster"), "unhealthy"},
		"a fatal error, and then more": {logged(time.Minute, "fatal", "bad flag") + logged(0, "error", "connection refused"), "bad flag"},
	} {
		if got := lastError(c.log); !strings.Contains(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: want %q, got %q", name, c.want, got)
		}
	}
}

func TestEtcdNamesTheMemberInTheWay(t *testing.T) {
	live, err := hostfs.At("")
	kit.Must(t, err)
	up, gone := httptest.NewServer(nil), kit.DeadURL(t)
	defer up.Close()
	const own = "https://127.0.0.2:2380"
	for name, c := range map[string]struct{ members, refusal, seen, remedy string }{
		"at this address":  {"old-10300002=" + own + " b-6bf50003=" + gone, "unhealthy cluster", "old-10300002 at this host's address", "remove old"},
		"of the same name": {"new-10300002=" + own, "Peer URLs already exists", "new-10300002", "remove OLD-MACHINE"},
		"dead":             {"a-a08f0004=" + up.URL + " b-6bf50003=" + gone, "unhealthy cluster", "because the member b-6bf50003,", "remove b"},
		"all answer":       {"a-a08f0004=" + up.URL + " =" + own, "unhealthy cluster", "", ""},
		"a slow learner":   {"=" + gone, "too many learner members in cluster", "", ""},
		"no refusal":       {"b-6bf50003=" + gone, "", "", ""},
	} {
		journal := logged(0, "info", "Adding member new-7c230001="+own+" to etcd cluster ["+c.members+"]") + logged(0, "info", "etcdserver: "+c.refusal)
		got, found := EtcdObstacle(t.Context(), live, journal)
		if found != (c.seen != "") || !strings.Contains(got.Seen, c.seen) || !strings.HasSuffix(strings.TrimSuffix(got.Remedy, `".`), c.remedy) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

// selfSigned writes a certificate for loopback and its key below dir, as name.crt and name.key.
func selfSigned(t *testing.T, dir, name string, end time.Time) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	kit.Must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotBefore: end.AddDate(-1, 0, 0), NotAfter: end, IPAddresses: []net.IP{{127, 0, 0, 1}}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	kit.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	kit.Must(t, err)
	kit.Write(t, dir+name+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	kit.Write(t, dir+name+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func TestAProbeIsRunWithItsOwnCertificates(t *testing.T) {
	dir, tomorrow := t.TempDir(), time.Now().AddDate(0, 0, 1)
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	serve := func(name string, end time.Time) string {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if len(r.TLS.PeerCertificates) == 0 {
				http.Error(w, "who are you", http.StatusUnauthorized)
			} else if r.URL.Path == "/readyz" {
				http.Error(w, "[+]ping ok\n[-]etcd failed: reason withheld", http.StatusInternalServerError)
			}
		}))
		server.TLS = &tls.Config{Certificates: []tls.Certificate{selfSigned(t, dir, name, end)}, ClientAuth: tls.RequestClientCert}
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		return server.URL
	}
	const scheduler = "/tls/kube-scheduler/kube-scheduler"
	good, expired, closed := serve("/tls/api", tomorrow), serve(scheduler, time.Now().Add(-time.Hour)), kit.DeadURL(t)
	selfSigned(t, dir, "/tls/client", tomorrow)
	client := func(url string) probe {
		return probe{URL: url, CACert: "/tls/api.crt", ClientCert: "/tls/client.crt", ClientKey: "/tls/client.key"}
	}
	kit.Write(t, dir+"/var/log/pods/kube-system_etcd-a_0/etcd/3.log", podLogged(0, "panic: freepages: failed to get all reachable pages"))
	kit.Write(t, dir+"/var/log/pods/calico-system_calico-node-x_0/calico-node/2.log", podLogged(0, "2026-01-05 09:00:00.000 [FATAL][9] no ipset"))
	kit.Write(t, dir+"/var/lib/rancher/rke2/agent/logs/kubelet.log", strings.Repeat(`E0628 13:36:53.297162 9 pod_workers.go:1] "Error syncing pod, skipping" `+
		`err="failed to generate sandbox container spec: invalid empty entrypoint" pod="kube-system/kube-apiserver-a"`+"\n", 2))

	for name, c := range map[string]struct {
		probe
		follows bool
		want    string
	}{
		"kube-scheduler": {probe{URL: expired, CACert: scheduler + ".crt"}, false, "A restart does not renew"},
		"another CA":     {probe{URL: good, CACert: "/tls/client.crt"}, false, "/tls/client.crt, does not vouch"},
		"no client":      {probe{URL: good, CACert: "/tls/api.crt"}, true, "401 Unauthorized: who are you"},
		"not ready":      {client(good + "/readyz"), true, "Error: [-]etcd failed"},
		"well again":     {client(good), true, "passes now"},
		"not started":    {probe{URL: closed}, true, "connection refused"},
		"etcd":           {probe{URL: closed}, false, "etcd-data-damaged"},
		"kube-apiserver": {probe{URL: closed}, false, "invalid empty entrypoint"},
		"calico":         {probe{URL: closed}, false, "no ipset"},
	} {
		got := Distribution{Subject: Subject{Root: root}, Plan: &Plan{}}.explainProbe(t.Context(), name, c.probe)
		if got.Follows != c.follows || !strings.Contains(fmt.Sprint(got), c.want) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestAPodCountsAsCrashedOnlyByItsLatestRun(t *testing.T) {
	dir := t.TempDir()
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	logs := dir + "/var/log/pods/cattle-system_cattle-cluster-agent-5d_0/cluster-register/"
	kit.Write(t, logs+"4.log", podLogged(0, "ERROR: https://rancher.example.test/ping is not accessible (Could not resolve host)"))
	if pod, crashed := CrashedPod(root, ClusterAgentPods, nil); !crashed || !strings.Contains(pod.LastError, "Could not resolve host") {
		t.Errorf("got %v", pod)
	}
	kit.Write(t, logs+"5.log", podLogged(0, "INFO: https://rancher.example.test/ping is accessible"))
	if pod, crashed := CrashedPod(root, ClusterAgentPods, nil); crashed {
		t.Errorf("got %v", pod)
	}
}

func TestUnitVariablesFollowSystemdsOrder(t *testing.T) {
	dir := t.TempDir()
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	kit.Write(t, dir+"/etc/systemd/system/k3s.service.d/proxy.conf", "[Service]\nEnvironment=\"HTTPS_PROXY=http://old:3128\" NO_PROXY=lan\n#Environment=A=b")
	kit.Write(t, dir+"/etc/default/k3s", "# NO_PROXY=all\nHTTPS_PROXY='http://new:3128'")
	if got := fmt.Sprint(UnitVariables(root, "k3s.service")); got != "map[HTTPS_PROXY:http://new:3128 NO_PROXY:lan]" {
		t.Errorf("got %s", got)
	}
}

func TestUnitVariablesIncludeTheFileOfRanchersInstaller(t *testing.T) {
	dir := t.TempDir()
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	const saved = "/data/rke2/system-agent-installer/rke2-sa.env"
	kit.Write(t, dir+"/usr/local/lib/systemd/system/rke2-agent.service", "[Service]\nEnvironmentFile=-/etc/default/%N\nEnvironmentFile=-"+saved)
	kit.Write(t, dir+"/etc/default/rke2-agent", "HTTPS_PROXY=http://old:3128")
	kit.Write(t, dir+saved, "HTTPS_PROXY=http://new:3128")
	if got := UnitVariables(root, "rke2-agent.service")["HTTPS_PROXY"]; got != "http://new:3128" {
		t.Errorf("got %s", got)
	}
}

func TestCertificatesThatAnUpgradeLeavesBehindDoNotCount(t *testing.T) {
	dir := t.TempDir()
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	for _, name := range []string{
		"agent/client-kube-proxy", "server/tls/client-controller",
		"server/tls/client-kube-proxy", "server/tls/client-rke2-controller", "server/tls/temporary-certs/apiserver",
	} {
		kit.Write(t, dir+"/d/"+name+".crt", "")
	}
	got := fmt.Sprint(Distribution{Subject: Subject{Root: root}, Plan: &Plan{Config: Config{DataDir: "/d"}}}.Certificates())
	if got != "[/d/agent/client-kube-proxy.crt /d/server/tls/client-controller.crt]" {
		t.Errorf("got %s", got)
	}
}

func TestCertificateFromTheFutureHasARemedyForARightClock(t *testing.T) {
	kit.Contains(t, RenewalOf("/tls/serving.crt", &x509.Certificate{NotBefore: time.Now().Add(time.Hour)}), "clock", "rotate")
}

func TestServerThatTookAnotherCardsAddressIsToldOfNodeIP(t *testing.T) {
	const said = "this server is a not a member of the etcd cluster. Found [a=https://192.0.2.7:2380], expect: a=198.51.100.9"
	kit.Contains(t, Program{LastError: said}.Remedy(), "set node-ip")
}

func TestDamagedDatabaseOfContainerdIsNotTakenForEtcds(t *testing.T) {
	dir, bin := t.TempDir(), t.TempDir()
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	t.Setenv("PATH", bin)
	d := Distribution{Subject: Subject{Root: root}, Plan: &Plan{}}
	for journal, own := range map[string]string{
		"containerd: exit status 2":                          "panic: invalid page type: 4: 10",
		`level=error msg="containerd exited: exit status 2"`: "panic: freepages: failed to get all reachable pages",
		`level=error msg="containerd exited: exit status 1"`: `level=fatal msg="Failed to run CRI service" error="failed to recover state: x"`,
	} {
		kit.Must(t, os.WriteFile(bin+"/journalctl", []byte("#!/bin/sh\necho '"+journal+"'"), 0o755))
		kit.Write(t, dir+d.ContainerdLog(), own)
		kit.Contains(t, d.Program(t.Context(), "k3s").Remedy(), "move agent/containerd")
	}
}
