package test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func TestHealthHoldsSavedFactsAgainstThePresent(t *testing.T) {
	t.Parallel()
	h, server, cluster := newRKE2(t, sim.V215)
	h.join(0, cluster)
	h.enableAgent()
	expired, _, err := sim.NewCertificate(time.Now().AddDate(-1, 0, 0), "localhost")
	kit.Must(t, err)
	deadProxy := kit.DeadURL(t)
	const data, own = "var/lib/rancher/rke2/", "etc/rancher/rke2/config.yaml.d/90-own.yaml"
	moved, c := strings.Replace(deadProxy, "http:", "https:", 1), h.agentsConnection()

	for _, stale := range []struct {
		file, content, check, status, reason, says string
	}{
		{data + "server/tls/kube-scheduler/kube-scheduler.crt", expired, "certificates", "fail", "node-certificate-expired", "A restart does not renew"},
		{data + "agent/serving-kubelet.crt", expired, "certificates", "fail", "node-certificate-expired", "Restart the unit"},
		{agentsOwnFile, "", "saved", "fail", "agent-file-unusable", "registration command"},
		{agentsOwnFile, stock.ConnectionFile(moved, c.CA, string(c.Token), c.Namespace, c.SecretName), "saved", "fail", "agent-server-stale", server.URL},
		{own, "node-name: renamed", "saved", "warn", "name-changed", "will register renamed"},
		{own, "node-name: [", "saved", "warn", "argument-refused", "90-own.yaml"},
		{data + "server/token", "K10abc::server:an-earlier-one", "saved", "warn", "cluster-token-differs", "server/token"},
	} {
		was := h.read(stale.file)
		kit.Write(t, h.path(stale.file), stale.content)
		r := h.Start("health", "-o", "json", "--command", commandOf(cluster)).Wait()
		var look struct{ Checks []map[string]string }
		kit.Must(t, json.Unmarshal([]byte(r.Stdout), &look))
		var got map[string]string
		for _, check := range look.Checks {
			if check["id"] == stale.check {
				got = check
			}
		}
		if got["status"] != stale.status || got["reason"] != stale.reason || !strings.Contains(got["observed"]+got["remedy"], stale.says) {
			t.Errorf("%s: want %s %s, got %v", stale.file, stale.status, stale.reason, got)
		}
		kit.Write(t, h.path(stale.file), was)
	}
}

func TestDoctorNamesTheEtcdMemberInTheWay(t *testing.T) {
	t.Parallel()
	for id, c := range map[string]struct{ log, next string }{
		"etcd-member-in-the-way": {"Adding member new-7c230001=https://192.0.2.10:2380 to etcd cluster [old-10300002=https://192.0.2.10:2380]\n" +
			"Waiting for other members to finish joining etcd cluster: etcdserver: unhealthy cluster\n", "nodegate remove old"},
		"etcd-name-taken": {"duplicate node name found, please use a unique name for this node\n", "nodegate remove"},
		"learner-seat":    {"etcdserver: too many learner members in cluster\n", "Wait"},
	} {
		h := newHost(t, "node")
		h.addContainer("share-mnt", container.Config{Image: stock.AgentImage})
		h.Docker.Log("share-mnt", c.log)
		found := decode[diagnosis](t, h.run(3, "doctor", "-o", "json")).Findings
		if len(found) != 1 || found[0].ID != id || !strings.Contains(found[0].NextStep, c.next) {
			t.Errorf("%s: %+v", id, found)
		}
	}
}
