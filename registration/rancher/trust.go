package rancher

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
)

const caPath = "/v3/settings/cacerts"

// Trust says how to reach a server, and which CAs may vouch for it.
type Trust struct {
	URL        string
	CAChecksum string
	CAFile     string
	// Env holds the proxy variables.
	Env map[string]string
	// Installer makes Connect verify the server by the rules of the system agent's installer, and download that script.
	Installer bool
}

// Connect verifies the server without sending any secret. A wrong certificate or CA is a final fault.
// Any other failure may pass, and says where the connection failed.
func (t Trust) Connect(ctx context.Context) (*Server, error) {
	// Try the pinned CA alone first. It is nearly always enough, and loading the system's CAs is the slowest part of connecting.
	if t.CAChecksum != "" && !t.Installer {
		if server, err := t.connectPinned(ctx, x509.NewCertPool()); !errors.As(err, new(x509.UnknownAuthorityError)) {
			return server, err
		}
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if t.CAFile != "" {
		text, err := hostfs.ReadText(t.CAFile)
		if err != nil {
			return nil, fault.Usage.New("ca-file-unreadable", "caFile: %w", err).Fix("Set caFile to a readable file of PEM certificates.")
		}
		roots.AppendCertsFromPEM([]byte(text))
	}
	if t.Installer {
		return t.connectAsInstaller(ctx, roots)
	}
	// Check the checksum even if the system store trusts the server, because RKE1's agent stops on a mismatch
	// (rancher/rancher v2.4.5, package/run.sh).
	if t.CAChecksum != "" {
		return t.connectPinned(ctx, roots)
	}
	return t.ping(ctx, roots)
}

func (t Trust) connectPinned(ctx context.Context, roots *x509.CertPool) (*Server, error) {
	ca, err := t.pinnedCA(ctx)
	if err != nil {
		return nil, err
	}
	roots.AppendCertsFromPEM([]byte(ca))
	return t.ping(ctx, roots)
}

func (t Trust) ping(ctx context.Context, roots *x509.CertPool) (*Server, error) {
	s := &Server{URL: t.URL, Transport: network.NewTransport(t.Env, verifying(roots))}
	reply, err := s.Get(ctx, "/ping", nil)
	if errors.As(err, new(*tls.CertificateVerificationError)) {
		return nil, t.distrust(ctx, err)
	}
	if err != nil {
		return nil, err
	}
	if !reply.IsPong() {
		s.Transport.CloseIdleConnections()
		return nil, t.notRancher("/ping", reply)
	}
	s.Skew, s.SkewKnown = skew(reply)
	s.skewMeasured = time.Now()
	return s, nil
}

// IsPong reports whether the reply is Rancher's own answer to /ping, and not the page of something in front of it.
func (r Reply) IsPong() bool { return r.Status == http.StatusOK && strings.TrimSpace(r.Body) == "pong" }

// getUnverified sends a request without verifying the server. The request must carry no secret, and its answer must be
// checked in another way or only shown.
func (t Trust) getUnverified(ctx context.Context, path string) (Reply, error) {
	// With no secret to keep, the connection does without the post-quantum key exchange, which makes a handshake cost more.
	classical := []tls.CurveID{tls.X25519, tls.CurveP256, tls.CurveP384, tls.CurveP521}
	s := Server{URL: t.URL, Transport: network.NewTransport(t.Env, &tls.Config{InsecureSkipVerify: true, CurvePreferences: classical})}
	defer s.Transport.CloseIdleConnections()
	return s.Get(ctx, path, nil)
}

func (t Trust) fetchCA(ctx context.Context) (string, error) {
	path := caPath
	if t.Installer {
		path = "/cacerts"
	}
	reply, err := t.getUnverified(ctx, path)
	if err != nil {
		return "", err
	}
	var setting struct{ Value string }
	if t.Installer {
		setting.Value = reply.Body
	}
	if reply.Status != http.StatusOK || !t.Installer && json.Unmarshal([]byte(reply.Body), &setting) != nil {
		return "", t.notRancher(path, reply)
	}
	return setting.Value, nil
}

// pinnedCA fetches the server's CA, and returns it only if it has the command's checksum.
func (t Trust) pinnedCA(ctx context.Context) (string, error) {
	ca, err := t.fetchCA(ctx)
	if err != nil {
		return "", err
	}
	if ca == "" {
		return "", fault.Check.New("ca-not-configured", "the command has a CA checksum, but %s has no CA configured", t.URL).
			Fix("Copy the current join command from Rancher.")
	}
	// Accept both ways of hashing. Rancher adds a final newline only if there is none, and its agent always adds one.
	bare := strings.TrimSuffix(ca, "\n")
	if t.CAChecksum != checksum(bare+"\n") && t.CAChecksum != checksum(ca+"\n") {
		return "", fault.Check.New("ca-checksum-mismatch", "the server's CA (%s) has the checksum %s, but the command gives %s",
			describeCA(ca), checksum(bare+"\n"), t.CAChecksum).Fix(t.mismatchRemedy(ca))
	}
	return ca, nil
}

func (t Trust) mismatchRemedy(ca string) string {
	unix := strings.TrimSpace(strings.ReplaceAll(ca, "\r\n", "\n"))
	for _, body := range []string{unix, strings.ReplaceAll(unix, "\n", "\r\n")} {
		for _, end := range []string{"", "\n", "\n\n", "\r\n"} {
			if checksum(body+end) == t.CAChecksum {
				return "It is the same certificate with other line endings. Copy the current join command from Rancher."
			}
		}
	}
	return "Check that the URL reaches the right Rancher server, and copy the current join command from it."
}

func checksum(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

func describeCA(text string) string {
	if block, _ := pem.Decode([]byte(text)); block != nil {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return fmt.Sprintf("%s, valid until %s", cert.Subject, cert.NotAfter.Format(time.DateOnly))
		}
	}
	return "not a certificate"
}

// notRancher explains an answer that is not Rancher's. The error may pass, because an ingress gives such answers,
// 404 included, while Rancher starts.
func (t Trust) notRancher(path string, reply Reply) error {
	return network.BadAnswer(reply.Status, fmt.Sprintf("%s%s did not answer as Rancher does: %s", t.URL, path, reply))
}

// skew returns how far this host's clock is ahead of the Date header of an answer, and whether there is such a header.
func skew(reply Reply) (time.Duration, bool) {
	at, err := http.ParseTime(reply.Header.Get("Date"))
	if err != nil {
		return 0, false
	}
	// The header is rounded down to the second.
	return time.Since(at.Add(500 * time.Millisecond)).Round(time.Second), true
}

// distrust makes a failed verification final, and adds to its remedy what is known of this server's clock and CA.
func (t Trust) distrust(ctx context.Context, err error) error {
	reason, remedy := fault.ReasonOf(err), fault.RemedyOf(err)
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		reply, _ := t.getUnverified(ctx, "/ping")
		if off, known := skew(reply); known && off.Abs() > time.Minute {
			reason, remedy = "clock-wrong", fmt.Sprintf("This host's clock differs from the server's by %s. Set the clock.", off.Abs())
		} else if known {
			reason, remedy = "certificate-expired", "The clocks agree, so the certificate is out of date. Renew it on the server."
		}
	case errors.As(err, new(x509.HostnameError)):
		remedy += " The name should be the one in Rancher's server-url setting."
	case errors.As(err, new(x509.UnknownAuthorityError)) && t.CAChecksum != "":
		remedy += " The chain must lead to the CA in Rancher's cacerts setting, which the command's checksum names."
	}
	return fault.Check.New(reason, "%w", err).Fix(remedy)
}
