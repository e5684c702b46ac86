package rancher

import (
	"cmp"
	"context"
	"crypto/x509"
	"net/http"
	"regexp"
	"strings"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
)

const installerPath = "/system-agent-install.sh"

// connectAsInstaller verifies the server as Rancher's installer would, and downloads the script. In strict mode only the CA
// that the checksum names counts. Otherwise the checksum is ignored if the system store trusts the server
// (rancher/system-agent v0.3.12, install.sh).
func (t Trust) connectAsInstaller(ctx context.Context, roots *x509.CertPool) (*Server, error) {
	server, err := t.ping(ctx, roots)
	pinned := fault.KindOf(err) == fault.Check && t.CAChecksum != ""
	if pinned {
		server, err = t.connectPinned(ctx, x509.NewCertPool())
	}
	if err != nil {
		return nil, err
	}
	reply, err := server.Get(ctx, installerPath, nil)
	if err != nil {
		return nil, err
	}
	// Check the content too, because Rancher answers for a missing file with its UI's page and status 200.
	if reply.Status != http.StatusOK || !strings.HasPrefix(reply.Body, "#!") {
		return nil, t.notRancher(installerPath, Reply{Status: reply.Status})
	}
	script := reply.Body

	strict := cmp.Or(t.Env["CATTLE_AGENT_STRICT_VERIFY"], injected(script, "STRICT_VERIFY"), t.Env["STRICT_VERIFY"])
	if strings.EqualFold(strict, "true") && !pinned {
		if t.CAChecksum = cmp.Or(t.CAChecksum, injected(script, "CATTLE_CA_CHECKSUM")); t.CAChecksum == "" {
			return nil, fault.Check.New("strict-ca-without-checksum", "Rancher is in strict CA mode, and neither the command nor the server has a CA checksum").
				Fix("On the server, either set agent-tls-mode to system-store, or put the certificate's CA in the cacerts setting.")
		}
		server.Transport.CloseIdleConnections()
		if server, err = t.connectPinned(ctx, x509.NewCertPool()); err != nil {
			return nil, err
		}
	}
	server.Installer, server.ChecksumIgnored = script, !pinned && !strings.EqualFold(strict, "true")
	return server, nil
}

// injected reads one of the assignments that Rancher puts at the top of the script.
func injected(script, name string) string {
	if m := regexp.MustCompile(`(?m)^(?:export )?` + name + `=["']?(\w+)["']?\s*$`).FindStringSubmatch(script); m != nil {
		return m[1]
	}
	return ""
}

// CheckInstaller refuses to run the installer under --root if it would change the running system, as Rancher's real one does.
func (s *Server) CheckInstaller(root hostfs.Root) error {
	if !root.Live() && (strings.Contains(s.Installer, "systemctl") || strings.Contains(s.Installer, "/etc/systemd")) {
		return fault.Usage.New("installer-under-root", "Rancher's installer changes the running system, so it cannot run under --root").
			Fix("Run join on the host itself.")
	}
	return nil
}
