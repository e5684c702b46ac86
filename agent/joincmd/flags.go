package joincmd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/preflight/role"
)

var shortFlags = map[string]string{
	"-s": "--server", "-t": "--token", "-c": "--ca-checksum", "-a": "--all-roles", "-e": "--etcd",
	"-p": "--controlplane", "-w": "--worker", "-n": "--node-name", "-i": "--internal-address",
	"-l": "--label", "-d": "--debug", "-r": "--no-register", "-o": "--only-write-certs",
}

// readAgentArgs reads the variables and then the flags, which the RKE1 agent and the installer mostly share.
func (c *Command) readAgentArgs(args []string) error {
	var errs []error
	noRoles := c.take("CATTLE_ROLE_NONE") == "true"
	c.readVariables()
	if c.take("CATTLE_WRITE_CERT_ONLY") == "true" || c.take("CATTLE_AGENT_CONNECT") == "true" {
		errs = append(errs, errors.New("with CATTLE_WRITE_CERT_ONLY or CATTLE_AGENT_CONNECT the agent does not register a node; remove the variable"))
	}
	for len(args) > 0 {
		flag, value, attached := strings.Cut(args[0], "=")
		args = args[1:]
		if long, ok := shortFlags[flag]; ok {
			flag = long
		}
		if set := c.valueFlag(flag); set != nil {
			given := attached
			if !attached && len(args) > 0 && !strings.HasPrefix(args[0], "-") {
				value, args, given = args[0], args[1:], true
			}
			// Rancher's scripts take "" for an optional value, and wrappers pass it, as in --ca-checksum "" for a public CA.
			if !given || value == "" && (flag == "--server" || flag == "--token") {
				errs = append(errs, fmt.Errorf("the value of %s is empty", flag))
			}
			set(value)
			continue
		}
		switch flag {
		case "--" + role.Etcd, "--" + role.ControlPlane, "--" + role.Worker:
			c.Roles = append(c.Roles, flag[2:])
		case "--all-roles":
			c.Roles = append(c.Roles, role.All()...)
		case "--no-roles":
			noRoles = true
		case "--debug":
			// Pass the variable on instead of the flag, which would make the agent log its token.
			c.Env["CATTLE_DEBUG"] = "true"
		case "--no-register", "--only-write-certs":
			errs = append(errs, fmt.Errorf("with %s the agent does not register a node; remove the flag", flag))
		default:
			errs = append(errs, errUnknownWord(flag))
			// The words up to the next flag may be its value, and a secret.
			for len(args) > 0 && !strings.HasPrefix(args[0], "-") {
				args = args[1:]
			}
			continue
		}
		if attached {
			errs = append(errs, fmt.Errorf("%s takes no value", flag))
		}
	}
	if noRoles {
		c.Roles = nil
	}
	return fault.List(errs...)
}

func errUnknownWord(word string) error {
	if strings.HasPrefix(word, "-") {
		return fmt.Errorf("unknown flag %s", secret.Quote(word))
	}
	return fmt.Errorf("%s follows no flag that takes a value", secret.Quote(word))
}

func (c *Command) valueFlag(flag string) func(string) {
	switch flag {
	case "--server":
		return func(v string) { c.Server = v }
	case "--token":
		return func(v string) { c.Token = secret.Value(v) }
	case "--ca-checksum":
		return func(v string) { c.CAChecksum = v }
	case "--node-name":
		return func(v string) { c.NodeName = v }
	case "--address":
		return func(v string) { c.Address = v }
	case "--internal-address":
		return func(v string) { c.InternalAddress = v }
	case "--label":
		return func(v string) { c.Labels = append(c.Labels, commaList(v)...) }
	case "--taint", "--taints":
		return func(v string) { c.Taints = append(c.Taints, commaList(v)...) }
	}
	return nil
}

var variableFlags = []struct{ variable, flag string }{
	{"CATTLE_SERVER", "--server"}, {"CATTLE_TOKEN", "--token"}, {"CATTLE_CA_CHECKSUM", "--ca-checksum"},
	{"CATTLE_NODE_NAME", "--node-name"}, {"CATTLE_ADDRESS", "--address"}, {"CATTLE_INTERNAL_ADDRESS", "--internal-address"},
	{"CATTLE_LABELS", "--label"}, {"CATTLE_NODE_LABEL", "--label"}, {"CATTLE_TAINTS", "--taints"}, {"CATTLE_NODE_TAINTS", "--taints"},
}

func (c *Command) readVariables() {
	for _, v := range variableFlags {
		if value := c.take(v.variable); value != "" {
			c.valueFlag(v.flag)(value)
		}
	}
	c.Roles = commaList(c.take("CATTLE_ROLE"))
	for _, name := range role.All() {
		if c.take("CATTLE_ROLE_"+strings.ToUpper(name)) == "true" {
			c.Roles = append(c.Roles, name)
		}
	}
}

// take returns a variable and removes it from Env, so that Env keeps only those that go to the agent unchanged.
func (c *Command) take(name string) string {
	value := c.Env[name]
	delete(c.Env, name)
	return value
}

func commaList(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}
