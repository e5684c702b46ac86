package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/registration"
)

// Node is the part of the settings that depends on the host.
type Node struct {
	Name string
	// For RKE2 and K3s, each address may be a list with commas, such as an IPv4 and an IPv6 address.
	Address         string
	InternalAddress string
	Labels          map[string]string
}

// Node resolves the name, addresses and labels, asking DNS or the cloud if the settings call for it.
// random fills the template field of that name.
func (s *Settings) Node(ctx context.Context, random string) (Node, error) {
	return s.resolve(ctx, nameSource{Random: random, Online: true})
}

// LocalNode is Node without the network. What it cannot find is left empty.
func (s *Settings) LocalNode(random string) (Node, error) {
	return s.resolve(context.Background(), nameSource{Random: random})
}

// Resolved reports whether n has a value for the name and for each address that the settings set.
func (s *Settings) Resolved(n Node) bool {
	return (s.NameTemplate == "" || n.Name != "") && (s.AddressSpec == "" || n.Address != "") && (s.InternalAddressSpec == "" || n.InternalAddress != "")
}

func (s *Settings) resolve(ctx context.Context, host nameSource) (n Node, err error) {
	host.Hostname, err = os.Hostname()
	if err != nil {
		return n, err
	}
	hosts, _ := s.Root.ReadFile("/etc/hosts")
	host.HostsFile = string(hosts)
	failed := func(err error) bool {
		return err != nil && (host.Online || !errors.Is(err, errLater) && fault.KindOf(err) != fault.Check)
	}

	if s.InternalAddressSpec != "" {
		n.InternalAddress, err = resolveAddresses(ctx, host, s.InternalAddressSpec)
		if failed(err) {
			return n, settingError("internalAddress", err)
		}
	}
	n.Address, err = resolveAddresses(ctx, host, s.AddressSpec)
	if err != nil && s.AddressSpec == "" && n.InternalAddress != "" {
		// On an isolated network there may be no default route to take an address from, and the internal address is enough.
		n.Address, err = n.InternalAddress, nil
	}
	if failed(err) {
		return n, settingError("address", err)
	}
	host.Address, _, _ = strings.Cut(n.Address, ",")
	n.Name, err = host.Name(ctx, s.nameTemplate())
	if failed(err) {
		return n, settingError("nodeName", err)
	}
	n.Labels, err = host.labels(ctx, s.LabelTemplates)
	if failed(err) {
		return n, settingError("labels", err)
	}
	return n, nil
}

// nameTemplate defaults to the name that the stock command would give.
func (s *Settings) nameTemplate() string {
	if s.Method == registration.SystemAgent {
		return cmp.Or(s.NameTemplate, "{hostname}")
	}
	return cmp.Or(s.NameTemplate, "{short}")
}

func settingError(key string, err error) error {
	if fault.Known(err) {
		return fmt.Errorf("%s: %w", key, err)
	}
	return fault.Usage.New("setting-unfit", "%s: %w", key, err).Fix("Set " + key + " to a value that fits this host.")
}

// resolveAddresses resolves each entry of a list of addresses, and joins the results with commas as Rancher takes them.
func resolveAddresses(ctx context.Context, host nameSource, list string) (string, error) {
	var resolved []string
	for template := range strings.SplitSeq(list, ",") {
		addr, err := resolveAddress(ctx, host, template)
		if err != nil {
			return "", err
		}
		if !slices.Contains(resolved, addr) {
			resolved = append(resolved, addr)
		}
	}
	return strings.Join(resolved, ","), nil
}

func resolveAddress(ctx context.Context, host nameSource, template string) (string, error) {
	spec, err := host.Expand(ctx, template)
	if err != nil {
		return "", err
	}
	if isCloudKeyword(spec) && !host.Online {
		return "", errLater
	}
	addr, err := findAddress(ctx, spec)
	switch {
	case err == nil || spec != "":
		return addr, err
	case !host.Online:
		return "", errLater
	}
	// This is a failed check and not bad usage, so that the unit tries again: the network may still be coming up.
	return "", fault.Check.New("address-unavailable", "%w", err).Fix("Set address to an IP address, an interface or a CIDR.")
}

func (h nameSource) labels(ctx context.Context, templates map[string]string) (map[string]string, error) {
	labels := maps.Clone(templates)
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		value, err := h.Expand(ctx, labels[key])
		if errors.Is(err, errLater) && !h.Online {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("label %s: %w", key, err)
		}
		if err := checkPair("label", key, value); err != nil {
			return nil, err
		}
		labels[key] = value
	}
	return labels, nil
}

// FixedNodeName returns the node name if the settings spell one out, and "" if they derive it from the host.
func (s *Settings) FixedNodeName() string {
	if s.NameTemplate == "short" || s.NameTemplate == "fqdn" || strings.Contains(s.NameTemplate, "{") {
		return ""
	}
	return s.NameTemplate
}
