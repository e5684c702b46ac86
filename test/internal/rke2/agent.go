package rke2

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/nodegate/nodegate/internal/retry"
)

// unpackScript copies the programs to where RKE2 unpacks them, and the CNI plugins to where a network plugin's pod would.
const unpackScript = `parts=$1 data=$2
release=$data/data/v1-standin
if [ ! -d "$release" ]; then
	mkdir -p "$release.tmp"
	cp -r "$parts/bin" "$release.tmp/"
	mv "$release.tmp" "$release"
fi
ln -sfn "$release/bin" "$data/bin"
mkdir -p /opt/cni/bin "$data/agent/logs" "$data/agent/containerd"
cp -n "$parts"/cni/* /opt/cni/bin/`

// Agent is "rke2 agent". It runs until ctx ends or containerd does. containerd and the kubelet end with it, and pods do not.
func Agent(ctx context.Context) error {
	c, err := readConfig()
	if err != nil {
		return err
	}
	// RKE2 takes the node's address from the default route with this function, and exits without one.
	if _, err := utilnet.ChooseHostInterface(); err != nil {
		return fmt.Errorf("unable to select an IP from default routes: %w", err)
	}
	var grant Grant
	err = retry.Policy{First: time.Second, Max: 5 * time.Second}.Do(ctx, func() (err error) {
		if grant, err = askSupervisor(ctx, c); err != nil {
			logrus.Infof("Waiting to retrieve agent configuration; server is not ready: %v", err)
		}
		return err
	})
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "sh", "-ec", unpackScript, "sh", Parts, c.DataDir).CombinedOutput(); err != nil {
		return fmt.Errorf("unpacking the programs: %w: %s", err, out)
	}
	if err := writeFiles(c.files(grant)); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", balancerAddress)
	if err != nil {
		return err
	}
	defer listener.Close()
	go balance(listener, grant.APIServer)

	go func() {
		c.importImages(ctx)
		c.superviseKubelet(ctx)
	}()
	err = c.run(ctx, "containerd/containerd.log", "containerd", "-c", c.agentFile("etc/containerd/config.toml"),
		"-a", containerdSocket, "--state", filepath.Dir(containerdSocket), "--root", c.agentFile("containerd"))
	if ctx.Err() != nil {
		return nil
	}
	return errors.Join(errors.New("containerd exited"), err)
}

// run runs one of the unpacked programs to its end. Its output is appended to a log in the "agent" folder.
func (c config) run(ctx context.Context, logName, program string, args ...string) error {
	log, err := os.OpenFile(c.agentFile(logName), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, c.program(program), args...)
	cmd.Env = append(os.Environ(), "PATH="+c.program("")+":"+os.Getenv("PATH"))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd.Run()
}

// importImages loads the archives that are staged in the data directory, and the image in Parts. ctr waits for containerd.
func (c config) importImages(ctx context.Context) {
	staged, _ := filepath.Glob(c.agentFile("images/*.tar"))
	for _, archive := range append(staged, Parts+"/images/busybox.tar") {
		err := c.run(ctx, "containerd/ctr.log", "ctr", "--address", containerdSocket, "--connect-timeout", "1m",
			"--namespace", "k8s.io", "images", "import", archive)
		if err != nil {
			logrus.Errorf("Error encountered while importing %s: %v", archive, err)
		} else {
			logrus.Infof("Imported images from %s", archive)
		}
	}
}

// superviseKubelet starts the kubelet again 5 s after each exit. As with RKE2, the unit stays active meanwhile, and its
// journal gets only the exit status: the kubelet's own words are in logs/kubelet.log.
func (c config) superviseKubelet(ctx context.Context) {
	args := slices.Concat([]string{
		"--kubeconfig=" + c.agentFile("kubelet.kubeconfig"), "--hostname-override=" + c.NodeName,
		"--node-labels=" + strings.Join(c.NodeLabels, ","), "--container-runtime-endpoint=unix://" + containerdSocket,
		"--pod-manifest-path=" + c.agentFile("pod-manifests"), "--client-ca-file=" + c.agentFile("client-ca.crt"),
		"--tls-cert-file=" + c.agentFile("serving-kubelet.crt"), "--tls-private-key-file=" + c.agentFile("serving-kubelet.key"),
		"--anonymous-auth=false", "--read-only-port=0", "--healthz-bind-address=127.0.0.1", "--fail-swap-on=false",
		"--volume-plugin-dir=/var/lib/kubelet/volumeplugins", "--eviction-hard=imagefs.available<5%,nodefs.available<5%",
		"--cgroup-driver=cgroupfs", "--oom-score-adj=0",
	}, flags(c.KubeletArgs))
	// Where the host has no resolv.conf, RKE2 writes one for the kubelet. This one names an address that is reserved
	// for documentation, where RKE2 names a public server.
	if _, err := os.Stat("/etc/resolv.conf"); err != nil {
		if err := os.WriteFile(c.agentFile("resolv.conf"), []byte("nameserver 192.0.2.53\n"), 0o644); err != nil {
			logrus.Error(err)
		}
		args = append(args, "--resolv-conf="+c.agentFile("resolv.conf"))
	}
	if len(c.NodeTaints) > 0 {
		args = append(args, "--register-with-taints="+strings.Join(c.NodeTaints, ","))
	}
	for ctx.Err() == nil {
		logrus.Infof("Running kubelet %s", strings.Join(args, " "))
		logrus.Errorf("Kubelet exited: %v", c.run(ctx, "logs/kubelet.log", "kubelet", args...))
		_ = retry.Sleep(ctx, 5*time.Second)
	}
}
