package config

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/network"
)

func local(name, addr string, isDefault bool) network.Address {
	return network.Address{Interface: name, Addr: netip.MustParseAddr(addr), Default: isDefault}
}

func TestChoose(t *testing.T) {
	twoNICs := []network.Address{local("eth0", "2001:db8::15", true), local("eth0", "10.0.2.15", true), local("eth1", "192.0.2.7", false), local("eth1.100", "198.51.100.7", false)}
	for spec, want := range map[string]string{
		"": "10.0.2.15", "eth0": "10.0.2.15", "eth1.100": "198.51.100.7", "192.0.2.0/24": "192.0.2.7", "2001:db8::/32": "2001:db8::15",
		"Node.example.test": "node.example.test", "eth2": "", "eth1.200": "", "203.0.113.0/24": "",
	} {
		if got, err := choose(spec, twoNICs); got != want || (err == nil) != (want != "") {
			t.Errorf("%q: got %q, want %q (%v)", spec, got, want, err)
		}
	}
	airGapped := []network.Address{local("docker0", "172.17.0.1", false), local("eth0", "192.0.2.7", false)}
	if got, err := choose("", airGapped); got != "192.0.2.7" {
		t.Errorf("with one real interface: %q %v", got, err)
	}
	if got, err := choose("", append(airGapped, local("eth1", "198.51.100.7", false))); err == nil {
		t.Errorf("guessed %q between two interfaces", got)
	}
}

// askMock sends a keyword's requests to a loopback server.
func askMock(t *testing.T, keyword string, handler http.HandlerFunc) (string, error) {
	mock := httptest.NewServer(handler)
	defer mock.Close()
	source := clouds[keyword]
	source.base = mock.URL
	return source.ask(t.Context(), keyword)
}

func TestCloudKeywords(t *testing.T) {
	for keyword, want := range map[string][3]string{
		"awslocal":     {"/local-ipv4", "X-aws-ec2-metadata-token", "session"},
		"awspublic":    {"/public-ipv4", "X-aws-ec2-metadata-token", "session"},
		"azprivate":    {"/privateIpAddress", "Metadata", "true"},
		"azpublic":     {"/publicIpAddress", "Metadata", "true"},
		"gceinternal":  {"/0/ip", "Metadata-Flavor", "Google"},
		"gceexternal":  {"/external-ip", "Metadata-Flavor", "Google"},
		"doprivate":    {"/private/0/ipv4/address"},
		"dopublic":     {"/public/0/ipv4/address"},
		"packetlocal":  {"/local-ipv4"},
		"packetpublic": {"/public-ipv4"},
		"ipify":        {"/"},
	} {
		got, err := askMock(t, keyword, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" && r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds") != "":
				_, _ = io.WriteString(w, "session")
			case strings.HasSuffix(r.URL.Path, want[0]) && r.Header.Get(want[1]) == want[2]:
				_, _ = io.WriteString(w, "192.0.2.7\n")
			default:
				http.NotFound(w, r)
			}
		})
		if got != "192.0.2.7" {
			t.Errorf("%s: %q %v", keyword, got, err)
		}
	}
}

func TestCloudAnswerMustBeAnAddress(t *testing.T) {
	_, err := askMock(t, "doprivate", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") })
	if fault.KindOf(err) != fault.Check || !strings.Contains(err.Error(), "not an IP address") {
		t.Fatal(err)
	}
}
