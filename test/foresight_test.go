package test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

// The tests of this file give nodegate a join that would register and then never finish. It must say so before it registers.

func wantMachines(t *testing.T, c *sim.Cluster, count int) {
	t.Helper()
	if machines := c.Machines(); len(machines) != count {
		t.Fatalf("want %d Machines, got %+v", count, machines)
	}
}

func TestNameOfAnotherMachineIsRefused(t *testing.T) {
	t.Parallel()
	for _, dialect := range []sim.Dialect{sim.V211, sim.V215} {
		// A Machine with every role comes up and has a node. A lone worker stays a Machine with no node.
		for _, roles := range []string{allRoles, "worker"} {
			h, _, cluster := newRKE2(t, dialect)
			cluster.AddMachine("node", strings.Split(roles, ",")...)
			h = h.withAPI(cluster)
			kit.Contains(t, h.check(3, "--command", commandOf(cluster)), "node-name=fail")
			h.refused(4, "name-taken", cluster, "--dry-run")
			kit.Contains(t, h.refused(4, "name-taken", cluster), cluster.Machines()[0].Name, "--node-name")
			wantMachines(t, cluster, 1)

			cluster.DeleteMachine("node")
			kit.Contains(t, h.check(0, "--command", commandOf(cluster)), "node-name=pass")
		}
	}
}

func TestJoinWaitsForANamesakeThatIsBeingRemoved(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V211)
	answerInPlace(server, "/v3/nodes", http.StatusOK, `{"data": [{"nodeName": "node", "state": "removing"}]}`)
	p := h.withAPI(cluster).startJoin(cluster)
	awaitLog(t, "finish removing the earlier node named node", p)
	wantMachines(t, cluster, 0)
	server.Intercept(nil)
	h.expect(0, p.Wait(), cluster)
}

func TestMachineOfTheCommandsOwnIDIsNoNamesake(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	cluster.AddMachine("node", "worker")
	h.withAPI(cluster).join(0, cluster, "--dry-run", "--command", cluster.Command("CATTLE_ID="+cluster.Machines()[0].ID))
}

func TestTokenThatCannotListMachinesDoesNotStopAJoin(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V211)
	answerInPlace(server, "machines", http.StatusForbidden, `{"type": "error", "message": "no"}`)
	h = h.withAPI(cluster)
	// The join token alone still shows that no Node has the name.
	kit.Contains(t, h.check(0, "--command", commandOf(cluster)), "node-name=pass")
	h.join(0, cluster, "--roles", "worker", "--dry-run")
}

func TestClusterThatTakesNoHostsIsRefusedByName(t *testing.T) {
	t.Parallel()
	h, server := newHost(t, "node"), newServer(t, sim.Options{Dialect: sim.V211})
	imported := server.NewImported("theirs")
	// With a version and a registry given, nothing else would make nodegate read the cluster's settings.
	const config = "server: %s\ncaChecksum: %s\napiToken: %s\ncluster: %s\nroles: all\nkubernetesVersion: v1.30.4\ndefaultRegistry: 127.0.0.1:1"
	for _, name := range []string{"theirs", "local"} {
		file := writeConfig(t, fmt.Sprintf(config, server.URL, server.Checksum(), sim.APIToken, name))
		kit.Contains(t, h.fails(5, "cluster-not-custom", "join", "--dry-run", "--config", file).Stderr, name+" is imported")
		kit.Contains(t, h.run(3, "check", "--config", file).Stdout, name+" is imported")
	}
	h.Env = append(h.Env, "NODEGATE_KUBERNETES_VERSION=v1.30.4", "NODEGATE_DEFAULT_REGISTRY=127.0.0.1:1")
	h.withAPI(imported).refused(5, "cluster-not-custom", imported, "--command", imported.Command(""))
	kit.Contains(t, newHost(t, "tokenless").joinFails(6, "machine-not-made", imported, "--command", imported.Command(""), "--timeout", "5s").Stderr,
		"not an imported one's")
}

func TestCAFileThatRanchersAgentWouldNotGetIsRefused(t *testing.T) {
	t.Parallel()
	// Rancher names no CA of its own, so the certificate that the host sees stands for that of a proxy which inspects TLS.
	server, h := newServer(t, sim.Options{Dialect: sim.V211, SystemStore: true, PublicCA: true}), newHost(t, "node")
	cluster := server.NewDistribution("prod", rke2Version)
	kit.Write(t, h.path("ca.pem"), server.CA)
	args := []string{"--command", withoutChecksum(cluster), "--ca-file", h.path("ca.pem")}
	kit.Contains(t, h.check(3, args...), "server=fail")
	kit.Contains(t, h.refused(3, "ca-not-in-system-store", cluster, args...), "update-ca-certificates")
	wantMachines(t, cluster, 0)

	const dropIn = "etc/systemd/system/rancher-system-agent.service.d/ca.conf"
	kit.Write(t, h.path(dropIn), "[Service]\n#Environment=SSL_CERT_FILE=/ca.pem\n")
	kit.Contains(t, h.check(3, args...), "server=fail")
	kit.Write(t, h.path(dropIn), "[Service]\nEnvironment=SSL_CERT_FILE=/ca.pem\n")
	kit.Contains(t, h.check(0, args...), "server=pass")

	inStore := newHost(t, "other").with("SSL_CERT_FILE=" + h.path("ca.pem"))
	inStore.join(0, cluster, args...)
}

func TestReservedLabelIsNeverRegistered(t *testing.T) {
	t.Parallel()
	h, _, cluster := newRKE2(t, sim.V211)
	for _, label := range []string{"node-role.kubernetes.io/storage", "kubernetes.io/role", "team.k8s.io/name"} {
		kit.Contains(t, h.refused(2, "label-reserved", cluster, "--command", commandOf(cluster)+" --label "+label+"=x"), label+" is reserved")
	}
	wantMachines(t, cluster, 0)
	h.join(0, cluster, "--command", commandOf(cluster)+" -l topology.kubernetes.io/zone=a -l node.kubernetes.io/pool=a -l kubelet.kubernetes.io/x=1")
	kit.Contains(t, cluster.Machines()[0].Labels, "topology.kubernetes.io/zone=a", "node.kubernetes.io/pool=a", "kubelet.kubernetes.io/x=1")
}

// newChain returns the certificates of a root CA, an intermediate CA and 127.0.0.1, each signed by the one before, and the last key.
func newChain(t *testing.T) (chain [][]byte, key ed25519.PrivateKey) {
	var issuer *x509.Certificate
	for _, name := range []string{"root", "middle", "rancher"} {
		public, private, err := ed25519.GenerateKey(rand.Reader)
		kit.Must(t, err)
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, IsCA: name != "rancher", BasicConstraintsValid: true, IPAddresses: []net.IP{{127, 0, 0, 1}},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		}
		if issuer == nil {
			issuer, key = template, private
		}
		raw, err := x509.CreateCertificate(rand.Reader, template, issuer, public, key)
		kit.Must(t, err)
		chain, issuer, key = append(chain, raw), template, private
	}
	return chain, key
}

func TestMissingIntermediateCertificateIsNamed(t *testing.T) {
	t.Parallel()
	h := newHost(t, "node")
	chain, key := newChain(t)
	kit.Write(t, h.path("store.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain[0]})))
	h.Env = append(h.Env, "SSL_CERT_FILE="+h.path("store.pem"))
	check := func(served ...[]byte) string {
		balancer := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, map[string]string{"/ping": "pong", "/system-agent-install.sh": "#!/bin/sh\n"}[r.URL.Path])
		}))
		balancer.Config.ErrorLog = log.New(io.Discard, "", 0)
		balancer.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: served, PrivateKey: key}}, MinVersion: tls.VersionTLS12}
		balancer.StartTLS()
		defer balancer.Close()
		return h.Start("check", "--all", "--command", "curl -fL "+balancer.URL+"/system-agent-install.sh | sudo sh -s - -s "+balancer.URL+" -t abc123 -w").Wait().String()
	}
	kit.Contains(t, check(chain[2], chain[1]), "answers, and is trusted")
	kit.Contains(t, check(chain[2]), "exit 3", "intermediate", "CN=middle")
}
