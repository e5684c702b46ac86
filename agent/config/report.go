package config

import (
	"errors"
	"net/url"

	"github.com/nodegate/nodegate/internal/secret"
)

// Report says where the host reports how its join is going.
type Report struct {
	// TextfileDir is the directory of node-exporter's textfile collector.
	TextfileDir string `key:"textfileDir" file:"folder"`
	// Webhook is a URL. It is a secret, since many services put their token in its path.
	Webhook          secret.Value `key:"webhook"`
	WebhookToken     secret.Value
	WebhookTokenFile string `key:"webhookTokenFile" file:"password"`
	Store            bool   `key:"store"`
}

// ReportsToStore reports whether the host keeps a report in the lease store, as it does by default if it has one.
func (s *Settings) ReportsToStore() bool { return s.Lease.Enabled() && s.Report.Store }

func (r Report) check() error {
	// No message quotes the URL.
	u, err := url.Parse(string(r.Webhook))
	switch {
	case r.Webhook == "" && r.WebhookToken != "":
		return errors.New("report.webhookTokenFile: there is no report.webhook to send the token to")
	case r.Webhook == "":
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return errors.New("report.webhook: it is not an http or https URL")
	case u.User != nil:
		return errors.New("report.webhook: it has a user name or a password; give a bearer token as report.webhookTokenFile")
	case r.WebhookToken != "" && u.Scheme != "https":
		return errors.New("report.webhook: a token is sent only to an https URL")
	}
	return nil
}

type reportView struct {
	Store                   bool   `json:"store"`
	TextfileDir             string `json:"textfileDir,omitempty"`
	WebhookHost             string `json:"webhookHost,omitempty"`
	WebhookTokenFingerprint string `json:"webhookTokenFingerprint,omitempty"`
}

// viewReport returns nil if the host reports nowhere.
func viewReport(s *Settings) *reportView {
	v := reportView{Store: s.ReportsToStore(), TextfileDir: s.Report.TextfileDir, WebhookTokenFingerprint: fingerprint(s.Report.WebhookToken)}
	if u, err := url.Parse(string(s.Report.Webhook)); err == nil {
		v.WebhookHost = u.Host
	}
	if v == (reportView{}) {
		return nil
	}
	return &v
}
