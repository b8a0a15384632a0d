package relay_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/bus/hubnode"
	"qalsh/bus/relay"
	"qalsh/events/identity"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantWords(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v, want %q in it and no password", err, words)
	}
}

// proxy is an HTTP proxy to one address, for one user. It can be made to forward nothing more.
type proxy struct {
	to  string
	cut atomic.Bool
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Header.Set("Authorization", r.Header.Get("Proxy-Authorization"))
	if _, password, _ := r.BasicAuth(); password != "hunter2" || r.Method != http.MethodConnect || r.Host != p.to || p.cut.Load() {
		w.WriteHeader(http.StatusProxyAuthRequired)
		return
	}
	hub, err := net.Dial("tcp", p.to)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	client, _, _ := http.NewResponseController(w).Hijack()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go p.forward(hub, client)
	go p.forward(client, hub)
}

func (p *proxy) forward(to io.Writer, from net.Conn) {
	defer from.Close()
	for buffer := make([]byte, 4096); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if !p.cut.Load() {
			_, _ = to.Write(buffer[:n])
		}
	}
}

func TestADeviceBehindAProxyServesUntilItIsCutOff(t *testing.T) {
	device, agent := identity.NewSecret(), identity.NewSecret()
	node, err := hubnode.Start(hubnode.Config{
		Secret: identity.NewSecret(), StoreDir: t.TempDir(), Listen: "127.0.0.1:0",
		Admit: func(context.Context, identity.Key) (bus.Access, error) {
			return bus.Access{Device: device.SignKey(), Everywhere: true}, nil
		},
	})
	must(t, err)
	defer node.Close()
	direct, err := relay.Connect(t.Context(), node.Relay(), agent, relay.Options{})
	must(t, err)
	defer direct.Close()

	p := &proxy{to: strings.TrimPrefix(node.Relay().URLs[0], "wss://")}
	server := httptest.NewServer(p)
	defer server.Close()
	relay.UseProxy(t, &url.URL{Scheme: "http", Host: server.Listener.Addr().String()})
	_, err = relay.Connect(t.Context(), node.Relay(), device, relay.Options{})
	wantWords(t, err, "407 Proxy Authentication Required")

	relay.UseProxy(t, &url.URL{Scheme: "http", Host: server.Listener.Addr().String(), User: url.UserPassword("me", "hunter2")})
	proxied, err := relay.Connect(t.Context(), node.Relay(), device, relay.Options{Forever: true})
	must(t, err)
	defer proxied.Close()
	serve := func() *channel.Listener {
		listener, err := channel.ServeRelay(proxied, device, func(channel.Peer, *channel.Conversation) (func([]byte), bool) { return func([]byte) {}, true })
		must(t, err)
		return listener
	}
	call := func() error {
		_, err := channel.Dial(t.Context(), channel.DialConfig{Relay: direct, Self: agent, Device: device.Public()})
		return err
	}
	listener := serve()
	must(t, call())

	// No packet says that the device has gone, so both ends go by silence.
	p.cut.Store(true)
	cut := time.Now()
	for err = call(); !errors.Is(err, channel.ErrOffline); err = call() {
		if time.Since(cut) > 2*channel.DialTimeout {
			t.Fatalf("after %v: %v", time.Since(cut), err)
		}
	}
	t.Logf("offline after %v", time.Since(cut))
	<-listener.Done()
	p.cut.Store(false)
	defer serve().Close()
	must(t, call())
}

func TestBadSettingsFailAtOnce(t *testing.T) {
	junk := filepath.Join(t.TempDir(), "junk")
	must(t, os.WriteFile(junk, []byte("junk"), 0o600))
	connect := func(credentials relay.Credentials, urls ...string) error {
		_, err := relay.Connect(t.Context(), identity.Relay{URLs: urls, Outside: true}, nil, relay.Options{Forever: true, Credentials: credentials})
		return err
	}
	const good = "tls://127.0.0.1:1"
	wantWords(t, connect(relay.Credentials{}), "here are 0")
	for _, bad := range []string{"127.0.0.1:1", "http://me:hunter2@127.0.0.1:1", "wss://", good + "," + good} {
		wantWords(t, connect(relay.Credentials{}, good, bad), "write wss://HOST:PORT")
	}
	wantWords(t, connect(relay.Credentials{File: junk}, good), "as NATS credentials")
	wantWords(t, connect(relay.Credentials{Cert: junk, Key: junk}, good), "cannot use")
	t.Setenv("QALSH_NATS_CA", junk)
	wantWords(t, connect(relay.Credentials{}, good), "cannot use")
}

func TestALoginKeySignsNothingLongerThanANonce(t *testing.T) {
	var options nats.Options
	must(t, bus.LogIn(identity.NewSecret())(&options))
	_, err := options.SignatureCB(make([]byte, bus.MaxNonceBytes+1))
	wantWords(t, err, "too long")
}
