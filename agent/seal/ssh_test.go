package seal

import (
	"slices"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestHostKeysAreNamedUnlessCloudInitReplacesThem(t *testing.T) {
	const key, cloudInit = "/etc/ssh/ssh_host_ed25519_key", "/usr/bin/cloud-init"
	for _, c := range []struct {
		files map[string]string
		left  int
	}{
		{map[string]string{key: "a"}, 1},
		{map[string]string{key: "a", cloudInit: ""}, 0},
		{map[string]string{key: "a", cloudInit: "", "/etc/cloud/cloud-init.disabled": ""}, 1},
		{map[string]string{key: "a", cloudInit: "", "/etc/cloud/cloud.cfg.d/a.cfg": "ssh_deletekeys: false"}, 1},
	} {
		host := hostWith(t, c.files)
		if left := sealAll(t, &Search{}, host); len(left) != c.left || !host.Root.Exists(key) {
			t.Errorf("with %v, left %v", c.files, left)
		}
	}
}

func TestAuthorizedKeysAreFoundWhereverTheServerReadsThem(t *testing.T) {
	const key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPhJJK5MWlF1dbO9667+hFSr83h0PJ4q64q1WCtrYLXS"
	host := hostWith(t, map[string]string{
		"/etc/passwd":                    "app:x:1:1::/srv/app:/bin/sh\nnull:x:2:2::/etc/passwd:/bin/false",
		"/etc/ssh/sshd_config.d/a.conf":  "AuthorizedKeysFile /etc/ssh/keys/%u",
		"/etc/ssh/keys/app":              key,
		"/root/.ssh/authorized_keys":     "# " + key + " old\n" + `command="echo no",no-pty ` + key + " build",
		"/srv/app/.ssh/authorized_keys2": key + " me@laptop\r\n",
	})
	keys, err := AuthorizedKeys(host.Root)
	kit.Must(t, err)
	const fingerprint = "SHA256:EFeTwQqGiRiOyiev7THFm4UZHAyAQ5aO6wv4cD0Z2IU"
	want := []AuthorizedKey{
		{"/etc/ssh/keys/app", fingerprint, ""},
		{"/root/.ssh/authorized_keys", fingerprint, "build"},
		{"/srv/app/.ssh/authorized_keys2", fingerprint, "me@laptop"},
	}
	if !slices.Equal(keys, want) {
		t.Errorf("got %v", keys)
	}
}
