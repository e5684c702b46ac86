// Package config gathers the settings from files, variables, flags and the join command.
package config

import (
	"cmp"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/internal/secret"
)

// The values of Settings.Cleanup.
const (
	CleanupAuto  = "auto"
	CleanupNever = "never"
	CleanupForce = "force"
)

// The values of Settings.Wait. An empty one means WaitJoined.
const (
	WaitJoined = "joined"
	WaitReady  = "ready"
)

// Sources says where settings come from.
type Sources struct {
	Root hostfs.Root
	// File replaces the default config file.
	File    string
	Environ []string
	Flags   []Flag
	Stdin   io.Reader
	// CommandOptional also makes the roles optional.
	CommandOptional bool
}

// Flag is a setting given on the command line.
type Flag struct{ Name, Key, Value string }

// Settings is the validated result. Its tags, which Key explains, are the only list of the config's keys.
type Settings struct {
	Root hostfs.Root
	// DockerHost is the variable DOCKER_HOST.
	DockerHost string

	Command     secret.Value `key:"joinCommand" secret:"command"`
	CommandFile string       `key:"joinCommandFile" file:"command" credential:"join-command"`
	// Only the join command sets these.
	Method, AgentImage string
	DockerOptions      []docker.RunOption

	Server     string            `key:"server"`
	Token      secret.Value      `key:"token" secret:"token"`
	TokenFile  string            `key:"tokenFile" file:"token" credential:"token"`
	CAChecksum string            `key:"caChecksum"`
	CAFile     string            `key:"caFile" file:"data"`
	Roles      []string          `key:"roles"`
	Taints     []string          `key:"taints"`
	Env        map[string]string `key:"env"`

	// These depend on the host; Node resolves them.
	NameTemplate        string            `key:"nodeName"`
	AddressSpec         string            `key:"address" list:"joined"`
	InternalAddressSpec string            `key:"internalAddress" list:"joined"`
	LabelTemplates      map[string]string `key:"labels"`

	Images        []string `key:"images"`
	ImageLists    []string `key:"imageLists" file:"data"`
	ImageArchives []string `key:"imageArchives" file:"archive"`
	ChecksumFiles []string `key:"imageChecksums" file:"data"`
	// ArchiveChecksums holds the SHA-256, in hex, that each of ImageArchives must have. It is "" where none was given.
	ArchiveChecksums map[string]string
	Registries       map[string]Registry `key:"registries"`
	// DefaultRegistry is Rancher's system-default-registry.
	DefaultRegistry string `key:"defaultRegistry"`

	// With APIToken and Cluster, the join command is looked up, and Method is empty until UseCommand.
	APIToken          secret.Value `key:"apiToken" secret:"token"`
	APITokenFile      string       `key:"apiTokenFile" file:"token" credential:"api-token"`
	Cluster           string       `key:"cluster"`
	KubernetesVersion string       `key:"kubernetesVersion"`
	DockerVersions    []string     `key:"dockerVersions"`

	Cleanup      string   `key:"cleanup" oneOf:"auto, never, force"`
	Wait         string   `key:"wait" oneOf:"joined, ready"`
	IgnoreChecks []string `key:"ignoreChecks"`
	// ExtraChecks names the optional sets of checks to run, and Fixes the checks whose optional fixes a join may apply.
	ExtraChecks []string `key:"extraChecks"`
	Fixes       []string `key:"fixes"`
	// Strict makes a check's warning a failure.
	Strict bool `key:"strict"`
	// Replace lets a join remove a node of its name that has been down for ReplaceDelay.
	Replace      bool          `key:"replace"`
	ReplaceAfter time.Duration `key:"replaceAfter" least:"1s"`
	// Prefetch lets a join pull the cluster's own images ahead of the cluster.
	Prefetch         bool          `key:"prefetch"`
	Jitter           time.Duration `key:"jitter"`
	Timeout          time.Duration `key:"timeout" least:"1ms"`
	SettleTime       time.Duration `key:"settleTime" least:"100ms"`
	DrainTimeout     time.Duration `key:"drainTimeout"`
	KubeletHealthURL string        `key:"kubeletHealthURL"`
	Lease            Lease         `key:"lease"`
	Report           Report        `key:"report"`

	// MissingCredential is set if the config leaves the join token, or the API token that looks it up, to a credential which
	// this run was not given. It is the error for a step that needs the join token.
	MissingCredential error
	// Warnings are about input that was not used, or that is unlikely to mean what was intended.
	Warnings []string

	rolesOptional, jitterGiven bool
	// clusterTyped is set if a flag names the cluster, in which case this very run is meant to look it up.
	clusterTyped bool
}

// Registry is how to use one registry.
type Registry struct {
	Username     string       `key:"username" json:"username,omitempty"`
	Password     secret.Value `key:"password" secret:"password" json:"-"`
	PasswordFile string       `key:"passwordFile" file:"password" json:"-"`
	CAFile       string       `key:"caFile" file:"data" json:"caFile,omitempty"`
	// Mirror, a host with an optional path, is tried first.
	Mirror string `key:"mirror" json:"mirror,omitempty"`
}

// Lease says where the registration slots are: in the kubeconfig's cluster, or in Rancher's own with a token.
type Lease struct {
	Kubeconfig string        `key:"kubeconfig" file:"kubeconfig"`
	Token      secret.Value  `key:"token" secret:"token"`
	TokenFile  string        `key:"tokenFile" file:"token" credential:"lease-token"`
	Namespace  string        `key:"namespace"`
	Duration   time.Duration `key:"duration" least:"1s"`
	// StoreTimeout is how long the store may stay out of reach.
	StoreTimeout time.Duration `key:"storeTimeout" least:"100ms"`
}

// Enabled reports whether a store is configured.
func (l Lease) Enabled() bool { return l.Kubeconfig != "" || l.Token != "" }

// Defaults returns the settings with no source read.
func Defaults(root hostfs.Root) *Settings {
	return &Settings{
		Root:             root,
		DockerHost:       os.Getenv("DOCKER_HOST"),
		Env:              map[string]string{},
		Registries:       map[string]Registry{},
		Cleanup:          CleanupAuto,
		Wait:             WaitJoined,
		Prefetch:         true,
		Report:           Report{Store: true},
		Jitter:           10 * time.Second,
		Timeout:          30 * time.Minute,
		SettleTime:       15 * time.Second,
		DrainTimeout:     10 * time.Minute,
		KubeletHealthURL: "http://127.0.0.1:10248/healthz",
		Lease:            Lease{Namespace: "nodegate", Duration: 15 * time.Second, StoreTimeout: time.Minute},
		LabelTemplates:   map[string]string{},
	}
}

// AddressChosen reports whether the settings name the address, rather than leaving it to the default route.
func (s *Settings) AddressChosen() bool { return s.AddressSpec != "" }

// NameChosen reports whether the settings or the command give a node name.
func (s *Settings) NameChosen() bool { return s.NameTemplate != "" }

// JitterChosen reports whether a source has set the jitter.
func (s *Settings) JitterChosen() bool { return s.jitterGiven }

// Timing returns the durations that follow from the settle time.
func (s *Settings) Timing() retry.Timing { return retry.TimingFor(s.SettleTime) }

// ReplaceDelay returns how long a node must have been down before a host of its name may replace it.
func (s *Settings) ReplaceDelay() time.Duration { return cmp.Or(s.ReplaceAfter, s.Timing().Dead) }

// AgentEnv returns Env plus the proxy variables of this process that Env does not set in either case.
// nodegate connects with the same values, so that it and the agent take the same path to the server.
func (s *Settings) AgentEnv() map[string]string {
	env := maps.Clone(s.Env)
	for _, upper := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"} {
		names := []string{upper, strings.ToLower(upper)}
		if slices.ContainsFunc(names, func(name string) bool { _, set := s.Env[name]; return set }) {
			continue
		}
		for _, name := range names {
			if value := os.Getenv(name); value != "" {
				env[name] = value
			}
		}
	}
	return env
}

// Secrets lists what must never be printed.
func (s *Settings) Secrets() []secret.Value {
	secrets := []secret.Value{s.Token, s.Lease.Token, s.APIToken, s.Report.WebhookToken}
	for _, login := range s.Registries {
		secrets = append(secrets, login.Password)
	}
	for name, value := range s.AgentEnv() {
		secrets = append(secrets, secret.InVariable(name, value))
	}
	return secrets
}
