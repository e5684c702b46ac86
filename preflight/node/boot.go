package node

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"
)

// findByBoot returns the Node that reports this boot of the host, with its name, or nothing. It is for a Node that a cloud
// provider has named, on RKE1, where no file on the host holds that name and the kubelet may list Nodes.
func findByBoot(ctx context.Context, config *rest.Config, boot string) (name string, object []byte) {
	for next := ""; ; {
		code, body, err := get(ctx, config, "/api/v1/nodes?limit=50&continue="+url.QueryEscape(next))
		var page struct {
			Metadata struct{ Continue string }
			Items    []json.RawMessage
		}
		if err != nil || code != http.StatusOK || json.Unmarshal(body, &page) != nil {
			return "", nil
		}
		for _, item := range page.Items {
			var node struct {
				Metadata struct{ Name string }
				Status   struct{ NodeInfo struct{ BootID string } }
			}
			if json.Unmarshal(item, &node) == nil && boot != "" && node.Status.NodeInfo.BootID == boot {
				return node.Metadata.Name, item
			}
		}
		if next = page.Metadata.Continue; next == "" {
			return "", nil
		}
	}
}
