package realnode

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/nodegate/nodegate/internal/retry"
	"github.com/nodegate/nodegate/test/internal/kube"
	"github.com/nodegate/nodegate/test/internal/rke2"
)

// Default is the API's path of the namespace "default".
const Default = "/api/v1/namespaces/default"

// patiently is how long a cluster gets to do as it was asked. The limit only keeps a broken one from hanging its caller.
var patiently = retry.Policy{First: 100 * time.Millisecond, Max: 500 * time.Millisecond, Within: 2 * time.Minute}

// Create posts an object, written as YAML, to a collection such as Default+"/pods". It asks again on a 403, which a new
// cluster answers until its default service account exists.
func (c *Cluster) Create(ctx context.Context, collection, manifest string) error {
	body, err := yaml.YAMLToJSON([]byte(manifest))
	if err != nil {
		return err
	}
	var status int
	var answer string
	_ = patiently.Do(ctx, func() error {
		if status, answer = c.API.Send(ctx, kube.AdminToken, http.MethodPost, collection, string(body)); status == http.StatusForbidden {
			return fmt.Errorf("status %d", status)
		}
		return nil
	})
	if status != http.StatusCreated {
		return fmt.Errorf("POST %s: %d %s", collection, status, answer)
	}
	return nil
}

// Node returns the Node of that name, or nil if the cluster has none.
func (c *Cluster) Node(ctx context.Context, name string) (*corev1.Node, error) {
	switch status, answer := c.API.Send(ctx, kube.AdminToken, http.MethodGet, "/api/v1/nodes/"+name, ""); status {
	case http.StatusNotFound:
		return nil, nil
	case http.StatusOK:
		node := &corev1.Node{}
		return node, json.Unmarshal([]byte(answer), node)
	default:
		return nil, fmt.Errorf("reading the Node %s: %d %s", name, status, answer)
	}
}

// Ready returns nil if the Node is Ready now, and otherwise says why it is not.
func (c *Cluster) Ready(ctx context.Context, name string) error {
	node, err := c.Node(ctx, name)
	if err != nil {
		return err
	}
	if node == nil {
		return fmt.Errorf("there is no Node %s", name)
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			return nil
		}
	}
	return fmt.Errorf("the Node %s is not Ready: %+v", name, node.Status.Conditions)
}

// AwaitReady returns once the Node is Ready.
func (c *Cluster) AwaitReady(ctx context.Context, name string) error {
	return patiently.Do(ctx, func() error { return c.Ready(ctx, name) })
}

// WebPod is a pod that serves its /www over HTTP, behind a NodePort service. Its /www/name holds its own name.
type WebPod struct {
	Name, Node string
	NodePort   int
	// Volumes are mounted at /www/NAME.
	Volumes []corev1.Volume
	// Setup is a shell script that runs in /www before the server starts.
	Setup string
}

// RunWebPod creates the pod and its service in the namespace "default". It does not wait for them; Fetch does.
func (c *Cluster) RunWebPod(ctx context.Context, p WebPod) error {
	script := fmt.Sprintf("mkdir -p /www; cd /www; printf %s >name\n%s\nhttpd -p 8080; %s", p.Name, p.Setup, untilStopped)
	container := corev1.Container{Name: "web", Image: rke2.Image, Command: []string{"sh", "-ec", script}}
	for _, volume := range p.Volumes {
		container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: volume.Name, MountPath: "/www/" + volume.Name})
	}
	pod := corev1.Pod{Spec: corev1.PodSpec{NodeName: p.Node, Containers: []corev1.Container{container}, Volumes: p.Volumes}}
	pod.Name, pod.Labels = p.Name, map[string]string{"app": p.Name}
	manifest, err := json.Marshal(pod)
	if err != nil {
		return err
	}
	if err := c.Create(ctx, Default+"/pods", string(manifest)); err != nil {
		return err
	}
	return c.Create(ctx, Default+"/services", fmt.Sprintf(
		"{metadata: {name: %[1]s}, spec: {type: NodePort, selector: {app: %[1]s}, ports: [{port: 8080, nodePort: %[2]d}]}}", p.Name, p.NodePort))
}

// Fetch asks a node's port for a path until it answers 200, and returns the body.
func Fetch(ctx context.Context, address string, port int, path string) (body string, err error) {
	client := &http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	err = patiently.Do(ctx, func() error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s:%d%s", address, port, path), nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %s", req.URL, resp.Status)
		}
		raw, err := io.ReadAll(resp.Body)
		body = string(raw)
		return err
	})
	return body, err
}
