package network

import (
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// This file reads proxy variables as Go programs do, Rancher's agents among them.

// ProxyVariable returns a variable by its upper-case name, or else its lower-case one.
func ProxyVariable(env map[string]string, name string) string {
	if value, ok := env[name]; ok {
		return value
	}
	return env[strings.ToLower(name)]
}

// ProxyFunc is for http.Transport.
func ProxyFunc(env map[string]string) func(*http.Request) (*url.URL, error) {
	choose := (&httpproxy.Config{HTTPProxy: ProxyVariable(env, "HTTP_PROXY"), HTTPSProxy: ProxyVariable(env, "HTTPS_PROXY"), NoProxy: ProxyVariable(env, "NO_PROXY")}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return choose(r.URL) }
}

// ProxyFor returns the proxy for a URL, or nil.
func ProxyFor(env map[string]string, target string) *url.URL {
	u, err := url.Parse(target)
	if err != nil {
		return nil
	}
	proxy, _ := ProxyFunc(env)(&http.Request{URL: u})
	return proxy
}
