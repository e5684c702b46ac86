package rke1

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/gorilla/websocket"
	"github.com/rancher/remotedialer"
	"github.com/sirupsen/logrus"

	"github.com/nodegate/nodegate/internal/docker"
	"github.com/nodegate/nodegate/internal/retry"
)

// dockerSocket is the path that the server asks for, wherever the engine really listens.
const dockerSocket = "/var/run/docker.sock"

// tunnel is nodegate's own websocket, through which the server dials this host's Docker and ports.
type tunnel struct {
	stop   context.CancelFunc
	done   chan struct{}
	usage  usage
	docker *docker.Client
	log    logrus.FieldLogger
}

// serve keeps the tunnel up, dialling again if it drops, until Close.
func (j *join) serve(ctx context.Context, ws *websocket.Conn) *tunnel {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	t := &tunnel{stop: stop, done: make(chan struct{}), docker: j.Docker, log: j.Log}
	go func() {
		defer close(t.done)
		for ws != nil {
			err := t.session(ctx, ws)
			ws = nil
			if retry.Sleep(ctx, 100*time.Millisecond) != nil {
				return
			}
			j.Log.Warnf("the tunnel dropped, reconnecting: %v", err)
			// This loop has no deadline of its own. The run that owns the tunnel has one, and calls Close.
			_ = retry.Policy{First: 200 * time.Millisecond, Max: 10 * time.Second}.Do(ctx, func() error {
				ws, _, _ = j.dial(ctx, connectPath)
				if ws == nil {
					return errors.New("refused")
				}
				return nil
			})
		}
	}()
	return t
}

// session serves one websocket until it closes. It allows the dials that the stock agent allows, and no others.
func (t *tunnel) session(ctx context.Context, ws *websocket.Conn) error {
	allowed := func(network, address string) bool {
		return network == "tcp" || network == "unix" && address == dockerSocket
	}
	session := remotedialer.NewClientSessionWithDialer(allowed, ws, func(ctx context.Context, network, address string) (net.Conn, error) {
		t.log.Debugf("the server dials %s %s", network, address)
		return t.usage.track(network, address, func() (net.Conn, error) { return t.dialLocal(ctx, network, address) })
	})
	// Replace remotedialer's pong handler. That one also sets the write deadline, which races with the library's own writes.
	ws.SetPongHandler(func(string) error { return ws.SetReadDeadline(time.Now().Add(remotedialer.PingWaitDuration)) })
	defer session.Close()
	defer ws.Close()
	defer context.AfterFunc(ctx, func() { _ = ws.Close() })()
	_, err := session.Serve(ctx)
	return err
}

func (t *tunnel) dialLocal(ctx context.Context, network, address string) (net.Conn, error) {
	if network == "unix" {
		return t.docker.Dial(ctx)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}

// Linger waits until closing our tunnel cuts no provisioning, or until ctx ends. The server dials through a node's
// oldest tunnel, which is ours, and provisioning goes on after the kubelet is healthy.
func (j *join) Linger(ctx context.Context) {
	timing := retry.TimingFor(j.Settle)
	for j.tunnel != nil && (!j.tunnel.usage.idle(timing.TunnelClosed, timing.TunnelSilent) || j.agent.link(ctx).state == linkDown) {
		retry.Say(ctx, "tunnel-in-use", "the server to finish with our tunnel")
		if retry.Sleep(ctx, 250*time.Millisecond) != nil {
			j.Log.Info("closing our tunnel while it is in use; the server will dial again through the agent's")
			return
		}
	}
}
