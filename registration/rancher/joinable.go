package rancher

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
)

const reasonNotCustom fault.Reason = "cluster-not-custom"

// CheckJoinable fails for an imported or hosted cluster. Rancher shows a join command for those, but never answers it.
// The check passes if Rancher refuses to show what kind of cluster it is.
func (c Client) CheckJoinable(ctx context.Context, cluster *Cluster) error {
	_, err := c.distributionConfig(ctx, cluster)
	if fault.Final(err) && fault.ReasonOf(err) != reasonNotCustom {
		return nil
	}
	return err
}

// Namesakes returns the nodes of an RKE2 or K3s cluster that have a node name, and the Machines that have had it or asked for it.
// Rancher would make one more Machine of that name, and the cluster would then stay updating until one is deleted.
func (c Client) Namesakes(ctx context.Context, cluster *Cluster, name string) (Nodes, error) {
	nodes, err := c.listNodes(ctx, cluster, "&nodeName="+url.QueryEscape(name))
	if err != nil {
		return nil, err
	}
	// All Machines are listed, because one whose Node is gone has the name only in its status, which no selector reads.
	machines, err := c.listMachines(ctx, cluster)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(withMachines(nodes, machines), func(n Node) bool { return !strings.EqualFold(n.Name(), name) }), nil
}
