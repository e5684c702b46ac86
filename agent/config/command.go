package config

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/nodegate/nodegate/agent/joincmd"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// loadCommand reads the join command, and takes from it whatever the other sources have not set.
func (s *Settings) loadCommand(src Sources) error {
	text, err := s.command, error(nil)
	switch {
	case s.commandFile == "-":
		text, err = hostfs.DecodeText(src.Stdin)
	case s.commandFile != "":
		text, err = hostfs.ReadText(s.commandFile)
	case text == "" && (src.CommandOptional || s.Cluster != ""):
		return nil
	case text == "":
		return fault.Usage.New("command-missing", "no join command is set").
			Fix("Copy the registration command from Rancher, and give it with --command-file, or as joinCommand in " + defaultFile + ". " +
				credentialRemedy("join-command"))
	}
	if err != nil {
		return fmt.Errorf("join command: %w", err)
	}
	return s.mergeCommand(text)
}

// UseCommand completes the settings with a join command that was looked up in Rancher's API, and validates them again.
func (s *Settings) UseCommand(text string) error {
	s.MissingCredential = nil
	err := s.mergeCommand(text)
	if err == nil {
		err = s.validate()
	}
	if err != nil {
		return s.usageError(fmt.Errorf("the command from Rancher's API: %w", err))
	}
	return nil
}

// mergeCommand parses a join command and merges it into the settings. Where both give a value, the settings win.
func (s *Settings) mergeCommand(text string) error {
	c, err := joincmd.Parse(text)
	if err != nil {
		return fault.Usage.New("command-invalid", "join command: %w", err)
	}

	s.Method = c.Method
	s.Server = cmp.Or(s.Server, c.Server)
	s.Token = cmp.Or(s.Token, c.Token)
	s.CAChecksum = cmp.Or(s.CAChecksum, c.CAChecksum)
	s.AgentImage, s.DockerOptions = c.Image, c.DockerOptions
	s.nodeName = cmp.Or(s.nodeName, c.NodeName)
	s.address = cmp.Or(s.address, c.Address)
	s.internalAddress = cmp.Or(s.internalAddress, c.InternalAddress)
	if len(s.Roles) == 0 {
		s.Roles = c.Roles
	}
	s.Taints = append(c.Taints, s.Taints...)

	labels := map[string]string{}
	for _, label := range c.Labels {
		key, value, _ := strings.Cut(label, "=")
		labels[key] = value
	}
	maps.Copy(labels, s.labels)
	s.labels = labels
	maps.Copy(c.Env, s.Env)
	s.Env = c.Env
	for _, l := range c.Logins {
		if r := s.Registries[l.Registry]; r.Username == "" {
			r.Username, r.Password = l.Username, l.Password
			s.Registries[l.Registry] = r
		}
	}
	return nil
}
