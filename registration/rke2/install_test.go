package rke2

import (
	"slices"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/preflight/node"
	"github.com/nodegate/nodegate/registration"
	"github.com/nodegate/nodegate/registration/rancher"
)

func TestInstallerPathKeepsOursFirstAndDropsRelativeEntries(t *testing.T) {
	const want = "/opt/bin:/usr/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin:/bin"
	if got := installerPath("/opt/bin::.:bin:/usr/bin"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestNameIsSentOnlyIfItWasAskedFor(t *testing.T) {
	for _, unnamed := range []bool{false, true} {
		j := newJoin(registration.Options{Link: rancher.NewLink(rancher.Trust{}), Node: node.Spec{Name: "db-1"}, Unnamed: unnamed})
		_, inHeader := j.headers("id")["X-Cattle-Node-Name"]
		if inFlags := slices.Contains(registration.Flags(j.installer.node, rancher.Trust{}), "--node-name"); inHeader == unnamed || inFlags == unnamed {
			t.Errorf("with Unnamed %t: a header %t, a flag %t", unnamed, inHeader, inFlags)
		}
	}
}

func TestInstallerBypassesTheProxyWhereNodegateDoes(t *testing.T) {
	for noProxy, want := range map[string]string{"10.0.0.0/8": "10.1.2.3,10.0.0.0/8", "192.0.2.0/24": "192.0.2.0/24"} {
		env := map[string]string{"HTTPS_PROXY": "http://proxy.invalid:3128", "NO_PROXY": noProxy}
		got := installer{trust: rancher.Trust{URL: "https://10.1.2.3", Env: env}}.environment()
		if !slices.Contains(got, "NO_PROXY="+want) {
			t.Errorf("want NO_PROXY=%s in %s", want, strings.Join(got, " "))
		}
	}
}
