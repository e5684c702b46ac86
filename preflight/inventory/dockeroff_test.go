package inventory

import "testing"

func TestSwitchedOffDockerNeedsProofThatItHasNoCluster(t *testing.T) {
	const (
		store   = "/var/lib/docker/containers/"
		web     = `{"Name": "/web", "Config": {"Image": "nginx"}}`
		kubelet = `{"Name": "/kubelet", "Config": {"Image": "rancher/hyperkube:v1"}}`
		kubeCA  = "/etc/kubernetes/ssl/kube-ca.pem"
	)
	for name, c := range map[string]struct {
		host files
		want bool
	}{
		"it has never run":                {want: true},
		"only other people's containers":  {host: files{store + "a/config.v2.json": web, kubeCA: ""}, want: true},
		"a kubelet":                       {host: files{store + "a/config.v2.json": kubelet}},
		"a record that cannot be read":    {host: files{store + "a/config.v2.json": "{"}},
		"it starts at boot":               {host: enabledUnit("docker.service", "/usr/bin/dockerd")},
		"RKE1 ran, and there is no store": {host: empty(kubeCA)},
		"a data-root in daemon.json":      {host: files{"/etc/docker/daemon.json": `{"data-root": "/d"}`, "/d/containers/a/config.v2.json": kubelet}},
		"a data-root in the unit":         {host: files{libUnit + "docker.service": "[Service]\nExecStart=dockerd -g /d", "/d/containers/a/config.v2.json": kubelet}},
		"user namespaces":                 {host: files{"/var/lib/docker/1000.1000/containers/a/config.v2.json": kubelet}},
		"settings that cannot be read":    {host: files{"/etc/docker/daemon.json": "{"}},
	} {
		if got := newScanner(scan(t, c.host).Root, nil, Hints{}).readSwitchedOffDocker(); got != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
