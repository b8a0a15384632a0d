package relay

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

const maxProxyAnswerBytes = 16 << 10

// proxyFor reads $HTTPS_PROXY and $NO_PROXY. Tests replace it, as it never sends loopback through a proxy.
var proxyFor = http.ProxyFromEnvironment

// wire is a connection that closes itself when the node falls silent. NATS's
// own check waits for a pong, which on a slow link queues behind data.
type wire struct {
	net.Conn
	silence  *time.Timer
	loggedIn *atomic.Bool
}

// Write hides a failure during the login. A node that refuses a key hangs up
// while the client is still writing, and its reason must still be read.
func (w *wire) Write(p []byte) (int, error) {
	n, err := w.Conn.Write(p)
	if err != nil && !w.loggedIn.Load() {
		return len(p), nil
	}
	return n, err
}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if err == nil {
		w.silence.Reset(SilenceTimeout)
	}
	return n, err
}

// dialer makes the one wire of one attempt, and closes it if the attempt's context ends before keep is called.
type dialer struct {
	ctx      context.Context
	proxied  bool
	keep     func() bool
	loggedIn atomic.Bool
	err      error // nats.go hides some behind "no servers available"
}

// Dial implements nats.CustomDialer.
func (d *dialer) Dial(_, address string) (net.Conn, error) {
	var conn net.Conn
	if conn, d.err = d.open(address); d.err != nil {
		return nil, d.err
	}
	return &wire{Conn: conn, loggedIn: &d.loggedIn, silence: time.AfterFunc(SilenceTimeout, func() { conn.Close() })}, nil
}

func (d *dialer) open(address string) (_ net.Conn, err error) {
	var proxy *url.URL
	if d.proxied {
		if proxy, err = proxyFor(&http.Request{URL: &url.URL{Scheme: "https", Host: address}}); err != nil {
			return nil, err
		}
	}
	first := address
	if proxy != nil {
		port, known := map[string]string{"http": "80", "https": "443"}[proxy.Scheme]
		if !known {
			return nil, fmt.Errorf("the proxy %s is neither http nor https", proxy.Redacted())
		}
		first = net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), port))
	}
	conn, err := (&net.Dialer{KeepAlive: -1}).DialContext(d.ctx, "tcp", first) // pings do that job
	if err != nil {
		return nil, err
	}
	d.keep = context.AfterFunc(d.ctx, func() { conn.Close() })
	if proxy == nil {
		return conn, nil
	}
	through, err := tunnel(conn, proxy, address)
	if err != nil {
		return nil, fmt.Errorf("the proxy %s: %w", proxy.Host, err)
	}
	return through, nil
}

// tunnel asks an HTTP proxy for a way to address. It may read ahead, since in
// WebSocket and its TLS the client speaks first.
func tunnel(conn net.Conn, proxy *url.URL, address string) (net.Conn, error) {
	if proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: proxy.Hostname(), MinVersion: tls.VersionTLS12})
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(proxy.User.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return nil, err
	}
	answer, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, maxProxyAnswerBytes)), request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return nil, err
	}
	if answer.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered %d %s", answer.StatusCode, http.StatusText(answer.StatusCode))
	}
	return conn, nil
}
