package sim

import (
	"cmp"
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodegate/nodegate/test/internal/stock"
)

// planOf builds a Machine's plan in the shape of those that Rancher 2.11.3 wrote.
func (c *Cluster) planOf(m *Machine) []byte {
	name, config := c.distribution(), c.configOf(m)
	files := []stock.File{
		{Path: "/etc/rancher/" + name + "/registries.yaml", Content: []byte(c.spec.Registries)},
		{Path: "/etc/rancher/" + name + "/config.yaml.d/50-rancher.yaml", Content: config},
	}
	if c.spec.Registries != "" {
		files = append(files, stock.File{Path: "/etc/rancher/agent/registries.yaml", Content: []byte(c.spec.Registries)})
	}
	if m.ControlPlane {
		manifests := c.dataDir() + "/server/manifests/rancher/"
		files = append(files,
			stock.File{Path: manifests + "cluster-agent.yaml", Content: []byte("# The cluster agent\n"), Dynamic: true, Minor: true},
			stock.File{Path: manifests + name + "-etcd-snapshot-extra-metadata.yaml", Content: []byte("{}\n"), Dynamic: true, Minor: true},
			stock.File{Path: manifests + "addons.yaml", Dynamic: true},
			stock.File{Path: manifests + "managed-chart-config.yaml", Dynamic: true})
	}
	files = append(files, stock.File{
		Path:    cmp.Or(c.spec.DataDirectories.Provisioning, "/var/lib/rancher/capr") + "/idempotence/idempotent.sh",
		Content: []byte("#!/bin/sh\n"), Dynamic: true, Minor: true,
	})
	env := []string{"RESTART_STAMP=" + stock.Checksum(config), strings.ToUpper(name) + "_DATA_DIR=" + c.dataDir()}
	if !m.isServer() {
		env = append(env, "INSTALL_"+strings.ToUpper(name)+"_EXEC=agent")
	}
	plan, _ := json.Marshal(stock.NodePlan{Files: files, Probes: c.probesOf(m), Instructions: []stock.Instruction{{
		Name: "install", Env: env, Command: "sh", Args: []string{"-c", "run.sh"},
		Image: path.Join(c.registry(), "rancher/system-agent-installer-"+name+":"+strings.ReplaceAll(c.Version, "+", "-")),
	}}})
	return plan
}

// configOf builds 50-rancher.yaml, which Rancher writes as JSON.
func (c *Cluster) configOf(m *Machine) []byte {
	config := map[string]json.RawMessage{}
	set := func(key, value string) {
		if value != "" {
			config[key], _ = json.Marshal(value)
		}
	}
	list := func(key string, values ...string) {
		if values = slices.DeleteFunc(values, func(v string) bool { return v == "" }); len(values) > 0 {
			config[key], _ = json.Marshal(values)
		}
	}
	set("token", PlanSecret)
	set("node-name", m.RequestedName)
	set("server", c.joinedTo(m))
	set("data-dir", c.spec.DataDirectories.Distribution)
	set("private-registry", "/etc/rancher/"+c.distribution()+"/registries.yaml")
	list("node-label", append(strings.Split(m.Labels, ","), machineLabel+"="+m.UID)...)
	list("node-taint", m.keptTaints()...)
	list("node-ip", m.InternalAddress)
	if m.InternalAddress != "" {
		list("node-external-ip", m.Address)
	}
	if m.isServer() {
		set("agent-token", PlanSecret)
		set("system-default-registry", c.registry())
		if c.distribution() == "rke2" {
			set("cni", "calico")
		} else if m == c.initNode {
			config["cluster-init"] = json.RawMessage("true")
		}
	}
	for key, value := range c.spec.Config {
		set(key, value)
	}
	text, _ := json.MarshalIndent(config, "", "  ")
	return text
}

// joinedTo is the URL through which a Machine joins. The init node has none.
func (c *Cluster) joinedTo(m *Machine) string {
	if c.initNode == nil || m == c.initNode {
		return ""
	}
	port := ":9345"
	if c.distribution() == "k3s" {
		port = ":6443"
	}
	return "https://" + cmp.Or(c.initNode.InternalAddress, c.initNode.Address, c.initNode.NodeName) + port
}

func (c *Cluster) probesOf(m *Machine) map[string]stock.Probe {
	probes := map[string]stock.Probe{}
	add := func(name string, applies bool, get stock.HTTPGet) {
		if applies && (c.spec.Probes == nil || slices.Contains(c.spec.Probes, name)) {
			probes[name] = stock.Probe{InitialDelaySeconds: 1, TimeoutSeconds: 5, SuccessThreshold: 1, FailureThreshold: 2, HTTPGet: get}
		}
	}
	rke2, runsPods, tls := c.distribution() == "rke2", m.ControlPlane || m.Worker, c.dataDir()+"/server/tls/"
	add("kubelet", rke2 || runsPods, stock.HTTPGet{URL: "http://127.0.0.1:10248/healthz"})
	add("calico", rke2 && runsPods, stock.HTTPGet{URL: "http://127.0.0.1:9099/liveness"})
	add("etcd", rke2 && m.Etcd, stock.HTTPGet{URL: "http://127.0.0.1:2381/health"})
	add("kube-apiserver", m.ControlPlane, stock.HTTPGet{
		URL: "https://127.0.0.1:6443/readyz", CACert: tls + "server-ca.crt",
		ClientCert: tls + "client-kube-apiserver.crt", ClientKey: tls + "client-kube-apiserver.key",
	})
	for name, port := range map[string]string{"kube-controller-manager": "10257", "kube-scheduler": "10259"} {
		add(name, m.ControlPlane, stock.HTTPGet{URL: "https://127.0.0.1:" + port + "/healthz", CACert: tls + name + "/" + name + ".crt"})
	}
	return probes
}

// failingProbes names the probes of a Machine's plan that its Secret does not give as healthy.
func (m *Machine) failingProbes() []string {
	var statuses map[string]stock.ProbeStatus
	_ = json.Unmarshal(m.data["probe-statuses"], &statuses)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.probes)), func(name string) bool { return statuses[name].Healthy })
}
