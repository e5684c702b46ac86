package config

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodegate/nodegate/internal/secret"
)

// This file expands the templates in node names, addresses and labels, such as "web-{ip}".

// errLater means that a field needs the network or the host's saved id, and so has no value until a join.
var errLater = errors.New("not known before the join")

// nameSource holds the values of a template's fields. An empty value is one that is not known yet.
type nameSource struct {
	Hostname string
	// HostsFile is the text of /etc/hosts.
	HostsFile string
	Address   string
	Random    string
	// Online allows DNS and cloud queries.
	Online bool
}

var field = regexp.MustCompile(`\{\w*\}`)

var shellForms = strings.NewReplacer(
	"$(hostname)", "{hostname}", "$(hostname -s)", "{short}", "$(hostname -f)", "{fqdn}",
	"$(hostname --short)", "{short}", "$(hostname --fqdn)", "{fqdn}",
)

// nameTemplateOf returns the template that a nodeName setting stands for.
func nameTemplateOf(setting string) string {
	if setting == "short" || setting == "fqdn" {
		return "{" + setting + "}"
	}
	return shellForms.Replace(setting)
}

// sampleName is a made-up host, with which a template can be checked before the real values are known.
var sampleName = nameSource{Hostname: "a.b", Address: "1", Random: "r"}

// Expand fills in the template's fields.
func (h nameSource) Expand(ctx context.Context, template string) (string, error) {
	var failed error
	text := field.ReplaceAllStringFunc(template, func(name string) string {
		value, err := h.value(ctx, name)
		if err == nil && value == "" {
			err = errLater
		}
		if failed == nil {
			failed = err
		}
		return value
	})
	return text, failed
}

// Name expands the template into a valid node name, in lower case as Kubernetes requires.
func (h nameSource) Name(ctx context.Context, template string) (string, error) {
	name, err := h.Expand(ctx, template)
	if err != nil {
		return "", err
	}
	name = strings.ToLower(name)
	// The name is held to a label's length too, since it becomes the value of kubernetes.io/hostname.
	if len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > validation.LabelValueMaxLength {
		return "", fmt.Errorf("%s is not a valid node name: it takes at most 63 letters, digits, '-' and '.', "+
			"with a letter or digit at each end", secret.Quote(name))
	}
	return name, nil
}

func (h nameSource) value(ctx context.Context, name string) (string, error) {
	switch name {
	case "{hostname}":
		return h.Hostname, nil
	case "{short}":
		short, _, _ := strings.Cut(h.Hostname, ".")
		return short, nil
	case "{fqdn}":
		return h.fqdn(ctx)
	case "{ip}":
		return strings.Trim(strings.NewReplacer(".", "-", ":", "-").Replace(h.Address), "-"), nil
	case "{random}":
		return h.Random, nil
	}
	return "", fmt.Errorf("%s is a placeholder that nodegate cannot fill; it knows {short}, {fqdn}, {hostname}, {ip} and {random}", secret.Quote(name))
}

// fqdn returns the hostname's canonical name, as "hostname -f" finds it.
func (h nameSource) fqdn(ctx context.Context) (string, error) {
	if strings.Contains(h.Hostname, ".") {
		return h.Hostname, nil
	}
	for line := range strings.Lines(h.HostsFile) {
		line, _, _ = strings.Cut(line, "#")
		names := strings.Fields(line)
		listed := slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, h.Hostname) })
		if listed && len(names) > 1 && !strings.HasPrefix(names[1], "localhost") {
			return names[1], nil
		}
	}
	if !h.Online {
		return "", errLater
	}
	name, err := net.DefaultResolver.LookupCNAME(ctx, h.Hostname)
	if err != nil {
		return "", fmt.Errorf("finding the FQDN of %s: %w", h.Hostname, err)
	}
	return strings.TrimSuffix(name, "."), nil
}
