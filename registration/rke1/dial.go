package rke1

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gorilla/websocket"

	"github.com/nodegate/nodegate/internal/fault"
	"github.com/nodegate/nodegate/internal/hostfs"
	"github.com/nodegate/nodegate/internal/network"
	"github.com/nodegate/nodegate/internal/secret"
	"github.com/nodegate/nodegate/registration/rancher"
)

const maxHandshake, maxMessage = 256 << 10, 64 << 20

// dial opens the websocket itself, because remotedialer's helpers hide the refusal's body.
func (j *join) dial(ctx context.Context, path string) (*websocket.Conn, rancher.Reply, error) {
	h, err := headers(j.Token, paramsOf(j.Node))
	if err != nil {
		return nil, rancher.Reply{}, err
	}
	t := j.server.Transport
	target, err := http.NewRequest(http.MethodGet, j.server.URL+path, nil)
	if err != nil {
		return nil, rancher.Reply{}, err
	}
	// If the proxy setting is unusable, the dialer reports that.
	proxy, _ := t.Proxy(target)
	ctx, attempt := network.WatchAttempt(ctx, target.URL, proxy)
	var capped cappedConn
	dialling, done := context.WithCancel(ctx)
	defer done()
	dialer := websocket.Dialer{
		Proxy: t.Proxy, TLSClientConfig: t.TLSClientConfig, HandshakeTimeout: time.Minute,
		NetDialContext: func(ctx context.Context, network, address string) (_ net.Conn, err error) {
			capped.Conn, err = t.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			// While the library waits for the answer it ignores a cancelled context, so the connection is closed for it.
			context.AfterFunc(dialling, capped.abandon)
			return &capped, nil
		},
	}
	ws, resp, err := dialer.DialContext(ctx, "wss"+strings.TrimPrefix(j.server.URL, "https")+path, h)
	if resp == nil {
		if fault.Final(err) {
			return nil, rancher.Reply{}, fmt.Errorf("%s: %w", j.server.URL, err)
		}
		return nil, rancher.Reply{}, attempt.Explain(err)
	}
	defer resp.Body.Close()
	if err == nil {
		capped.upgraded.Store(true)
		ws.SetReadLimit(maxMessage)
		return ws, rancher.Reply{}, nil
	}
	body, _ := io.ReadAll(resp.Body)
	// A proxy's error may quote the request. The library has cut the body at 1 KiB, so a part of the token is masked too.
	return nil, rancher.Reply{Status: resp.StatusCode, Header: resp.Header, Body: secret.Hide(string(body), j.Token)}, nil
}

// cappedConn bounds the handshake, whose headers the library would read without end.
type cappedConn struct {
	net.Conn
	upgraded atomic.Bool
	read     int
}

func (c *cappedConn) Read(p []byte) (int, error) {
	if c.upgraded.Load() {
		return c.Conn.Read(p)
	}
	if c.read > maxHandshake {
		return 0, fault.Rejected.New("handshake-too-large", "the answer to the handshake is %w", hostfs.TooLarge(maxHandshake)).
			Fix("Check that the URL reaches Rancher.")
	}
	n, err := c.Conn.Read(p)
	c.read += n
	return n, err
}

func (c *cappedConn) abandon() {
	if !c.upgraded.Load() {
		_ = c.Close()
	}
}
