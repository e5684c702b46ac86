package joincmd

import (
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/distribution/reference"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration"
)

var dockerAliases = map[string]string{
	"d": "detach", "i": "interactive", "t": "tty", "q": "quiet", "e": "env", "v": "volume", "l": "label",
	"h": "hostname", "u": "user", "w": "workdir", "m": "memory", "c": "cpu-shares", "p": "publish", "P": "publish-all",
	"net": "network", "dns-opt": "dns-option",
}

// parseDockerRun reads what follows "docker run". shellEnv fills in a bare "-e NAME".
func parseDockerRun(args []string, shellEnv map[string]string) (*Command, error) {
	c := &Command{Method: registration.RKE1, Env: map[string]string{}}
	options, args, err := splitDockerOptions(args)
	if err != nil {
		return nil, err
	}
	// Look at the image before the options, since another program's command has options that the agent's never has.
	if len(args) > 0 && isServerImage(args[0]) {
		return nil, errors.New("it starts a Rancher server, not a node's agent; copy the command from the cluster's Registration tab")
	}
	var errs []error
	for _, o := range options {
		switch o.Name {
		case "env":
			c.setVariable(o.Value, shellEnv)
		case "env-file":
			text, err := hostfs.ReadText(o.Value)
			if err != nil {
				errs = append(errs, fmt.Errorf("docker option --env-file: %w", err))
			}
			for line := range strings.Lines(text) {
				if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
					c.setVariable(line, shellEnv)
				}
			}
		default:
			// Each option is tried alone first, since BuildRun stops at the first that it refuses.
			if _, err := docker.BuildRun([]docker.RunOption{o}); err != nil {
				errs = append(errs, err)
			} else {
				c.DockerOptions = append(c.DockerOptions, o)
			}
		}
	}
	if _, err := docker.BuildRun(c.DockerOptions); err != nil {
		errs = append(errs, err)
	}
	if len(args) == 0 {
		return nil, fault.List(append(errs, errors.New("docker run names no agent image"))...)
	}
	if _, err := reference.ParseNormalizedNamed(args[0]); err != nil {
		// The words after it may be Docker's or the agent's, so they are not judged.
		return nil, fault.List(append(errs, fmt.Errorf("the agent image %s: %w", secret.Quote(args[0]), err))...)
	}
	c.Image = args[0]
	return c, fault.List(append(errs, c.readAgentArgs(args[1:]))...)
}

func isServerImage(name string) bool {
	image, err := reference.ParseNormalizedNamed(name)
	return err == nil && path.Base(reference.Path(image)) == "rancher"
}

func (c *Command) setVariable(pair string, shellEnv map[string]string) {
	name, value, ok := strings.Cut(pair, "=")
	if !ok {
		value, ok = shellEnv[name]
	}
	if ok {
		c.Env[name] = value
	}
}

// splitDockerOptions returns the options, and the words from the image on.
func splitDockerOptions(args []string) (options []docker.RunOption, rest []string, err error) {
	for len(args) > 0 && strings.HasPrefix(args[0], "-") && args[0] != "-" {
		word := args[0]
		args = args[1:]
		var name, value string
		var attached bool
		if long, ok := strings.CutPrefix(word, "--"); ok {
			name, value, attached = strings.Cut(long, "=")
		} else {
			name, value = word[1:2], strings.TrimPrefix(word[2:], "=")
			attached = value != ""
			if attached && word[2] != '=' && docker.IsRunSwitch(dockerAliases[name]) {
				// Several short options are joined, as in -dit. Put the rest back, to be read next.
				args, attached = append([]string{"-" + value}, args...), false
			}
		}
		if long, ok := dockerAliases[name]; ok {
			name = long
		}
		switch {
		case attached:
		case docker.IsRunSwitch(name), name == "publish-all":
			value = "true"
		case len(args) == 0:
			return nil, nil, fmt.Errorf("docker option %s needs a value", secret.Quote(word))
		default:
			value, args = args[0], args[1:]
		}
		options = append(options, docker.RunOption{Name: name, Value: value})
	}
	return options, args, nil
}

// login reads what follows "docker login".
func (s *script) login(args []string, piped string) error {
	l := Login{Registry: "docker.io", Password: secret.Value(piped)}
	for len(args) > 0 {
		flag, value, attached := strings.Cut(args[0], "=")
		args = args[1:]
		if !strings.HasPrefix(flag, "-") {
			l.Registry = flag
			continue
		}
		if flag == "--password-stdin" {
			continue
		}
		if !attached && len(args) > 0 {
			value, args = args[0], args[1:]
		}
		switch flag {
		case "-u", "--username":
			l.Username = value
		case "-p", "--password":
			l.Password = secret.Value(value)
		default:
			return errors.New("docker login has an option other than --username and --password")
		}
	}
	if l.Username == "" || l.Password == "" {
		return errors.New("docker login lacks a user name or a password")
	}
	s.logins = append(s.logins, l)
	return nil
}
