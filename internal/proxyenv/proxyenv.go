// Package proxyenv reads proxy variables as Go programs do, Rancher's agents among them.
package proxyenv

import (
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Get returns a variable by its upper-case name, or else its lower-case one.
func Get(env map[string]string, name string) string {
	if value, ok := env[name]; ok {
		return value
	}
	return env[strings.ToLower(name)]
}

// Func is for http.Transport.
func Func(env map[string]string) func(*http.Request) (*url.URL, error) {
	choose := (&httpproxy.Config{HTTPProxy: Get(env, "HTTP_PROXY"), HTTPSProxy: Get(env, "HTTPS_PROXY"), NoProxy: Get(env, "NO_PROXY")}).ProxyFunc()
	return func(r *http.Request) (*url.URL, error) { return choose(r.URL) }
}

// For returns the proxy for a URL, or nil.
func For(env map[string]string, target string) *url.URL {
	u, err := url.Parse(target)
	if err != nil {
		return nil
	}
	proxy, _ := Func(env)(&http.Request{URL: u})
	return proxy
}
