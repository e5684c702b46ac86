package join

import "testing"

func TestWithRegistry(t *testing.T) {
	for image, want := range map[string]string{
		"rancher/rke2-runtime:v1":           "r.example.test/hub/rancher/rke2-runtime:v1",
		"docker.io/rancher/rke2-runtime:v1": "r.example.test/hub/rancher/rke2-runtime:v1",
		"docker.io/library/nginx:1":         "docker.io/library/nginx:1",
		"localhost/app:1":                   "localhost/app:1",
	} {
		if got := withRegistry("r.example.test/hub/", image); got != want {
			t.Errorf("%s became %s", image, got)
		}
	}
}
