package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/nodegate/nodegate/test/internal/fleet"
	"github.com/nodegate/nodegate/test/internal/sim"
)

const maxHosts = 50

const loopbackGuide = `
Each program node-N in %[1]s is nodegate on a simulated host, which is only a folder. In another terminal, try:

  cd %[1]s
  ./node-1 check --command-file rke2.txt
  ./node-1 join --command-file rke2.txt
  ./node-1 status
  ./node-1 doctor node-1 --command-file rke2.txt
  ./node-1 leave --command-file rke2.txt

Hosts join as workers. The RKE2 and K3s clusters have a server already; give the first RKE1 host --roles all.
Do not give these commands to a nodegate that runs as root on this machine, since it would treat the machine as the node.
For a real node that is safe to break, run as root: make sandbox GUEST=1

Ctrl-C removes everything.

`

// runOnLoopback serves one cluster of each kind, with simulated hosts, until ctx ends.
func runOnLoopback(ctx context.Context, dir, binary string, hosts int) error {
	server, err := sim.Start(options)
	if err != nil {
		return err
	}
	defer server.Close()
	for i := range hosts {
		h, err := fleet.NewHost(binary, dir, fmt.Sprint("node-", i+1))
		if err != nil {
			return err
		}
		defer h.Close()
		if err := equip(h, dir, binary); err != nil {
			return err
		}
	}

	fmt.Printf("\nA simulated Rancher is at %s\nAPI token: %s\n", server.URL, sim.APIToken)
	clusters := []*sim.Cluster{server.NewDistribution("rke2", "v1.34.3+rke2r1"), server.NewDistribution("k3s", "v1.34.3+k3s1"), server.NewCluster()}
	clusters[2].Rename("rke1")
	for _, c := range clusters {
		if c.Version != "" {
			c.AddMachine("server", "etcd", "controlplane", "worker")
		}
		if err := os.WriteFile(filepath.Join(dir, c.Name+".txt"), []byte(c.Command("")+"\n"), 0o600); err != nil {
			return err
		}
		fmt.Printf("\nThe join command of the cluster %s, also in %[1]s.txt:\n  %s\n", c.Name, strings.TrimSpace(c.Command("")))
	}
	fmt.Printf(loopbackGuide, dir)
	watch(ctx, clusters, func(c change) { fmt.Println(c) })
	return nil
}

// equip configures a host, and writes a program in dir that runs nodegate on that host and nowhere else.
func equip(h *fleet.Host, dir, binary string) error {
	// The simulated RKE1 cluster names these images, and no registry has them.
	for _, image := range []string{"rancher/flannel:1", "rancher/ingress:1"} {
		h.Docker.SetImage(image, runtime.GOARCH)
	}
	script := "#!/bin/sh\nexec env -i"
	for _, word := range append(h.Environ(), binary, "--root", h.Root) {
		script += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	etc := filepath.Join(h.Root, "etc/nodegate")
	return errors.Join(
		os.MkdirAll(etc, 0o755),
		os.WriteFile(etc+"/config.yaml", []byte(hostConfig), 0o600),
		os.WriteFile(etc+"/api.token", []byte(sim.APIToken+"\n"), 0o600),
		os.WriteFile(filepath.Join(dir, h.Name), []byte(script+` "$@"`+"\n"), 0o755),
	)
}
