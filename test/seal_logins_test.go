package test

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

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
			kit.Contains(t, h.run(3, "seal", "--verify").Stderr, "a login in /etc/nodegate/harbor.password", "a login in /home/builder/.docker/config.json")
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
