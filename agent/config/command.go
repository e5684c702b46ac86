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

// readCommand reads the join command, and takes from it whatever the other sources have not set.
func (l *loader) readCommand() (err error) {
	s := l.settings
	var text string
	switch {
	case s.CommandFile == "-":
		text, err = hostfs.DecodeText(l.src.Stdin)
	case s.CommandFile != "":
		text, err = hostfs.ReadText(s.CommandFile)
	case s.Command != "":
		// A flag or a variable may hold a file's bytes, as with --command "$(cat FILE)".
		text, err = hostfs.DecodeText(strings.NewReader(string(s.Command)))
	case l.src.CommandOptional || s.Cluster != "":
		return nil
	default:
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
		err = validate(s)
	}
	if err != nil {
		return s.usageError(fmt.Errorf("the command from Rancher's API: %w", err))
	}
	return nil
}

// mergeCommand parses a join command and merges it into the settings. Where both give a value, the settings win.
func (s *Settings) mergeCommand(text string) error {
	c, err := joincmd.Parse(text)
	if c != nil {
		s.merge(c)
	}
	if err == nil {
		return nil
	}
	if c != nil {
		// Judge the values too, so that one run lists everything. A missing role may only follow from a misspelt flag.
		s.rolesOptional = true
		err = fault.List(err, validate(s))
	}
	refused := fault.Usage.New("command-invalid", "join command: %w", err)
	return refused.Fix("Give the command from the cluster's Registration tab, with its values filled in. Run any other commands before nodegate.")
}

func (s *Settings) merge(c *joincmd.Command) {
	s.Method = c.Method
	s.Server = cmp.Or(s.Server, c.Server)
	s.Token = cmp.Or(s.Token, c.Token)
	s.CAChecksum = cmp.Or(s.CAChecksum, c.CAChecksum)
	s.AgentImage, s.DockerOptions = c.Image, c.DockerOptions
	s.NameTemplate = cmp.Or(s.NameTemplate, c.NodeName)
	s.AddressSpec = cmp.Or(s.AddressSpec, c.Address)
	s.InternalAddressSpec = cmp.Or(s.InternalAddressSpec, c.InternalAddress)
	if len(s.Roles) == 0 {
		s.Roles = c.Roles
	}
	s.Taints = append(c.Taints, s.Taints...)

	labels := map[string]string{}
	for _, label := range c.Labels {
		key, value, _ := strings.Cut(label, "=")
		labels[key] = value
	}
	maps.Copy(labels, s.LabelTemplates)
	s.LabelTemplates = labels
	maps.Copy(c.Env, s.Env)
	s.Env = c.Env
	for _, l := range c.Logins {
		if r := s.Registries[l.Registry]; r.Username == "" {
			r.Username, r.Password = l.Username, l.Password
			s.Registries[l.Registry] = r
		}
	}
}
