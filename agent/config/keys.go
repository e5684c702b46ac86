package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
)

// keys maps each config key to its setter. Maps merge across sources; everything else is replaced.
func (s *Settings) keys() map[string]func(value) error {
	return map[string]func(value) error{
		"joinCommand":        replacing(&s.commandFile, s.setCommand),
		"joinCommandFile":    replacing(&s.command, filePath(&s.commandFile)),
		"roles":              list(&s.Roles),
		"nodeName":           s.setNodeName,
		"address":            addressList(&s.address),
		"internalAddress":    addressList(&s.internalAddress),
		"labels":             pairs(s.labels),
		"taints":             list(&s.Taints),
		"env":                pairs(s.Env),
		"caFile":             filePath(&s.CAFile),
		"images":             list(&s.Images),
		"imageLists":         filePaths(&s.imageLists),
		"imageArchives":      filePaths(&s.ImageArchives),
		"imageChecksums":     filePaths(&s.checksumFiles),
		"defaultRegistry":    text(&s.DefaultRegistry),
		"token":              replacing(&s.tokenFile, text((*string)(&s.Token))),
		"tokenFile":          replacing((*string)(&s.Token), filePath(&s.tokenFile)),
		"apiToken":           replacing(&s.apiTokenFile, text((*string)(&s.APIToken))),
		"apiTokenFile":       replacing((*string)(&s.APIToken), filePath(&s.apiTokenFile)),
		"cluster":            text(&s.Cluster),
		"server":             text(&s.Server),
		"caChecksum":         text(&s.CAChecksum),
		"kubernetesVersion":  text(&s.KubernetesVersion),
		"dockerVersions":     list(&s.DockerVersions),
		"registries":         s.setRegistries,
		"cleanup":            oneOf(&s.Cleanup, CleanupAuto, CleanupNever, CleanupForce),
		"wait":               oneOf(&s.Wait, WaitJoined, WaitReady),
		"ignoreChecks":       list(&s.IgnoreChecks),
		"extraChecks":        list(&s.ExtraChecks),
		"fixes":              list(&s.Fixes),
		"strict":             toggle(&s.Strict),
		"prefetch":           toggle(&s.Prefetch),
		"jitter":             duration(&s.Jitter, 0),
		"timeout":            duration(&s.Timeout, time.Millisecond),
		"settleTime":         duration(&s.SettleTime, 100*time.Millisecond),
		"drainTimeout":       duration(&s.DrainTimeout, 0),
		"kubeletHealthURL":   text(&s.KubeletHealthURL),
		"lease.kubeconfig":   filePath(&s.Lease.Kubeconfig),
		"lease.token":        replacing(&s.Lease.tokenFile, text((*string)(&s.Lease.Token))),
		"lease.tokenFile":    replacing((*string)(&s.Lease.Token), filePath(&s.Lease.tokenFile)),
		"lease.namespace":    text(&s.Lease.Namespace),
		"lease.duration":     duration(&s.Lease.Duration, time.Second),
		"lease.storeTimeout": duration(&s.Lease.StoreTimeout, 100*time.Millisecond),

		"report.store":            toggle(&s.Report.store),
		"report.textfileDir":      filePath(&s.Report.TextfileDir),
		"report.webhook":          text((*string)(&s.Report.Webhook)),
		"report.webhookTokenFile": filePath(&s.Report.webhookTokenFile),
	}
}

// sections are the keys that only group others: "lease: {token: x}" sets lease.token.
var sections = []string{"lease", "report"}

// IsKey reports whether name is a key of the config, such as "roles", "lease" or "lease.namespace".
func IsKey(name string) bool {
	_, ok := new(Settings).keys()[name]
	return ok || slices.Contains(sections, name)
}

// alternatives are pairs of keys that set the same thing in two ways. One source may give only one key of a pair.
var alternatives = [][2]string{{"joinCommand", "joinCommandFile"}, {"token", "tokenFile"}, {"apiToken", "apiTokenFile"}, {"lease.token", "lease.tokenFile"}}

// replacing returns a setter that also clears the key's alternative, so that a later source wins in either form.
func replacing(alternative *string, set func(value) error) func(value) error {
	return func(v value) error {
		*alternative = ""
		return set(v)
	}
}

func (s *Settings) setCommand(v value) error {
	if v.Kind == yaml.SequenceNode {
		// This is cloud-init's list form. The command parser takes it as text, in YAML's flow style.
		flow := *v.Node
		flow.Style = yaml.FlowStyle
		out, err := yaml.Marshal(&flow)
		s.command = string(out)
		return err
	}
	if err := text(&s.command)(v); err != nil {
		return err
	}
	if s.command == "" {
		return errors.New("the join command is empty")
	}
	return nil
}

func (s *Settings) setNodeName(v value) error {
	err := text(&s.nodeName)(v)
	s.nodeName = nameTemplateOf(s.nodeName)
	return err
}

// registryKeys maps each key of one entry in "registries" to its setter.
func registryKeys(r *Registry, passwordFile *string) map[string]func(value) error {
	return map[string]func(value) error{
		"username":     text(&r.Username),
		"password":     text((*string)(&r.Password)),
		"passwordFile": filePath(passwordFile),
		"caFile":       filePath(&r.CAFile),
		"mirror":       text(&r.Mirror),
	}
}

func (s *Settings) setRegistries(v value) error {
	return v.entries(func(registry string, v value) error {
		if registry == "mirrors" || registry == "configs" {
			return errors.New("this is the format of RKE2's and K3s's registries.yaml, which nodegate reads from its usual place; " +
				"here, each key is a registry's host")
		}
		login := s.Registries[registry]
		var file string
		seen := map[string]bool{}
		fields := registryKeys(&login, &file)
		err := v.entries(func(key string, v value) error {
			set, ok := fields[key]
			if !ok {
				return fmt.Errorf("line %d: %w", v.Line, unknownKey(key, slices.Collect(maps.Keys(fields))))
			}
			seen[key] = true
			return set(v)
		})
		if seen["password"] && file != "" {
			s.warn("registries: %s: password is not used, since passwordFile is set too", registry)
		}
		if err == nil && file != "" {
			login.Password, err = readSecret(file)
		}
		if err == nil && (login.Username == "") != (login.Password == "") {
			err = errors.New("needs a username, and a password or passwordFile")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", registry, err)
		}
		s.Registries[registry] = login
		return nil
	})
}
