package rancher

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

// agentVariableFiles matches the files in which an operator can give the system agent variables: the two that its unit names
// (rancher/system-agent v0.3.12, install.sh), and the unit's drop-ins.
var agentVariableFiles = []string{
	"/etc/default/rancher-system-agent", "/etc/sysconfig/rancher-system-agent", "/etc/systemd/system/rancher-system-agent.service.d/*.conf",
}

var namesOwnCAs = regexp.MustCompile(`(?m)^[^#;\n]*\bSSL_CERT_(FILE|DIR)=\S`)

// CheckAgentTrust fails if only CAFile makes the server trusted, as behind a proxy that inspects TLS. Rancher's system agent
// is never given that file: it trusts the CA in Rancher's cacerts setting, and the system's store. server must come from
// t.Connect. If the server cannot be asked now, the check passes.
func (t Trust) CheckAgentTrust(ctx context.Context, root hostfs.Root, server *Server) error {
	if !t.Installer || t.CAFile == "" {
		return nil
	}
	for _, pattern := range agentVariableFiles {
		if slices.ContainsFunc(root.Match(pattern), func(file string) bool { return namesOwnCAs.MatchString(root.Text(file)) }) {
			return nil
		}
	}
	asAgent := t
	asAgent.CAFile, asAgent.CAChecksum = "", cmp.Or(t.CAChecksum, injected(server.Installer, "CATTLE_CA_CHECKSUM"))
	verified, err := asAgent.Connect(ctx)
	if err == nil {
		verified.Transport.CloseIdleConnections()
	}
	if fault.KindOf(err) != fault.Check || !fault.Final(err) {
		return nil
	}
	return fault.Check.New("ca-not-in-system-store", "only caFile makes %s trusted, and Rancher's agent does not read that file: %w", t.URL, err).
		Fix("Add " + t.CAFile + " to the system's CAs. On Debian and Ubuntu, copy it to /usr/local/share/ca-certificates with a name " +
			"that ends in .crt, and run update-ca-certificates. On RHEL, copy it to /etc/pki/ca-trust/source/anchors, and run update-ca-trust. " +
			"On SLES, copy it to /etc/pki/trust/anchors, and run update-ca-certificates.")
}
