package config

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/retry"
)

// cloud describes how to ask a metadata service for the host's address.
type cloud struct {
	base, path    string
	header, value string
	// session means that an AWS IMDSv2 token must be fetched first.
	session bool
}

const (
	linkLocal = "http://169.254.169.254"
	azurePath = "/metadata/instance/network/interface/0/ipv4/ipAddress/0/%s?api-version=2017-08-01&format=text"
	gcePath   = "/computeMetadata/v1/instance/network-interfaces/0/"
)

// clouds maps each address keyword that Rancher's agent knows to its service.
var clouds = map[string]cloud{
	"awslocal":     {base: linkLocal, path: "/latest/meta-data/local-ipv4", session: true},
	"awspublic":    {base: linkLocal, path: "/latest/meta-data/public-ipv4", session: true},
	"doprivate":    {base: linkLocal, path: "/metadata/v1/interfaces/private/0/ipv4/address"},
	"dopublic":     {base: linkLocal, path: "/metadata/v1/interfaces/public/0/ipv4/address"},
	"azprivate":    {base: linkLocal, path: fmt.Sprintf(azurePath, "privateIpAddress"), header: "Metadata", value: "true"},
	"azpublic":     {base: linkLocal, path: fmt.Sprintf(azurePath, "publicIpAddress"), header: "Metadata", value: "true"},
	"gceinternal":  {base: "http://metadata.google.internal", path: gcePath + "ip", header: "Metadata-Flavor", value: "Google"},
	"gceexternal":  {base: "http://metadata.google.internal", path: gcePath + "access-configs/0/external-ip", header: "Metadata-Flavor", value: "Google"},
	"packetlocal":  {base: "https://metadata.packet.net", path: "/2009-04-04/meta-data/local-ipv4"},
	"packetpublic": {base: "https://metadata.packet.net", path: "/2009-04-04/meta-data/public-ipv4"},
	"ipify":        {base: "https://api.ipify.org", path: "/"},
}

// isCloudKeyword reports whether spec is a cloud keyword, which takes a network request to resolve.
func isCloudKeyword(spec string) bool {
	_, ok := clouds[spec]
	return ok
}

// direct is a client that uses no proxy. Through a proxy, the service would report the proxy's address.
var direct = &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

func (c cloud) ask(ctx context.Context, keyword string) (string, error) {
	var addr netip.Addr
	err := retry.Policy{First: 200 * time.Millisecond, Max: 3 * time.Second, Within: 20 * time.Second}.Do(ctx, func() error {
		header, value := c.header, c.value
		if c.session {
			// If no token can be had, go on with IMDSv1, which is all that some AWS-compatible clouds offer.
			if token, err := fetch(ctx, http.MethodPut, c.base+"/latest/api/token", "X-aws-ec2-metadata-token-ttl-seconds", "60"); err == nil {
				header, value = "X-aws-ec2-metadata-token", token
			}
		}
		text, err := fetch(ctx, http.MethodGet, c.base+c.path, header, value)
		if err != nil {
			return err
		}
		addr, err = netip.ParseAddr(text)
		if err != nil {
			return fault.Check.New("cloud-address-failed", "the answer is not an IP address")
		}
		return nil
	})
	if err != nil {
		return "", fault.Check.New("cloud-address-failed", "asking for %s: %w", keyword, err).
			Fix("Check that this host runs on that cloud and has such an address, or name an interface or a CIDR instead.")
	}
	return addr.String(), nil
}

func fetch(ctx context.Context, method, url, header, value string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return "", err
	}
	if header != "" {
		req.Header.Set(header, value)
	}
	resp, err := direct.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusNotFound {
		return "", fault.Check.New("cloud-address-failed", "%s answered %s", url, resp.Status)
	}
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", url, resp.Status)
	}
	body, err := hostfs.ReadAtMost(resp.Body, 4096)
	return strings.TrimSpace(string(body)), err
}
