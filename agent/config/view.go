package config

import (
	"cmp"
	"maps"

	"github.com/nodegate/nodegate/internal/secret"
)

// View is the settings as "nodegate config" prints them. It prints no secret.
type View struct {
	Method              string              `json:"method"`
	Server              string              `json:"server"`
	TokenFingerprint    string              `json:"tokenFingerprint"`
	CAChecksum          string              `json:"caChecksum"`
	CAFile              string              `json:"caFile"`
	Roles               []string            `json:"roles"`
	NodeName            string              `json:"nodeName"`
	Address             string              `json:"address"`
	InternalAddress     string              `json:"internalAddress"`
	Labels              map[string]string   `json:"labels"`
	Taints              []string            `json:"taints"`
	AgentImage          string              `json:"agentImage,omitempty"`
	DockerOptions       []string            `json:"dockerOptions,omitempty"`
	Env                 map[string]string   `json:"env"`
	Images              []string            `json:"images"`
	Registries          map[string]Registry `json:"registries"`
	ImageArchives       []string            `json:"imageArchives,omitempty"`
	DefaultRegistry     string              `json:"defaultRegistry,omitempty"`
	Cluster             string              `json:"cluster,omitempty"`
	APITokenFingerprint string              `json:"apiTokenFingerprint,omitempty"`
	KubernetesVersion   string              `json:"kubernetesVersion,omitempty"`
	DockerVersions      []string            `json:"dockerVersions,omitempty"`
	Cleanup             string              `json:"cleanup"`
	Wait                string              `json:"wait"`
	IgnoreChecks        []string            `json:"ignoreChecks"`
	ExtraChecks         []string            `json:"extraChecks,omitempty"`
	Fixes               []string            `json:"fixes,omitempty"`
	Strict              bool                `json:"strict"`
	Replace             bool                `json:"replace"`
	ReplaceAfter        string              `json:"replaceAfter"`
	Prefetch            bool                `json:"prefetch"`
	Jitter              string              `json:"jitter"`
	Timeout             string              `json:"timeout"`
	SettleTime          string              `json:"settleTime"`
	DrainTimeout        string              `json:"drainTimeout"`
	KubeletHealthURL    string              `json:"kubeletHealthURL"`
	Lease               *leaseView          `json:"lease,omitempty"`
	Report              *reportView         `json:"report,omitempty"`
}

type leaseView struct {
	Kubeconfig       string `json:"kubeconfig,omitempty"`
	TokenFingerprint string `json:"tokenFingerprint,omitempty"`
	Namespace        string `json:"namespace"`
	Duration         string `json:"duration"`
	StoreTimeout     string `json:"storeTimeout"`
}

// View resolves what it can without the network, and shows the rest as it was set.
func (s *Settings) View() (View, error) {
	node, err := s.LocalNode("")
	if err != nil {
		return View{}, err
	}
	v := View{
		Method: s.Method, Server: s.Server, TokenFingerprint: fingerprint(s.Token),
		CAChecksum: s.CAChecksum, CAFile: s.CAFile, Roles: s.Roles,
		NodeName:        cmp.Or(node.Name, s.nameTemplate()),
		Address:         cmp.Or(node.Address, s.AddressSpec),
		InternalAddress: cmp.Or(node.InternalAddress, s.InternalAddressSpec),
		Labels:          node.Labels, Taints: notNil(s.Taints),
		AgentImage: s.AgentImage, Env: map[string]string{},
		Images: notNil(s.Images), Registries: maps.Clone(s.Registries),
		Cleanup: s.Cleanup, Wait: s.Wait, IgnoreChecks: notNil(s.IgnoreChecks),
		ExtraChecks: s.ExtraChecks, Fixes: s.Fixes, Strict: s.Strict, Prefetch: s.Prefetch,
		Replace: s.Replace, ReplaceAfter: s.ReplaceDelay().String(),
		Jitter: s.Jitter.String(), Timeout: s.Timeout.String(),
		SettleTime: s.SettleTime.String(), DrainTimeout: s.DrainTimeout.String(),
		KubeletHealthURL: s.KubeletHealthURL, Report: viewReport(s),
		ImageArchives: s.ImageArchives, DefaultRegistry: s.DefaultRegistry, Cluster: s.Cluster, APITokenFingerprint: fingerprint(s.APIToken),
		KubernetesVersion: s.KubernetesVersion, DockerVersions: s.DockerVersions,
	}
	for _, option := range s.DockerOptions {
		v.DockerOptions = append(v.DockerOptions, option.String())
	}
	for name, value := range s.Env {
		v.Env[name] = secret.RedactVariable(name, value)
	}
	if l := s.Lease; l.Enabled() {
		v.Lease = &leaseView{
			Kubeconfig: l.Kubeconfig, TokenFingerprint: fingerprint(l.Token), Namespace: l.Namespace,
			Duration: l.Duration.String(), StoreTimeout: l.StoreTimeout.String(),
		}
	}
	return v, nil
}

func fingerprint(token secret.Value) string {
	if token == "" {
		return ""
	}
	return token.Digest()[:8]
}

// notNil makes an empty list print as [] rather than null.
func notNil(items []string) []string { return append([]string{}, items...) }
