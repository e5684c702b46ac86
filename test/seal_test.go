package test

import (
	"os"
	"strings"
	"testing"

	"github.com/docker/docker/api/types/container"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/internal/stock"
	"github.com/nodegate/nodegate/test/kit"
)

func TestSeal(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "golden"), newServer(t, sim.Options{}).NewCluster()
	identities := []string{cattleID, "etc/rancher/node/password", "etc/kubernetes/ssl/kube-ca.pem", "var/lib/dbus/machine-id", "var/lib/docker/engine-id"}
	kept := []string{agentDir + "images/installer.tar", "etc/nodegate/ca.pem", "etc/rancher/rke2/registries.yaml"}
	for _, name := range append(identities, kept...) {
		kit.Write(t, h.path(name), "x")
	}
	kit.Write(t, h.path("etc/hostname"), "golden")
	kit.Write(t, h.path("etc/nodegate/config.yaml"), "# ours\nroles: [worker]\n# was: "+commandOf(cluster)+"\njitter: 3s\njoinCommand: |\n  "+commandOf(cluster)+"\nlease: {tokenFile: lease.token}\n")
	kit.Write(t, h.path("etc/nodegate/config.d/api.yaml"), "apiToken: short")
	kit.Write(t, h.path("etc/nodegate/lease.token"), "short")
	kit.Write(t, h.path("etc/nodegate/config.yaml.bak"), commandOf(cluster))
	h.addContainer("agent", container.Config{Image: stock.AgentImage, Cmd: []string{"--server", "https://127.0.0.1:1", "--token", cluster.Token}})

	h.unchanged(func() {
		kit.Contains(t, h.fails(3, "template-unsealed", "seal", "--verify").Stdout, append(identities,
			"container agent", "/etc/machine-id", "config.yaml", "api.yaml", "lease.token")...)
	})
	h.run(0, "seal")
	h.unchanged(func() { h.run(0, "seal", "--verify") })
	for name := range kit.Snapshot(t, h.Root) {
		if strings.Contains(h.read(name), cluster.Token) || strings.Contains(name, "quarantine") || strings.HasSuffix(name, "state.json") {
			t.Errorf("%s is left", name)
		}
	}
	for _, name := range kept {
		kit.Contains(t, h.read(name), "x")
	}
	kit.Contains(t, h.read("etc/nodegate/config.yaml"), "# ours", "roles: [worker]", "jitter: 3s")
	if len(h.containers()) != 0 || h.read("etc/machine-id") != "" || !kit.Exists(h.path("etc/machine-id")) {
		t.Error(h.containers())
	}

	kit.Must(t, os.Remove(h.path("etc/nodegate/config.yaml")))
	h.refused(3, "hostname", cluster)
	h.join(0, cluster, "--node-name", "clone-1")
}

func TestSealNamesWhatItMayNotRemove(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "golden"), newServer(t, sim.Options{}).NewCluster()
	others := map[string]string{
		"opt/shared.env": "NODEGATE_TOKEN=" + cluster.Token,
		"var/lib/rancher/rke2/agent/containerd/io.containerd.metadata.v1.bolt/meta.db": "PASSWORD=of a pod",
		"etc/environment": "https_proxy=http://me:swordfish@proxy.test:3128",
	}
	for name, content := range others {
		kit.Write(t, h.path(name), content)
	}
	kit.Write(t, h.path("etc/systemd/system/nodegate.service.d/a.conf"), "[Service]\nEnvironmentFile=/opt/shared.env\n")
	kit.Write(t, h.path("etc/nodegate/.config.yaml.swp"), "b0VIM\x00"+commandOf(cluster))
	kit.Write(t, h.path("opt/ng.yaml"), "jitter: 3s\njoinCommand: "+commandOf(cluster))

	for _, args := range [][]string{{"seal"}, {"seal", "--verify"}} {
		said := h.fails(3, "template-unsealed", append(args, "--config", h.path("opt/ng.yaml"))...).Stderr
		for name, content := range others {
			kit.Contains(t, said, name)
			kit.Contains(t, h.read(name), content)
		}
	}
	if config := h.read("opt/ng.yaml"); strings.TrimSpace(config) != "jitter: 3s" || kit.Exists(h.path("etc/nodegate/.config.yaml.swp")) {
		t.Errorf("the swap file is left, or the config is %q", config)
	}
}

func TestACloneLoadsTheSealedConfig(t *testing.T) {
	t.Parallel()
	h, cluster := newHost(t, "golden"), newServer(t, sim.Options{}).NewCluster()
	kit.Write(t, h.path("etc/nodegate/join.txt"), strings.ReplaceAll(commandOf(cluster), cluster.Token, "{token}"))
	kit.Write(t, h.path("etc/nodegate/pw"), "eyJhbGc.eyJzdWI.sig")
	kit.Write(t, h.path("etc/nodegate/config.yaml"), "joinCommandFile: join.txt\nroles: [worker]\ntoken: "+cluster.Token+
		"\nregistries:\n  a.test: {username: robot, passwordFile: pw}\n  b.test: {username: robot, password: eyJhbGc.eyJzdWI.sig}\n")
	kit.Contains(t, h.run(0, "seal").Stdout, "a token in /etc/nodegate/config.yaml")
	h.fails(2, "token-placeholder", "config")
	kit.Write(t, h.path("etc/nodegate/config.d/boot.yaml"), "token: "+cluster.Token)
	kit.Contains(t, h.run(0, "config").Stdout, "a.test", "b.test", "worker")
}

func TestSealRefusesWhatItWouldLose(t *testing.T) {
	t.Parallel()
	h, _, _ := settledHost(t)
	h.unchanged(func() { h.fails(4, "host-is-member", "seal") })
	h.run(0, "clean", "--yes", "--force")
	h.unchanged(func() { h.fails(4, "seal-would-lose-etcd", "seal") })

	kit.Write(t, h.path("root/admin.kubeconfig"), "has other uses")
	kit.Write(t, h.path("etc/nodegate/config.yaml"), "lease: {kubeconfig: /root/admin.kubeconfig}")
	kit.Contains(t, h.fails(3, "template-unsealed", "seal", "--force").Stderr, "/root/admin.kubeconfig")
	kit.Contains(t, h.read("root/admin.kubeconfig"), "other uses")
	kit.Write(t, h.path("etc/credstore/rancher-token"), "x")
	kit.Write(t, h.path("etc/systemd/system/nodegate.service.d/credentials.conf"), "[Service]\nLoadCredential=token:/etc/credstore/rancher-token\n")
	kit.Contains(t, h.fails(3, "template-unsealed", "seal", "--verify").Stderr, "/etc/credstore/rancher-token")
	h.run(0, "seal", "--verify", "--keep-tokens")
}

func TestSealLeavesNoLoginUnlessToldTo(t *testing.T) {
	t.Parallel()
	const password = "regpass99xyz"
	cluster := newServer(t, sim.Options{}).NewCluster()
	for _, flag := range []string{"--debug", "--keep-tokens", "--keep-logins"} {
		h := newHost(t, "golden")
		logins := map[string]string{
			"etc/nodegate/harbor.password": password,
			"etc/nodegate/config.yaml": "joinCommand: " + commandOf(cluster) + "\nroles: [worker]\n" +
				"env: {HTTPS_PROXY: 'http://me:" + password + "@proxy.test:3128'}\n" +
				"registries:\n  a.test: {username: puller, passwordFile: harbor.password, mirror: m.test}\n  b.test: {username: b, password: " + password + "}\n",
			"etc/rancher/rke2/registries.yaml": "mirrors: {a.test: {endpoint: ['https://m.test']}}\nconfigs: {m.test: {auth: {password: " + password + "}}}",
			"home/builder/.docker/config.json": `{"auths": {"a.test": {"password": "` + password + `"}}}`,
			"etc/containerd/config.toml":       "[a.auth]\npassword = '" + password + "'\n",
		}
		for name, content := range logins {
			kit.Write(t, h.path(name), content)
		}
		h.run(0, "seal", flag)
		h.run(0, "seal", "--verify", flag)
		for name := range logins {
			if kept := strings.Contains(h.read(name), password); kept != (flag == "--keep-logins") {
				t.Errorf("after seal %s, %s is %q", flag, name, h.read(name))
			}
		}
		if config := h.read("etc/nodegate/config.yaml"); strings.Contains(config, cluster.Token) != (flag == "--keep-tokens") {
			t.Errorf("after seal %s, the config is %q", flag, config)
		}
		if flag == "--keep-logins" {
			kit.Contains(t, h.fails(3, "template-unsealed", "seal", "--verify").Stderr, "a login in /etc/nodegate/harbor.password",
				"a login in /home/builder/.docker/config.json")
		}
		kit.Contains(t, h.run(0, "config", "--command", commandOf(cluster)).Stdout, "m.test", "proxy.test:3128", "worker")
		kit.Contains(t, h.read("etc/rancher/rke2/registries.yaml"), "https://m.test")
	}
}

func TestSealListsTheKeysThatClonesWillTrust(t *testing.T) {
	t.Parallel()
	const file, key = "home/debian/.ssh/authorized_keys", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 build-key"
	h := newHost(t, "golden")
	kit.Write(t, h.path(file), key)
	kit.Contains(t, h.run(0, "seal").Stdout, "trusts", "build-key in /"+file)
	kit.Contains(t, h.run(0, "seal", "--verify", "-o", "json").Stdout, "authorizedKeys", "SHA256:", "build-key")
	kit.Contains(t, h.read(file), key)
}
