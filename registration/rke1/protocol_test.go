package rke1

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancher"
)

func TestRefusalsAreClassifiedByBody(t *testing.T) {
	for body, want := range map[string]refusal{
		`Operation cannot be fulfilled on nodes.management.cattle.io "m-1": the object has been modified; please apply`: conflict,

		`nodes.management.cattle.io "m-1" already exists`:    alreadyExists,
		`node.management.cattle.io "c-abcde/m-1" not found`:  nodeNotFound,
		`nodes.management.cattle.io "c-abcde/m-1" not found`: nodeNotFound,
		`cluster.management.cattle.io "c-abcde" not found`:   clusterDeleted,
		`clusters.management.cattle.io "c-abcde" not found`:  clusterDeleted,
		"cluster not found":                                    tokenRefused,
		"failed authentication":                                tokenRefused,
		"invalid input, address empty":                         badRequest,
		"missing node or cluster registration info":            badRequest,
		"websocket: 'upgrade' token not found in 'Connection'": upgradeStripped,
		"<html>cluster not found</html>":                       unavailable,
		"no healthy upstream":                                  unavailable,
		"":                                                     unavailable,
	} {
		if got := classify(body); got != want {
			t.Errorf("%q: got %d, want %d", body, got, want)
		}
	}
}

func TestTheLastLogLineDecides(t *testing.T) {
	const (
		dialling = `level=info msg="Connecting to wss://r/v3/connect with token starting with abcdef"` + "\n"
		refused  = `level=error msg="Failed to connect to proxy. Response status: 400 - Response body: not found"` + "\n"
		waiting  = `level=info msg="Waiting for node to register. Either cluster is not ready"` + "\n"
		dropped  = `level=error msg="Remotedialer proxy error" error="websocket: close 1006"` + "\n"
	)
	for log, want := range map[string]linkState{
		"": linkDown, dialling: linkDown, dialling + refused: linkDown,
		dialling + refused + dialling + waiting: linkUp, dialling + waiting + dropped: linkDown,
	} {
		if got := readLink(log); got.state != want {
			t.Errorf("%q: %+v", log, got)
		}
	}
}

func FuzzRefusal(f *testing.F) {
	for _, seed := range []string{
		`nodes.management.cattle.io "c-abcde/m-1" not found`, "<html>cluster not found", "the object has been modified",
		`level=error msg="Failed to connect to proxy. Response body: cluster not found"` + "\nERROR: with token abcdef\x1b[2J",
	} {
		f.Add(400, seed)
	}
	f.Fuzz(func(t *testing.T, status int, body string) {
		if why := classify(body); why == nodeNotFound && len(missingNode.FindStringSubmatch(body)) != 2 || classify("<p>"+body) != unavailable {
			t.Fatalf("classified as %d", why)
		}
		shown := secret.Redact(rancher.Reply{Status: status, Body: body}.String())
		if len(shown) > 1000 || !utf8.ValidString(shown) || strings.ContainsFunc(shown, unicode.IsControl) {
			t.Fatalf("shown as %q", shown)
		}
		if detail := readLink(body).detail; len(detail) > 2000 || strings.ContainsAny(detail, "\n\x1b") {
			t.Fatalf("the log gave %q", detail)
		}
	})
}
