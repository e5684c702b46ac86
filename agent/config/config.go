// Package config gathers the settings from files, variables, flags and the join command.
package config

import (
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
)

// The join methods.
const (
	RKE1        = joincmd.RKE1
	SystemAgent = joincmd.SystemAgent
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

// Settings is the validated result.
type Settings struct {
	Root hostfs.Root
	// DockerHost is the variable DOCKER_HOST.
	DockerHost string

	Method     string
	Server     string
	Token      secret.Value
	CAChecksum string
	CAFile     string
	Roles      []string
	Taints     []string
	Env        map[string]string

	AgentImage    string
	DockerOptions []docker.RunOption
	Images        []string
	ImageArchives []string
	// ArchiveChecksums holds the SHA-256, in hex, that each of ImageArchives must have. It is "" where none was given.
	ArchiveChecksums map[string]string
	Registries       map[string]Registry
	// DefaultRegistry is Rancher's system-default-registry.
	DefaultRegistry string

	// With APIToken and Cluster, the join command is looked up, and Method is empty until UseCommand.
	APIToken          secret.Value
	Cluster           string
	KubernetesVersion string
	DockerVersions    []string

	Cleanup      string
	Wait         string
	IgnoreChecks []string
	// ExtraChecks names the optional sets of checks to run, and Fixes the checks whose optional fixes a join may apply.
	ExtraChecks, Fixes []string
	// Strict makes a check's warning a failure.
	Strict bool
	// Prefetch lets a join pull the cluster's own images ahead of the cluster.
	Prefetch         bool
	Jitter           time.Duration
	Timeout          time.Duration
	SettleTime       time.Duration
	DrainTimeout     time.Duration
	KubeletHealthURL string
	Lease            Lease
	Report           Report

	// MissingCredential is set if the config leaves the join token, or the API token that looks it up, to a credential which
	// this run was not given. It is the error for a step that needs the join token.
	MissingCredential error

	// Warnings are about input that was not used, or that is unlikely to mean what was intended.
	Warnings []string

	// These depend on the host; Node resolves them.
	nodeName, address, internalAddress string
	labels                             map[string]string

	command, commandFile, tokenFile, apiTokenFile string
	imageLists, checksumFiles                     []string
	rolesOptional                                 bool
	// clusterTyped is set if a flag names the cluster, in which case this very run is meant to look it up.
	clusterTyped bool

	// given holds each key that a source has set, and namedFiles each path that a setting has named.
	given, namedFiles map[string]bool
	strays            []stray
}

// Registry is how to use one registry.
type Registry struct {
	Username string
	Password secret.Value
	CAFile   string
	// Mirror, a host with an optional path, is tried first.
	Mirror string
}

// Lease says where the registration slots are: in the kubeconfig's cluster, or in Rancher's own with a token.
type Lease struct {
	Kubeconfig string
	Token      secret.Value
	Namespace  string
	Duration   time.Duration
	// StoreTimeout is how long the store may stay out of reach.
	StoreTimeout time.Duration

	tokenFile string
}

// Enabled reports whether a store is configured.
func (l Lease) Enabled() bool { return l.Kubeconfig != "" || l.Token != "" }

const defaultJitter = 10 * time.Second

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
		Report:           Report{store: true},
		Jitter:           defaultJitter,
		Timeout:          30 * time.Minute,
		SettleTime:       15 * time.Second,
		DrainTimeout:     10 * time.Minute,
		KubeletHealthURL: "http://127.0.0.1:10248/healthz",
		Lease:            Lease{Namespace: "nodegate", Duration: 15 * time.Second, StoreTimeout: time.Minute},
		labels:           map[string]string{},
		given:            map[string]bool{},
		namedFiles:       map[string]bool{},
	}
}

// AddressChosen reports whether the settings name the address, rather than leaving it to the default route.
func (s *Settings) AddressChosen() bool { return s.address != "" }

// NameChosen reports whether the settings or the command give a node name.
func (s *Settings) NameChosen() bool { return s.nodeName != "" }

// JitterChosen reports whether a source, or the program that made the settings, has set the jitter.
func (s *Settings) JitterChosen() bool { return s.given["jitter"] || s.Jitter != defaultJitter }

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
