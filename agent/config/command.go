package config

import (
	"cmp"
	"fmt"
	"maps"
	"strings"

	"github.com/nodegate/nodegate/agent/config/internal/joincmd"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/textfile"
)

// loadCommand parses the join command and puts it under the settings, which win.
func (s *Settings) loadCommand(src Sources) error {
	text, err := s.command, error(nil)
	switch {
	case s.commandFile == "-":
		text, err = textfile.Decode(src.Stdin)
	case s.commandFile != "":
		text, err = textfile.Read(s.commandFile)
	case text == "" && src.CommandOptional:
		return nil
	case text == "":
		return fault.New(fault.Usage, "no join command is set").
			Fix("Copy the registration command from Rancher, and give it with --command-file, or as joinCommand in " + defaultFile + ".")
	}
	if err != nil {
		return fmt.Errorf("join command: %w", err)
	}
	c, err := joincmd.Parse(text)
	if err != nil {
		return fmt.Errorf("join command: %w", err)
	}

	s.Method, s.Server, s.Token, s.CAChecksum = c.Method, c.Server, c.Token, c.CAChecksum
	s.AgentImage, s.DockerOptions = c.Image, c.DockerOptions
	s.nodeName = cmp.Or(s.nodeName, c.NodeName, "{short}")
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
		if _, set := s.Logins[l.Registry]; !set {
			s.Logins[l.Registry] = Login{Username: l.Username, Password: l.Password}
		}
	}
	return nil
}
