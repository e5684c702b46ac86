package node

import (
	"crypto/x509"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
)

// CertificateExpired is the reason for one of the node's own certificates that is not valid now.
const CertificateExpired fault.Reason = "node-certificate-expired"

// unusedCertificate matches the files in a server's folder that expire without harm. The API server makes itself one in
// temporary-certs that nothing uses. Old releases made the others for the agents, whose copies are looked at, and an
// upgraded server no longer renews them.
var unusedCertificate = regexp.MustCompile(`^(temporary-certs/|client-(kube-proxy|rke2-controller|k3s-controller)\.crt$)`)

// Certificates lists the files of the distribution's own certificates, with all that lie below its servers' folder.
func (d Distribution) Certificates() []string {
	files, top := d.Root.Match(d.DataDir()+"/agent/*.crt"), d.DataDir()+"/server/tls"
	full, err := d.Root.Path(top)
	if err != nil {
		return files
	}
	// A folder that cannot be read adds nothing.
	_ = fs.WalkDir(os.DirFS(full), ".", func(name string, _ fs.DirEntry, _ error) error {
		if path.Ext(name) == ".crt" && !unusedCertificate.MatchString(name) {
			files = append(files, path.Join(top, name))
		}
		return nil
	})
	return files
}

// Validity says when a certificate's time ends, or begins if it has not yet.
func Validity(c *x509.Certificate) string {
	switch now := time.Now(); {
	case now.Before(c.NotBefore):
		return "is not valid until " + c.NotBefore.UTC().Format(time.RFC3339)
	case now.After(c.NotAfter):
		return "expired on " + c.NotAfter.UTC().Format(time.DateOnly)
	}
	return "expires on " + c.NotAfter.UTC().Format(time.DateOnly)
}

// RenewalOf says how the certificate in a file is made valid, which depends on the program that made it.
func RenewalOf(file string, c *x509.Certificate) string {
	const rotate = "Rotate the cluster's certificates in Rancher."
	switch maker := path.Base(path.Dir(file)); {
	case time.Now().Before(c.NotBefore):
		return "Check this host's clock. If it is right, the certificate was made while a clock was ahead, so wait for that time or " +
			"rotate the cluster's certificates in Rancher."
	case maker == "kube-scheduler" || maker == "kube-controller-manager":
		return rotate + " A restart does not renew the scheduler's or the controller manager's. If Rancher is stuck on their probes, " +
			"move each one's .crt and .key aside, and restart that program, which then makes new ones."
	case c.IsCA && strings.Contains(file, "-ca."):
		return "No restart renews a CA. On RKE2 and K3s, use their command \"certificate rotate-ca\"."
	case path.Ext(file) == ".pem":
		return rotate
	}
	return "Restart the unit of RKE2 or K3s, on the servers first, which renews this certificate. Or rotate the cluster's certificates in Rancher."
}
