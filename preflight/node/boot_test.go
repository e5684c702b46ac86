package node

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/test/kit"
)

func TestNodeThatACloudHasNamedIsFoundByItsBoot(t *testing.T) {
	for bootID, want := range map[string]Presence{"this-boot": Exists, "another-hosts-boot": NoAnswer} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.URL.Path != "/api/v1/nodes":
				http.Error(w, `{"kind": "Status"}`, http.StatusNotFound)
			case r.URL.Query().Get("continue") == "":
				fmt.Fprint(w, `{"metadata": {"continue": "more"}, "items": [{"metadata": {"name": "first"}}]}`)
			default:
				fmt.Fprintf(w, `{"items": [{"metadata": {"name": "ip-192-0-2-7"}, "status": {"nodeInfo": {"bootID": %q}}}]}`, bootID)
			}
		}))
		t.Cleanup(server.Close)
		dir := t.TempDir()
		kit.Write(t, dir+"/kubeconfig", fmt.Sprintf("current-context: c\ncontexts: [{name: c, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: %q}}]", server.URL))
		kit.Write(t, dir+"/proc/sys/kernel/random/boot_id", "this-boot\n")
		root, err := hostfs.At(dir)
		kit.Must(t, err)
		node := Query{Root: root, Kubeconfig: "/kubeconfig", Name: "registered", NameIsGuess: true}.Ask(t.Context())
		if node.Presence != want || want == Exists && node.Name != "ip-192-0-2-7" {
			t.Errorf("with the boot %s, got %+v", bootID, node)
		}
	}
}

func TestReadyCountsOnlyForThisBoot(t *testing.T) {
	for boot, want := range map[string]bool{"this-boot": true, "the-next-boot": false} {
		var object Object
		object.readConditions([]byte(`{"status": {"nodeInfo": {"bootID": "this-boot"}, "conditions": [{"type": "Ready", "status": "True"}]}}`), boot)
		if object.Presence != Exists || object.Ready != want {
			t.Errorf("on %s, got %+v", boot, object)
		}
	}
}
