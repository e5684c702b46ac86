package sim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
)

// storedObject is an object of the downstream cluster that the simulator keeps and does not act on.
type storedObject struct {
	meta metav1.ObjectMeta
	// nodeName is spec.nodeName, by which pods are selected.
	nodeName string
	text     json.RawMessage
}

// builtInLists holds the lists that every cluster serves, even when they are empty, and the kind of their items.
var builtInLists = map[string]string{
	"/api/v1/pods": "Pod", "/api/v1/persistentvolumes": "PersistentVolume", "/api/v1/persistentvolumeclaims": "PersistentVolumeClaim",
	"/apis/coordination.k8s.io/v1/leases": "Lease",
}

var namespaceInPath = regexp.MustCompile(`/namespaces/([^/]+)/`)

// acrossNamespaces turns the path of one namespace's list into that of the whole cluster's list.
func acrossNamespaces(list string) string { return namespaceInPath.ReplaceAllString(list, "/") }

// apiVersionOf returns the group and version in the path of a list.
func apiVersionOf(list string) string {
	return strings.TrimPrefix(strings.TrimPrefix(path.Dir(acrossNamespaces(list)), "/apis/"), "/api/")
}

// Put stores an object in the downstream cluster, at a path such as /api/v1/namespaces/shop/pods/pg-0. The name and the
// namespace are taken from the path. Empty text deletes the object. Put panics on text that is not a JSON object.
func (c *Cluster) Put(objectPath, text string) {
	c.locked(func() {
		if text == "" {
			delete(c.objects, objectPath)
		} else if err := c.store(objectPath, []byte(text)); err != nil {
			panic(fmt.Sprintf("sim: the object for %s: %v", objectPath, err))
		}
	})
}

// store keeps an object under a new resource version, and fills in what an API server would.
func (c *Cluster) store(objectPath string, text []byte) error {
	var keys map[string]json.RawMessage
	var read struct {
		Kind     string
		Metadata metav1.ObjectMeta
		Spec     struct{ NodeName string }
	}
	if err := cmp.Or(json.Unmarshal(text, &keys), json.Unmarshal(text, &read)); err != nil {
		return err
	}
	list, meta := acrossNamespaces(path.Dir(objectPath)), read.Metadata
	c.objectVersion++
	meta.Name, meta.ResourceVersion = path.Base(objectPath), strconv.Itoa(c.objectVersion)
	meta.UID = cmp.Or(meta.UID, c.objects[objectPath].meta.UID, types.UID(c.server.newUID()))
	if match := namespaceInPath.FindStringSubmatch(objectPath); match != nil {
		meta.Namespace = match[1]
	}
	// A custom resource that does not give its kind gets the singular of its list's name.
	resource := path.Base(list)
	c.kinds[list] = cmp.Or(c.kinds[list], read.Kind, strings.ToUpper(resource[:1])+strings.TrimSuffix(resource[1:], "s"))
	keys["metadata"], _ = json.Marshal(meta)
	keys["kind"], _ = json.Marshal(c.kinds[list])
	keys["apiVersion"], _ = json.Marshal(apiVersionOf(list))
	text, err := json.Marshal(keys)
	c.objects[objectPath] = storedObject{meta, read.Spec.NodeName, text}
	return err
}

// serveStored reads one stored object, or a list of them. A custom resource has no list until one of its objects is put.
func (c *Cluster) serveStored(w http.ResponseWriter, r *http.Request) {
	asked := downstreamPath(r)
	switch object, exists := c.objects[asked]; {
	case r.Method != http.MethodGet:
		writeStatus(w, http.StatusMethodNotAllowed, "the simulator does not serve "+r.Method+" "+asked)
	case exists:
		writeObject(w, http.StatusOK, object.text)
	case c.kinds[acrossNamespaces(asked)] != "":
		c.serveStoredList(w, r, asked)
	case c.kinds[acrossNamespaces(path.Dir(asked))] != "":
		writeNotFound(w, path.Base(path.Dir(asked)), path.Base(asked))
	default:
		writeStatus(w, http.StatusNotFound, "the server could not find the requested resource")
	}
}

func (c *Cluster) serveStoredList(w http.ResponseWriter, r *http.Request, list string) {
	selector, err := fields.ParseSelector(r.URL.Query().Get("fieldSelector"))
	if err != nil {
		writeStatus(w, http.StatusBadRequest, err.Error())
		return
	}
	var items []listed[json.RawMessage]
	for _, key := range slices.Sorted(maps.Keys(c.objects)) {
		o := c.objects[key]
		inList := path.Dir(key) == list || acrossNamespaces(path.Dir(key)) == list
		if inList && selector.Matches(fields.Set{"metadata.name": o.meta.Name, "metadata.namespace": o.meta.Namespace, "spec.nodeName": o.nodeName}) {
			items = append(items, listed[json.RawMessage]{key, o.meta.Labels, o.text})
		}
	}
	writeList(c, w, r, metav1.TypeMeta{APIVersion: apiVersionOf(list), Kind: c.kinds[acrossNamespaces(list)] + "List"}, items)
}
