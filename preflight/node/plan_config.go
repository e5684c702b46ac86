package node

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// Config holds the settings of RKE2 or K3s that nodegate acts on. Any of them may be empty.
type Config struct {
	// DataDir is the distribution's data directory. It is empty only if the distribution is not known.
	DataDir string
	// Server is the URL through which the host joins. The cluster's first server has none.
	Server   string
	NodeName string
	// NodeIPs are the addresses that the kubelet is told to use.
	NodeIPs []string
	// ExternalIPs are the node's external addresses, and AdvertiseAddress is the one that its API server gives out.
	ExternalIPs      []string
	AdvertiseAddress string
	CloudProvider    string
	// Profile is RKE2's hardening profile, such as "cis".
	Profile               string
	ProtectKernelDefaults bool
	// Registry is the setting system-default-registry.
	Registry string
	// RegistriesFile is the setting private-registry, and NoDefaultEndpoint is disable-default-registry-endpoint.
	RegistriesFile    string
	NoDefaultEndpoint bool
	// HasToken means that a token for joining a cluster is set.
	HasToken bool
	// Token is that token, unless it is in a file of its own.
	Token secret.Value
	// OwnSnapshotter means that the distribution's containerd will not use overlayfs, or that another runtime takes its place.
	OwnSnapshotter bool
	// ResolvConf is the file that the kubelet is told to give pods.
	ResolvConf string
	// Network holds only what is set. NetworkFor adds the defaults.
	Network Network
	// FlannelInterface is the card that Flannel is told to use on K3s.
	FlannelInterface string
	// OwnVPN means that K3s brings up a VPN, through which it reaches its server.
	OwnVPN bool
	// SELinux means that containerd is told to label containers.
	SELinux bool
	// KubeletArgs maps the kubelet's extra flags, without their dashes, to their values.
	KubeletArgs map[string]string
}

// values is a setting, which may be written as one scalar or as a list of strings.
type values []string

func (v *values) UnmarshalJSON(raw []byte) error {
	var one string
	switch {
	case json.Unmarshal(raw, (*[]string)(v)) == nil:
	case json.Unmarshal(raw, &one) == nil:
		*v = values{one}
	default:
		*v = values{string(raw)}
	}
	return nil
}

// configFrom reads the distribution's config out of a set of files. The distribution reads config.yaml and then
// config.yaml.d in the order of the names, which is the order of the sorted paths. A later value replaces an earlier one.
func (p *Plan) configFrom(files map[string]string) Config {
	if p.Distribution == "" {
		return Config{}
	}
	settings := map[string]values{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if name == p.configFile() || path.Dir(name) == p.configFile()+".d" {
			// A file that does not parse gives no settings. The distribution will name it when it starts.
			_ = yaml.Unmarshal([]byte(files[name]), &settings)
		}
	}
	text := func(key string) string { return strings.Join(settings[key], ",") }
	kubeletArgs := map[string]string{}
	for _, arg := range slices.Concat(settings["kubelet-arg"], settings["kubelet-arg+"]) {
		name, value, hasValue := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		if !hasValue {
			value = "true"
		}
		kubeletArgs[name] = value
	}
	dir := cmp.Or(text("data-dir"), p.Env[strings.ToUpper(p.Distribution)+"_DATA_DIR"])
	if !path.IsAbs(dir) {
		dir = "/var/lib/rancher/" + p.Distribution
	}
	return Config{
		DataDir: path.Clean(dir), Server: text("server"), NodeName: text("node-name"),
		NodeIPs: splitList(text("node-ip")), ExternalIPs: splitList(text("node-external-ip")),
		AdvertiseAddress: text("advertise-address"), CloudProvider: text("cloud-provider-name"),
		Network: networkFrom(text), FlannelInterface: text("flannel-iface"), OwnVPN: text("vpn-auth")+text("vpn-auth-file") != "",
		Token: secret.Value(text("token")), SELinux: text("selinux") == "true", KubeletArgs: kubeletArgs,
		Profile: text("profile"), ProtectKernelDefaults: text("protect-kernel-defaults") == "true",
		Registry: text("system-default-registry"), HasToken: text("token")+text("token-file") != "", ResolvConf: text("resolv-conf"),
		RegistriesFile: text("private-registry"), NoDefaultEndpoint: text("disable-default-registry-endpoint") == "true",
		OwnSnapshotter: cmp.Or(text("snapshotter"), "overlayfs") != "overlayfs" || text("container-runtime-endpoint") != "" || text("docker") == "true",
	}
}

func splitList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}

// Given returns the settings as Rancher gave them, without those in the host's own files.
func (p *Plan) Given() Config { return p.configFrom(p.Files) }

func (p *Plan) configFile() string { return "/etc/rancher/" + p.Distribution + "/config.yaml" }

// hostFiles reads the distribution's config files as they are on the host now.
func (p *Plan) hostFiles(root hostfs.Root) map[string]string {
	files := map[string]string{}
	for _, name := range append(root.Match(p.configFile()+".d/*.y*ml"), p.configFile()) {
		files[name] = root.Text(name)
	}
	return files
}

// OnHost returns a copy of the plan with the Config that the distribution will really have. The host's own config files
// can add to the plan's settings, or override them.
func (p *Plan) OnHost(root hostfs.Root) *Plan {
	files := p.hostFiles(root)
	maps.Copy(files, p.Files)
	merged := *p
	merged.Config = p.configFrom(files)
	return &merged
}

// PrivateRegistries lists the files that the host's own config gives RKE2 or K3s in place of registries.yaml.
func PrivateRegistries(root hostfs.Root) (files []string) {
	for _, distribution := range []string{"rke2", "k3s"} {
		for _, text := range (&Plan{Distribution: distribution}).hostFiles(root) {
			var settings struct {
				File string `json:"private-registry"`
			}
			if yaml.Unmarshal([]byte(text), &settings) == nil && path.IsAbs(settings.File) {
				files = append(files, settings.File)
			}
		}
	}
	return files
}

// ReadConfig returns what a plan has left on the host: the distribution, its Config and its config files. It needs no
// server. On a host to which no plan has been applied, the result is empty.
func ReadConfig(root hostfs.Root) *Plan {
	for _, distribution := range []string{"rke2", "k3s"} {
		p := &Plan{Distribution: distribution}
		if root.Exists(p.configFile() + ".d/50-rancher.yaml") {
			p.Files = p.hostFiles(root)
			registries := path.Dir(p.configFile()) + "/registries.yaml"
			p.Files[registries] = root.Text(registries)
			p.Config = p.configFrom(p.Files)
			return p
		}
	}
	return &Plan{}
}

// BrokenConfig names the first of the host's config files that the distribution could not read at its next start, or returns "".
func (p *Plan) BrokenConfig(root hostfs.Root) string {
	files := p.hostFiles(root)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if yaml.Unmarshal([]byte(files[name]), new(map[string]values)) != nil {
			return name
		}
	}
	return ""
}
