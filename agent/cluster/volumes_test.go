package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nodegate/nodegate/registration/rancher"
	"github.com/nodegate/nodegate/test/kit"
)

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	kit.Must(t, json.Unmarshal([]byte(text), &v))
	return v
}

// liveNode returns a node that is Ready, in a zone.
func liveNode(t *testing.T, name, zone string) rancher.Node {
	t.Helper()
	kube := decode[rancher.KubeNode](t, fmt.Sprintf(`{"metadata": {"name": %q, "labels": {"zone": %q}},
		"status": {"conditions": [{"type": "Ready", "status": "True"}]}}`, name, zone))
	return rancher.Node{ID: name, NodeName: name, State: "active", Kube: &kube}
}

func outlookOf(nodes ...rancher.Node) *outlook {
	return Snapshot{Cluster: &rancher.Cluster{}, roster: newRoster(nodes)}.outlook()
}

func TestSoleCopies(t *testing.T) {
	pinned := func(key, values string) string {
		return `, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": "` + key + `", "operator": "In", "values": [` + values + `]}]}]}}`
	}
	replica := func(node, more string) string {
		return `{"spec": {"volumeName": "v", "nodeID": "` + node + `", "healthyAt": "then"` + more + `}}`
	}
	const (
		longhorn = `"csi": {"driver": "driver.longhorn.io", "volumeHandle": "v"}`
		pod      = `{"metadata": {"namespace": "shop"}, "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "pg"}}]}}`
		daemon   = `{"metadata": {"namespace": "shop", "ownerReferences": [{"kind": "DaemonSet"}]}, "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "pg"}}]}}`
	)
	node, cordoned, down := liveNode(t, "a", "east"), liveNode(t, "cordoned", "north"), liveNode(t, "down", "north")
	cordoned.Kube.Spec.Unschedulable, down.Kube.Status.Conditions = true, nil
	others := outlookOf(liveNode(t, "b", "west"), cordoned, down)
	for name, c := range map[string]struct {
		spec, replicas, pods string
		held                 bool
	}{
		"local, on this node":                    {spec: `"local": {}` + pinned(hostnameLabel, `"a"`), held: true},
		"local, on another":                      {spec: `"local": {}` + pinned(hostnameLabel, `"b"`)},
		"hostPath, by a label that only it has":  {spec: `"hostPath": {}` + pinned("zone", `"east"`), held: true},
		"local, on one of two":                   {spec: `"local": {}` + pinned(hostnameLabel, `"a", "b"`)},
		"local, on one of two, and used here":    {spec: `"local": {}` + pinned(hostnameLabel, `"a", "b"`), pods: pod, held: true},
		"hostPath, anywhere, and used here":      {spec: `"hostPath": {}`, pods: pod, held: true},
		"hostPath, of a DaemonSet":               {spec: `"hostPath": {}`, pods: daemon},
		"a driver for local disks":               {spec: `"csi": {"driver": "topolvm.io"}` + pinned("topology.topolvm.io/node", `"a"`), held: true},
		"a driver's mirror, with another":        {spec: `"csi": {"driver": "linstor.csi.linbit.com"}` + pinned(hostnameLabel, `"a", "b"`)},
		"a driver's mirror, the other removed":   {spec: `"csi": {"driver": "linstor.csi.linbit.com"}` + pinned(hostnameLabel, `"a", "gone"`), held: true},
		"a network disk in its zone":             {spec: `"csi": {"driver": "ebs.csi.aws.com"}` + pinned("zone", `"east"`), pods: pod},
		"local, by a term that compares numbers": {spec: `"local": {}` + strings.Replace(pinned("size", `"4"`), `"In"`, `"Gt"`, 1), pods: pod, held: true},
		"local, on any node but the others":      {spec: `"local": {}` + strings.Replace(pinned("zone", `"west", "north"`), `"In"`, `"NotIn"`, 1), held: true},
		"NFS":                                    {spec: `"nfs": {}`, pods: pod},
		"Longhorn, with one replica":             {spec: longhorn, replicas: replica("a", ""), held: true},
		"Longhorn, with another":                 {spec: longhorn, replicas: replica("a", "") + "," + replica("b", "")},
		"Longhorn, only elsewhere":               {spec: longhorn, replicas: replica("down", ""), pods: pod},
		"Longhorn, the other failed":             {spec: longhorn, replicas: replica("a", "") + "," + replica("b", `, "failedAt": "now"`), held: true},
		"Longhorn, the other rebuilding":         {spec: longhorn, replicas: replica("a", "") + "," + replica("b", `, "healthyAt": ""`), held: true},
		"Longhorn, the others' nodes unfit":      {spec: longhorn, replicas: replica("a", "") + "," + replica("down", "") + "," + replica("cordoned", ""), held: true},
		"Longhorn, replicas unknown":             {spec: longhorn, held: true},
	} {
		s := newStorage(
			decode[[]rancher.Volume](t, `[{"spec": {"claimRef": {"namespace": "shop", "name": "pg"}, `+c.spec+`}}]`),
			decode[[]rancher.Replica](t, "["+c.replicas+"]"),
		)
		if claims := s.soleCopies(node, decode[[]rancher.Pod](t, "["+c.pods+"]"), others); (len(claims) > 0) != c.held {
			t.Errorf("%s: got %v", name, claims)
		}
	}
}

func TestAVolumeIsKnownByTheLabelsOfAMachineWhoseNodeIsAbsent(t *testing.T) {
	s := newStorage(decode[[]rancher.Volume](t, `[{"spec": {"local": {}, "nodeAffinity": {"required": {"nodeSelectorTerms":
		[{"matchExpressions": [{"key": "shelf", "operator": "In", "values": ["7"]}]}]}}}}]`), nil)
	for shelf, want := range map[string]int{"7": 1, "8": 0} {
		ghost := rancher.Node{RequestedHostname: "a", Labels: map[string]string{"shelf": shelf}}
		if claims := s.soleCopies(ghost, nil, outlookOf(liveNode(t, "b", "west"))); len(claims) != want {
			t.Errorf("on the shelf %s: got %v", shelf, claims)
		}
	}
}
