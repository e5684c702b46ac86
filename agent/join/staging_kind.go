package join

import (
	"context"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/agent/config"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/preflight/node"
)

// Distribution returns "rke2" or "k3s" if the Kubernetes version or the listed images show one, and otherwise "".
func Distribution(s *config.Settings) string {
	if distribution := node.DistributionOf(s.KubernetesVersion, s.Images...); distribution != node.RKE1 {
		return distribution
	}
	return ""
}

// Kind returns the kind of cluster that the images are for, or "" if nothing shows it. The Kubernetes version settles that.
// Otherwise it goes by the listed images and those in the archives, and fails if they are for several kinds.
func (g Stager) Kind(ctx context.Context) (string, error) {
	s := g.Target.Settings
	if distribution := node.DistributionOf(s.KubernetesVersion); distribution != "" {
		return distribution, nil
	}
	names := slices.Clone(s.Images)
	// An archive that cannot be read shows nothing here, and is refused when it is staged.
	archives, _ := g.source().ReadArchives(ctx)
	for _, archive := range archives {
		names = append(names, archive.Images...)
	}
	kinds := node.DistributionsOf("", names...)
	if g.Target.Traits().UsesPlan {
		kinds = slices.DeleteFunc(kinds, func(kind string) bool { return kind == node.RKE1 })
	}
	switch len(kinds) {
	case 0:
		return "", nil
	case 1:
		return kinds[0], nil
	}
	return "", fault.Usage.New("image-store-unknown", "the images are for more than one kind of cluster: %s", strings.Join(kinds, ", ")).
		Fix("Say which this host is for. Give --kubernetes-version, as in v1.30.4+rke2r1, or an RKE1 join command.")
}
