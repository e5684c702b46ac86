// Package nodename fills in name templates.
package nodename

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

// ErrLater marks a field whose value only a join can find.
var ErrLater = errors.New("not known before the join")

// Host is what templates draw on. Empty values are not known yet.
type Host struct {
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

// Template gives the template that a nodeName setting stands for.
func Template(setting string) string {
	if setting == "short" || setting == "fqdn" {
		return "{" + setting + "}"
	}
	return shellForms.Replace(setting)
}

// Sample is a host for checking a template's form.
var Sample = Host{Hostname: "a.b", Address: "1", Random: "r"}

// Expand fills in the template's fields.
func (h Host) Expand(ctx context.Context, template string) (string, error) {
	var failed error
	text := field.ReplaceAllStringFunc(template, func(name string) string {
		value, err := h.value(ctx, name)
		if err == nil && value == "" {
			err = ErrLater
		}
		if failed == nil {
			failed = err
		}
		return value
	})
	return text, failed
}

// Name expands the template into a valid node name. Kubernetes takes only lower case.
func (h Host) Name(ctx context.Context, template string) (string, error) {
	name, err := h.Expand(ctx, template)
	if err != nil {
		return "", err
	}
	name = strings.ToLower(name)
	// The name also becomes the value of the label kubernetes.io/hostname.
	if len(validation.IsDNS1123Subdomain(name)) > 0 || len(name) > validation.LabelValueMaxLength {
		return "", fmt.Errorf("%s is not a valid node name: it takes at most 63 letters, digits, '-' and '.', "+
			"with a letter or digit at each end", secret.Quote(name))
	}
	return name, nil
}

func (h Host) value(ctx context.Context, name string) (string, error) {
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

// fqdn is the hostname's canonical name, as "hostname -f" finds it.
func (h Host) fqdn(ctx context.Context) (string, error) {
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
		return "", ErrLater
	}
	name, err := net.DefaultResolver.LookupCNAME(ctx, h.Hostname)
	if err != nil {
		return "", fmt.Errorf("finding the FQDN of %s: %w", h.Hostname, err)
	}
	return strings.TrimSuffix(name, "."), nil
}
