package network

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/nodegate/nodegate/internal/secret"
)

// This file validates and compares the addresses of Rancher servers.

var hostForm = regexp.MustCompile(`^\w([\w.-]*\w)?\.?$`)

// ParseServer returns the URL as https://host[:port], in lower case.
func ParseServer(text string) (string, error) {
	u, err := url.Parse(strings.TrimRight(text, "/"))
	if err != nil || !validHost(u) {
		return "", fmt.Errorf("the server %s is not a URL of the form https://host[:port]", secret.Quote(text))
	}
	switch {
	case u.Scheme != "https":
		return "", errors.New("the server URL must start with https://, or the token would travel unprotected")
	case u.User != nil:
		return "", errors.New("the server URL must not hold a user name or password")
	case u.Path != "" || u.RawQuery != "" || u.Fragment != "":
		return "", fmt.Errorf("the server URL must end after the host and port: https://%s", u.Host)
	}
	return "https://" + strings.ToLower(u.Host), nil
}

func validHost(u *url.URL) bool {
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return false
	}
	_, err := netip.ParseAddr(u.Hostname())
	return err == nil || hostForm.MatchString(u.Hostname())
}

// SameServer reports whether two URLs name the same host and port.
func SameServer(a, b string) bool {
	a, errA := ParseServer(a)
	b, errB := ParseServer(b)
	return errA == nil && errB == nil && strings.TrimSuffix(a, ":443") == strings.TrimSuffix(b, ":443")
}
