package node

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

var direct = &http.Transport{DisableKeepAlives: true}

// kubeletHealthy asks the kubelet's health endpoint. A kubelet answers there before it has finished starting, and whether or not
// it can reach its API server, so one good answer shows only that the process runs now.
func kubeletHealthy(ctx context.Context, healthURL string) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, healthURL, nil)
	if err != nil {
		return err
	}
	response, err := direct.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("the kubelet does not answer at %s: %w", healthURL, withoutAddresses(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the kubelet is not healthy: %s answered %s", healthURL, response.Status)
	}
	if body, _ := io.ReadAll(io.LimitReader(response.Body, 16)); strings.TrimSpace(string(body)) != "ok" {
		return fmt.Errorf("what answers at %s is not a kubelet", healthURL)
	}
	return nil
}

// withoutAddresses strips a network error of its addresses. They include a local port that differs on every try, which
// would make one cause look like many in the log.
func withoutAddresses(err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Addr != nil {
		return op.Err
	}
	return err
}

// kubeletListener returns the inode of the socket that listens at healthURL, or "" if none is found. Each start of a kubelet opens
// a new socket, so a change shows a restart. That holds for a kubelet in a container or inside K3s too, and takes no root.
func kubeletListener(healthURL string) string {
	u, err := url.Parse(healthURL)
	if err != nil {
		return ""
	}
	address, err := net.ResolveTCPAddr("tcp", u.Host)
	if err != nil {
		return ""
	}
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		if inode := findListener(table, address); inode != "" {
			return inode
		}
	}
	return ""
}

// kubeletUptime returns how long the kubelet that listens at healthURL has run, or zero if that cannot be told.
func kubeletUptime(healthURL string) time.Duration {
	socket := "socket:[" + kubeletListener(healthURL) + "]"
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if name, _ := process.Comm(); name != "kubelet" && !strings.HasPrefix(name, "k3s") {
			continue
		}
		// A process that ends while it is read has no files and no start time, and so no uptime.
		files, _ := process.FileDescriptorTargets()
		stat, _ := process.Stat()
		if started, err := stat.StartTime(); err == nil && stat.Starttime > 0 && slices.Contains(files, socket) {
			// The kernel gives the time of the boot in whole seconds, so the start may be a second later than it says.
			return max(0, time.Since(time.Unix(int64(started)+2, 0)))
		}
	}
	return 0
}

func findListener(table string, address *net.TCPAddr) string {
	file, err := os.Open(table)
	if err != nil {
		return ""
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	// The first line holds the headings.
	lines.Scan()
	for lines.Scan() {
		const listening = "0A"
		fields := strings.Fields(lines.Text())
		// The kernel lists the listeners first. The connections after them can number hundreds of thousands.
		if len(fields) < 10 || fields[3] != listening {
			break
		}
		host, port, _ := strings.Cut(fields[1], ":")
		if ip := tableIP(host); port == fmt.Sprintf("%04X", address.Port) && (ip.Equal(address.IP) || ip.IsUnspecified()) {
			return fields[9]
		}
	}
	return ""
}

// tableIP decodes an address of /proc/net/tcp, which is printed as 32-bit numbers in the machine's byte order.
func tableIP(text string) (ip net.IP) {
	raw, _ := hex.DecodeString(text)
	for ; len(raw) >= 4; raw = raw[4:] {
		ip = binary.NativeEndian.AppendUint32(ip, binary.BigEndian.Uint32(raw))
	}
	return ip
}
