package rke1

import "testing"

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
