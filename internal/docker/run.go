package docker

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/go-units"

	"github.com/nodegate/nodegate/internal/secret"
)

// This file turns the options of "docker run" into a request to the engine.

// RunOption is one option under its long name, without dashes. A switch has the value "true" or "false".
type RunOption struct{ Name, Value string }

// String gives the option as it is typed, with any password masked.
func (o RunOption) String() string {
	if IsRunSwitch(o.Name) && o.Value == "true" {
		return "--" + o.Name
	}
	if key, value, ok := strings.Cut(o.Value, "="); ok {
		return "--" + o.Name + "=" + key + "=" + secret.RedactVariable(key, value)
	}
	return "--" + o.Name + "=" + o.Value
}

// RunSpec is a container to create.
type RunSpec struct {
	Name   string
	Config container.Config
	Host   container.HostConfig
}

// BuildRun applies the options in order.
func BuildRun(options []RunOption) (*RunSpec, error) {
	s := &RunSpec{Config: container.Config{Labels: map[string]string{}}}
	for _, o := range options {
		if err := s.apply(o); err != nil {
			return nil, fmt.Errorf("docker option --%s: %w", o.Name, err)
		}
	}
	if s.Host.AutoRemove && !s.Host.RestartPolicy.IsNone() {
		return nil, errors.New("docker options --rm and --restart conflict")
	}
	return s, nil
}

// IsRunSwitch reports whether the option takes no value.
func IsRunSwitch(name string) bool {
	switch name {
	case "detach", "interactive", "tty", "quiet", "privileged", "rm", "init", "read-only":
		return true
	}
	return false
}

func (s *RunSpec) apply(o RunOption) error {
	h := &s.Host
	if IsRunSwitch(o.Name) {
		return s.applySwitch(o)
	}
	if text := s.textField(o.Name); text != nil {
		*text = o.Value
		return nil
	}
	if list := s.listField(o.Name); list != nil {
		*list = append(*list, o.Value)
		return nil
	}
	var err error
	switch o.Name {
	case "pull", "platform":
		// The images phase pulls what is missing, for the engine's own platform.
	case "restart":
		h.RestartPolicy, err = restartPolicy(o.Value)
	case "label":
		put(&s.Config.Labels, o.Value, "=")
	case "log-opt":
		put(&h.LogConfig.Config, o.Value, "=")
	case "sysctl":
		put(&h.Sysctls, o.Value, "=")
	case "tmpfs":
		put(&h.Tmpfs, o.Value, ":")
	case "add-host":
		// The engine knows only the form with a colon.
		h.ExtraHosts = append(h.ExtraHosts, strings.Replace(o.Value, "=", ":", 1))
	case "volume":
		if strings.Contains(o.Value, ":") {
			h.Binds = append(h.Binds, o.Value)
		} else {
			h.Mounts = append(h.Mounts, mount.Mount{Type: mount.TypeVolume, Target: o.Value})
		}
	case "mount":
		var m mount.Mount
		m, err = parseMount(o.Value)
		h.Mounts = append(h.Mounts, m)
	case "memory":
		h.Memory, err = units.RAMInBytes(o.Value)
	case "memory-reservation":
		h.MemoryReservation, err = units.RAMInBytes(o.Value)
	case "shm-size":
		h.ShmSize, err = units.RAMInBytes(o.Value)
	case "cpu-shares":
		h.CPUShares, err = strconv.ParseInt(o.Value, 10, 64)
	case "oom-score-adj":
		h.OomScoreAdj, err = strconv.Atoi(o.Value)
	case "cpus":
		var cpus float64
		cpus, err = strconv.ParseFloat(o.Value, 64)
		h.NanoCPUs = int64(cpus * 1e9)
	case "ulimit":
		var limit *units.Ulimit
		limit, err = units.ParseUlimit(o.Value)
		h.Ulimits = append(h.Ulimits, limit)
	default:
		err = errors.New("unknown, or not one that nodegate can pass on")
	}
	return err
}

func (s *RunSpec) applySwitch(o RunOption) error {
	on, err := strconv.ParseBool(o.Value)
	if err != nil {
		return errors.New("takes no value")
	}
	// The other switches are about the caller's terminal, and the agent has none.
	switch o.Name {
	case "privileged":
		s.Host.Privileged = on
	case "rm":
		s.Host.AutoRemove = on
	case "init":
		s.Host.Init = &on
	case "read-only":
		s.Host.ReadonlyRootfs = on
	}
	return nil
}

func (s *RunSpec) textField(name string) *string {
	c, h := &s.Config, &s.Host
	return map[string]*string{
		"name": &s.Name, "hostname": &c.Hostname, "user": &c.User, "workdir": &c.WorkingDir,
		"network": (*string)(&h.NetworkMode), "pid": (*string)(&h.PidMode), "ipc": (*string)(&h.IpcMode),
		"uts": (*string)(&h.UTSMode), "userns": (*string)(&h.UsernsMode), "cgroupns": (*string)(&h.CgroupnsMode),
		"log-driver": &h.LogConfig.Type, "runtime": &h.Runtime, "cgroup-parent": &h.CgroupParent,
		"cpuset-cpus": &h.CpusetCpus,
	}[name]
}

func (s *RunSpec) listField(name string) *[]string {
	h := &s.Host
	return map[string]*[]string{
		"dns": &h.DNS, "dns-search": &h.DNSSearch, "dns-option": &h.DNSOptions,
		"cap-add": (*[]string)(&h.CapAdd), "cap-drop": (*[]string)(&h.CapDrop),
		"security-opt": &h.SecurityOpt, "volumes-from": &h.VolumesFrom, "group-add": &h.GroupAdd,
	}[name]
}

func put(into *map[string]string, pair, separator string) {
	if *into == nil {
		*into = map[string]string{}
	}
	key, value, _ := strings.Cut(pair, separator)
	(*into)[key] = value
}

func restartPolicy(text string) (container.RestartPolicy, error) {
	name, count, counted := strings.Cut(text, ":")
	policy := container.RestartPolicy{Name: container.RestartPolicyMode(name)}
	if counted {
		n, err := strconv.Atoi(count)
		if err != nil {
			return policy, fmt.Errorf("%s is not a retry count", secret.Quote(count))
		}
		policy.MaximumRetryCount = n
	}
	return policy, container.ValidateRestartPolicy(policy)
}

func parseMount(text string) (mount.Mount, error) {
	m := mount.Mount{Type: mount.TypeVolume}
	for field := range strings.SplitSeq(text, ",") {
		key, value, _ := strings.Cut(field, "=")
		switch key {
		case "type":
			m.Type = mount.Type(value)
		case "source", "src":
			m.Source = value
		case "target", "destination", "dst":
			m.Target = value
		case "readonly", "ro":
			m.ReadOnly = value != "false" && value != "0"
		case "bind-propagation":
			m.BindOptions = &mount.BindOptions{Propagation: mount.Propagation(value)}
		default:
			return m, fmt.Errorf("field %s is not one that nodegate can pass on", secret.Quote(key))
		}
	}
	if m.Target == "" {
		return m, errors.New("no target")
	}
	return m, nil
}
