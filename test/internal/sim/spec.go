package sim

import (
	"cmp"
	"strings"
	"time"
)

// Spec is the part of an RKE2 or K3s cluster's settings that a test can choose. Its zero value is Rancher's default.
type Spec struct {
	DataDirectories DataDirectories
	// Registry is system-default-registry in machineGlobalConfig.
	Registry string
	// Selectors is machineSelectorConfig.
	Selectors []SelectorConfig

	// Config adds keys to 50-rancher.yaml in every plan, or replaces them. Secrets in it are the test's own to look for.
	Config map[string]string
	// Registries is the registries.yaml that the cluster's registry settings give. The agent then gets a copy of its own.
	Registries string
	// Probes, unless it is nil, keeps only the probes of these names in every plan.
	Probes []string
	// RealProbes stops the simulator from inventing probe results. The agent on each host then runs the probes.
	RealProbes bool
	// ProbePeriod replaces the 5 s between real probes. A failed plan is tried again after six periods.
	ProbePeriod time.Duration
}

// DataDirectories is rkeConfig.dataDirectories.
type DataDirectories struct {
	Distribution string `json:"k8sDistro,omitempty"`
	Provisioning string `json:"provisioning,omitempty"`
	SystemAgent  string `json:"systemAgent,omitempty"`
}

// SelectorConfig sets system-default-registry for Machines with some labels, or with nil labels for all Machines.
type SelectorConfig struct {
	MatchLabels map[string]string
	Registry    string
}

// Configure replaces the cluster's Spec. Machines that already have a plan get a new one if it differs.
func (c *Cluster) Configure(spec Spec) { c.locked(func() { c.spec = spec }) }

func (c *Cluster) distribution() string {
	if strings.Contains(c.Version, "k3s") {
		return "k3s"
	}
	return "rke2"
}

func (c *Cluster) dataDir() string {
	return cmp.Or(c.spec.DataDirectories.Distribution, "/var/lib/rancher/"+c.distribution())
}

// registry is the prefix of the installer image. A selector's registry counts only if it selects every Machine.
func (c *Cluster) registry() string {
	registry := c.spec.Registry
	for _, selector := range c.spec.Selectors {
		if selector.MatchLabels == nil {
			registry = cmp.Or(registry, selector.Registry)
		}
	}
	return cmp.Or(registry, c.server.options.DefaultRegistry)
}
