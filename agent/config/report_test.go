package config

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/test/kit"
)

func TestReportSettings(t *testing.T) {
	dir := t.TempDir()
	kit.Write(t, filepath.Join(dir, "hook.token"), "hook-token\n")
	for yaml, want := range map[string]string{
		"lease: {kubeconfig: k}":                                            `"report":{"store":true}`,
		"lease: {kubeconfig: k}\nreport: {store: false}":                    `"storeTimeout":"1m0s"}}`,
		"report: {textfileDir: /metrics}":                                   `"report":{"store":false,"textfileDir":"/metrics"}`,
		"report: {webhook: 'http://hooks.test/path-key'}":                   `"webhookHost":"hooks.test"`,
		"report: {webhook: 'hooks.test/path-key'}":                          "not an http or https URL",
		"report: {webhook: 'https://a:path-key@h.test/'}":                   "user name or a password",
		"report: {webhookTokenFile: hook.token}":                            "there is no report.webhook",
		"report: {webhook: 'http://h.test', webhookTokenFile: hook.token}":  "only to an https URL",
		"report: {webhook: 'https://h.test', webhookTokenFile: hook.token}": `"webhookTokenFingerprint"`,
	} {
		file := filepath.Join(dir, "config.yaml")
		kit.Write(t, file, "nodeName: node\naddress: 192.0.2.1\n"+yaml)
		s, err := Load(Sources{File: file, CommandOptional: true})
		got := fmt.Sprint(err)
		if err == nil {
			view, err := s.View()
			kit.Must(t, err)
			raw, err := json.Marshal(view)
			kit.Must(t, err)
			got = string(raw)
		}
		if !strings.Contains(got, want) || strings.Contains(got, "path-key") || strings.Contains(got, "hook-token") {
			t.Errorf("%s: want %s and no secret, got %s", yaml, want, got)
		}
	}
}
