package node

import (
	"os"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
	"github.com/nodegate/nodegate/test/kit/owncluster"
)

func newQuery(t *testing.T) (q Query, dir string) {
	dir = t.TempDir()
	root, err := hostfs.At(dir)
	kit.Must(t, err)
	return Query{Root: root, Kubeconfig: owncluster.RKE2Kubeconfig, Name: "hostname", NameIsGuess: true}, dir
}

func TestOnlyTheAPIServersOwnWordSettlesAnything(t *testing.T) {
	const cloudName = "ip-10-0-0-7.ec2.internal"
	for name, c := range map[string]struct {
		behaviour  owncluster.Behaviour
		commonName string
		expired    bool
		want       Presence
		ready      bool
	}{
		"Ready, under a name from cloud metadata": {behaviour: owncluster.Ready, want: Exists, ready: true},
		"NotReady":                        {behaviour: owncluster.NotReady, want: Exists},
		"deleted":                         {behaviour: owncluster.NodeDeleted, want: Gone},
		"not found under a guessed name":  {behaviour: owncluster.Ready, commonName: "system:node", want: NoAnswer},
		"credentials refused":             {behaviour: owncluster.Unauthorized, want: Refused},
		"an expired certificate, refused": {behaviour: owncluster.Unauthorized, expired: true, want: NoAnswer},
		"a missing right":                 {behaviour: owncluster.Forbidden, want: NoAnswer},
		"a closed connection":             {behaviour: owncluster.Down, want: NoAnswer},
		"a proxy's page":                  {behaviour: owncluster.ProxyPage, want: NoAnswer},
	} {
		t.Run(name, func(t *testing.T) {
			query, dir := newQuery(t)
			server := owncluster.Start(t, cloudName)
			server.Set(c.behaviour)
			login := owncluster.Login{Kubeconfig: query.Kubeconfig, CommonName: "system:node:" + cloudName, Expired: c.expired}
			if c.commonName != "" {
				login.CommonName = c.commonName
			}
			server.Install(t, dir, login)
			if got := query.Ask(t.Context()); got.Presence != c.want || got.Ready != c.ready || got.Detail == "" {
				t.Fatalf("want the presence %d and Ready %t, with a detail; got %+v", c.want, c.ready, got)
			}
		})
	}
}

func TestMissingCredentialsDifferFromUnreadableOnes(t *testing.T) {
	query, dir := newQuery(t)
	if got := query.Ask(t.Context()); got.Presence != NoCredentials {
		t.Errorf("with no kubeconfig: %+v", got)
	}
	owncluster.Start(t, "node").InstallRKE2(t, dir)
	if got := CertifiedName(query.Root, query.Kubeconfig); got != "node" {
		t.Errorf("the certificate names the Node %q", got)
	}
	kit.Must(t, os.Remove(dir+"/var/lib/rancher/rke2/agent/client-kubelet.key"))
	if got := query.Ask(t.Context()); got.Presence != NoAnswer {
		t.Errorf("with a kubeconfig whose key is missing: %+v", got)
	}
}
