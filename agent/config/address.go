package config

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
)

// This file turns an address setting into the address that a node registers.

// dnsName matches a DNS name. Its last label must start with a letter, so that a mistyped IP address
// or a VLAN interface such as eth0.100 is not taken for one.
var dnsName = regexp.MustCompile(`^(?i:[a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+(?i:[a-z][a-z0-9-]*)$`)

var interfaceName = regexp.MustCompile(`^[A-Za-z][\w.:@-]{0,14}$`)

// validateAddressSpec checks the form of spec without looking at the host.
func validateAddressSpec(spec string) error {
	if addr, ok := literal(spec); ok {
		if !addr.IsGlobalUnicast() && !addr.IsLoopback() || addr.Zone() != "" {
			return fmt.Errorf("%s is not an address that other nodes can reach", addr)
		}
		return nil
	}
	if _, err := netip.ParsePrefix(spec); err == nil || spec == "" || dnsName.MatchString(spec) || interfaceName.MatchString(spec) {
		return nil
	}
	return fmt.Errorf("%s is not an IP address, a CIDR, an interface, a DNS name or a cloud keyword", secret.Quote(spec))
}

func literal(spec string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(spec, "["), "]"))
	return addr.Unmap(), err == nil
}

// findAddress returns the address that spec names. An empty spec means that of the default route.
func findAddress(ctx context.Context, spec string) (string, error) {
	if source, ok := clouds[spec]; ok {
		return source.ask(ctx, spec)
	}
	if addr, ok := literal(spec); ok {
		return addr.String(), nil
	}
	locals, err := network.Addresses()
	if err != nil {
		return "", fmt.Errorf("listing this host's addresses: %w", err)
	}
	addr, err := choose(spec, locals)
	if _, missing := net.InterfaceByName(spec); err != nil && missing == nil {
		// This is a failed check and not bad usage, so that the unit tries again: DHCP may still give an address.
		return "", fault.Check.New("address-unavailable", "the interface %s has no usable address", spec).
			Fix("Wait for the network, or name another interface.")
	}
	return addr, err
}

func choose(spec string, locals []network.Address) (string, error) {
	// Prefer IPv4, as Rancher's agent does.
	locals = slices.Clone(locals)
	slices.SortStableFunc(locals, func(a, b network.Address) int { return a.Addr.BitLen() - b.Addr.BitLen() })

	fits := func(l network.Address) bool { return l.Interface == spec }
	prefix, err := netip.ParsePrefix(spec)
	if err == nil {
		fits = func(l network.Address) bool { return prefix.Contains(l.Addr) }
	} else if spec == "" {
		fits = func(l network.Address) bool { return l.Default }
	}
	if i := slices.IndexFunc(locals, fits); i >= 0 {
		return locals[i].Addr.String(), nil
	}
	switch {
	case spec == "":
		return withoutDefaultRoute(locals)
	case dnsName.MatchString(spec):
		return strings.ToLower(spec), nil
	case prefix.IsValid():
		return "", fmt.Errorf("no address of this host is in %s (%s)", prefix, describe(locals))
	}
	return "", fmt.Errorf("%s is no cloud keyword, and no interface with a usable address (%s)", secret.Quote(spec), describe(locals))
}

// withoutDefaultRoute picks the address of a host with no default route, such as an air-gapped one.
// It fails rather than choose among several.
func withoutDefaultRoute(locals []network.Address) (string, error) {
	own := slices.DeleteFunc(slices.Clone(locals), network.Address.Virtual)
	if len(own) > 0 && !slices.ContainsFunc(own, func(l network.Address) bool { return l.Interface != own[0].Interface }) {
		return own[0].Addr.String(), nil
	}
	return "", errors.New("there is no default route to take an address from (" + describe(locals) + ")")
}

func describe(locals []network.Address) string {
	if len(locals) == 0 {
		return "the host has no usable address"
	}
	var parts []string
	for _, l := range locals {
		parts = append(parts, l.Interface+" has "+l.Addr.String())
	}
	return strings.Join(parts, ", ")
}
