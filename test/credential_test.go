package test

import (
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/internal/sim"
	"github.com/nodegate/nodegate/test/kit"
)

func TestCommandsWithoutTheUnitsCredential(t *testing.T) {
	t.Parallel()
	for name, secret := range map[string]string{"token": "NODEGATE_TOKEN_FILE", "api-token": "NODEGATE_API_TOKEN_FILE"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, server, cluster := newRKE2(t, sim.V211)
			cluster.AddMachine("server", "etcd", "controlplane", "worker")
			reason := map[string]string{"token": "token-placeholder", "api-token": "config-invalid"}[name]
			config, credential := "joinCommand: "+strings.ReplaceAll(commandOf(cluster), cluster.Token, "{token}"), cluster.Token
			if name == "api-token" {
				config, credential = "cluster: prod\nprefetch: false\nkubernetesVersion: v1.30.4\ncaFile: ca.pem\nserver: "+server.URL, sim.APIToken
			}
			kit.Write(t, h.path("etc/nodegate/config.yaml"), "roles: worker\n"+config)
			kit.Write(t, h.path("etc/nodegate/ca.pem"), server.CA)
			kit.Write(t, h.path("credentials/"+name), credential)

			kit.Contains(t, h.fails(2, reason, "join").Stderr, `credential "`+name+`"`, secret)
			kit.Contains(t, h.run(3, "check").Stdout, `credential "`+name+`"`, secret)
			h.run(0, "clean", "--yes")

			shell := h.Env
			h.Env = append(h.Env, "CREDENTIALS_DIRECTORY="+h.path("credentials"))
			h.run(0, "join")
			h.Env = shell

			if r := h.Start("health", "-o", "json").Wait(); !strings.Contains(r.Stdout, `"checks"`) {
				t.Errorf("health did not look at the node: %s", r)
			}
			h.enableAgent()
			kit.Contains(t, h.fails(4, "host-is-member", "clean", "--yes").Stderr, secret)
			h.Env = append(h.Env, "NODEGATE_API_TOKEN="+sim.APIToken)
			h.run(0, "leave", "--yes")
			if len(cluster.Machines()) != 1 {
				t.Errorf("the Machines are %+v", cluster.Machines())
			}
		})
	}
}
