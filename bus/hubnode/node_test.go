package hubnode

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/bus/relay"
	"qalsh/events/identity"
)

func TestCallsCrossEitherPort(t *testing.T) {
	h := newHub(t)
	config := h.config()
	config.ListenNATS = "127.0.0.1:0"
	node := h.start(config)
	h.lead(node)
	web, plain := node.Relay(), node.Relay()
	web.URLs, plain.URLs = web.URLs[:1], plain.URLs[1:]
	if !strings.HasPrefix(web.URLs[0], "wss://") || !strings.HasPrefix(plain.URLs[0], "tls://") {
		t.Fatalf("the URLs are %v", node.Relay().URLs)
	}
	device, _ := h.device(web)
	large := bytes.Repeat([]byte("0123456789"), 150_000)
	for _, where := range []identity.Relay{web, plain} {
		must(t, h.agent(where).call(device.Public(), false).echo(large))
	}
	must(t, device.call(h.secret.Public(), true).echo(large))
}

func TestOneConnectionCarriesHundredsOfConversations(t *testing.T) {
	h := newHub(t)
	where := h.start(h.config()).Relay()
	agent := h.agent(where)
	var open []*talk
	for range 2 {
		device, _ := h.device(where)
		for range 100 {
			open = append(open, agent.call(device.Public(), false))
		}
	}
	var calls sync.WaitGroup
	for i, c := range open {
		calls.Go(func() {
			if err := c.echo(fmt.Append(nil, i)); err != nil {
				t.Error(err)
			}
		})
	}
	calls.Wait()
}

func TestAnOfflineDeviceIsSaidToBe(t *testing.T) {
	h := newHub(t)
	where := h.start(h.config()).Relay()
	agent := h.agent(where)
	_, err := agent.try(h.secret.Public(), true)
	wantError(t, err, channel.ErrOffline)

	device, listener := h.device(where)
	c := agent.call(device.Public(), false)
	device.conn.Close()
	await(t, listener.Done())
	await(t, c.Done())
	if !strings.Contains(c.Err().Error(), "no longer connected") {
		t.Errorf("the conversation ended with %q, and not on the relay's word", c.Err())
	}
	_, err = agent.try(device.Public(), false)
	wantError(t, err, channel.ErrOffline)
}

func TestTheDoorKeepsEachKeyToItsSubjects(t *testing.T) {
	h := newHub(t)
	node := h.start(h.config())
	h.lead(node)
	where := node.Relay()
	device, _ := h.device(where)
	other, _ := h.device(where)
	agent := h.agent(where)
	token := h.connect(where, identity.NewSecret(), bus.Access{Reach: []identity.Key{h.secret.SignKey()}}, relay.Options{})
	nobody := h.connect(where, identity.NewSecret(), bus.Access{}, relay.Options{})

	token.call(h.secret.Public(), true)
	for _, m := range []*member{token, other, nobody} {
		_, err := m.try(device.Public(), false)
		wantError(t, err, channel.ErrNotAdmitted)
	}
	_, err := channel.ServeRelay(agent.conn, agent.Secret, echo)
	wantError(t, err, channel.ErrNotAdmitted)

	agents := bus.NewRoute(device.SignKey(), agent.LoginKey(), "A")
	tokens := bus.NewRoute(device.SignKey(), token.LoginKey(), "A")
	hubs := bus.Callers(h.secret.SignKey())
	for name, c := range map[string]struct {
		*member
		publish, subscribe string
	}{
		"an agent, as another":    {agent, tokens.Subject(bus.Hello), tokens.Subject(bus.Down)},
		"an agent, as the device": {agent, agents.Subject(bus.Down), agents.Subject(bus.Up)},
		"an agent, as the hub":    {agent, hubs.Takeover(), hubs.Subject(bus.Hello)},
		"a device, as another":    {other, agents.Subject(bus.Down), bus.Callers(device.SignKey()).Subject(bus.Hello)},
		"JetStream":               {agent, "$JS.API.INFO", "_INBOX.>"},
		"no access":               {nobody, "a", ">"},
	} {
		line, err := c.conn.Line(t.Context())
		must(t, err)
		denied, stop := line.Denied(c.publish, c.subscribe)
		t.Log(name)
		must(t, line.NATS.Publish(c.publish, nil))
		await(t, denied)
		_, err = line.NATS.SubscribeSync(c.subscribe)
		must(t, err)
		await(t, denied)
		stop()
	}
}

// The hub's own connection may use any subject, as may any client of an outside cluster.
func TestALoginKeyIsProvedToTheDevice(t *testing.T) {
	h := newHub(t)
	node := h.start(h.config())
	self, peers := identity.NewSecret(), make(chan channel.Peer, 2)
	h.connect(node.Relay(), self, bus.Access{Device: self.SignKey()}, relay.Options{}).serve(func(peer channel.Peer, c *channel.Conversation) (func([]byte), bool) {
		peers <- peer
		return echo(peer, c)
	})
	line, err := node.Calls().Line(t.Context())
	must(t, err)
	seen, err := line.NATS.SubscribeSync(bus.Callers(self.SignKey()).Subject(bus.Hello))
	must(t, errors.Join(err, line.NATS.Flush()))
	agent := h.agent(node.Relay())
	c := agent.call(self.Public(), false)
	if peer := await(t, peers); peer.Login != agent.LoginKey() {
		t.Fatalf("the peer is %v", peer)
	}
	hello, err := seen.NextMsg(patience)
	must(t, errors.Join(err, seen.Unsubscribe()))
	route, _ := bus.RouteOf(hello.Subject)
	c.Close()

	// The same hello is answered again once its place is free, but never without its signature.
	answers, err := line.NATS.SubscribeSync(route.Subject(bus.Down))
	must(t, err)
	answered := func(hello []byte) bool {
		must(t, line.NATS.Publish(route.Subject(bus.Hello), hello))
		answer, err := answers.NextMsg(100 * time.Millisecond)
		return err == nil && len(answer.Data) > 1000
	}
	unsigned := bytes.Clone(hello.Data)
	unsigned[len(unsigned)-1] ^= 1
	for range 5 {
		if answered(unsigned) || len(peers) > 0 {
			t.Fatal("a hello with a wrong signature was taken")
		}
	}
	eventually(t, "the signed hello is answered", func() bool { return answered(hello.Data) })
}

func TestOnlyADefiniteRefusalReadsAsOne(t *testing.T) {
	h := newHub(t)
	late, config := identity.NewSecret(), h.config()
	config.Admit = func(ctx context.Context, login identity.Key) (bus.Access, error) {
		if login == late.LoginKey() {
			time.Sleep(300 * time.Millisecond)
			return bus.Access{}, nil
		}
		return h.admit(ctx, login)
	}
	where := h.start(config).Relay()
	h.connect(where, late, bus.Access{}, relay.Options{})

	stranger := identity.NewSecret()
	for range 20 { // the refusal races with the rest of the login
		_, err := relay.Connect(t.Context(), where, stranger, relay.Options{})
		wantError(t, err, relay.ErrNotAdmitted)
	}
	h.admitted.Store(stranger.LoginKey(), errors.New("behind"))
	_, err := relay.Connect(t.Context(), where, stranger, relay.Options{})
	if wantError(t, err, relay.ErrUnreachable); errors.Is(err, relay.ErrNotAdmitted) {
		t.Fatal(err)
	}
}

func TestDisconnectEndsConversationsAndADeviceComesBack(t *testing.T) {
	h := newHub(t)
	node := h.start(h.config())
	device, listener := h.device(node.Relay())
	agent := h.agent(node.Relay())
	c := agent.call(device.Public(), false)
	node.Disconnect(agent.LoginKey())
	await(t, c.Done())
	agent.call(device.Public(), false) // on a new connection

	access, _ := h.admitted.LoadAndDelete(device.LoginKey())
	node.Disconnect(device.LoginKey())
	await(t, listener.Done())
	eventually(t, "the device is refused", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err := device.conn.Line(ctx)
		return errors.Is(err, relay.ErrNotAdmitted)
	})
	h.admitted.Store(device.LoginKey(), access)
	device.serve(echo)
	agent.call(device.Public(), false)
}

func TestANewLeaderEndsOldConversations(t *testing.T) {
	h := newHub(t)
	node := h.start(h.config())
	device, _ := h.device(node.Relay())
	h.lead(node)
	c := device.call(h.secret.Public(), true)
	h.lead(node)
	select {
	case <-c.Done():
	case <-time.After(channel.HubHeartbeat - time.Second):
		t.Fatal("the conversation outlived its leader")
	}
}

func TestDeadNodesCostLittle(t *testing.T) {
	h := newHub(t)
	where := h.start(h.config()).Relay()
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer mute.Close()
	where.URLs = append(where.URLs, "wss://"+mute.Addr().String(), "wss://"+freeAddress(t))
	for range 6 {
		start := time.Now()
		if h.agent(where); time.Since(start) > relay.SilenceTimeout/2 {
			t.Fatalf("connecting took %v", time.Since(start))
		}
	}
}

func TestCertificates(t *testing.T) {
	h := newHub(t)
	where := h.start(h.config()).Relay()
	for _, where.Certificate = range []identity.Key{Certificate(identity.NewSecret()), {}} {
		_, err := relay.Connect(t.Context(), where, identity.NewSecret(), relay.Options{})
		wantError(t, err, relay.ErrCertificate)
	}

	config, given := h.config(), selfSigned(identity.NewSecret(), "given")
	config.CertFile, config.KeyFile = filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	if _, err := Start(config); err == nil || !strings.Contains(err.Error(), "--tls-cert") {
		t.Fatalf("with no such files: %v", err)
	}
	key, err := x509.MarshalPKCS8PrivateKey(given.PrivateKey)
	must(t, errors.Join(err,
		os.WriteFile(config.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: given.Leaf.Raw}), 0o600),
		os.WriteFile(config.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600)))
	if where = h.start(config).Relay(); !where.Certificate.IsZero() {
		t.Fatal("a given certificate is pinned, so it could not be renewed")
	}
	where.Certificate = relay.Pin(given.Leaf)
	h.agent(where)
}

func TestALoneNodeKeepsItsStoreAndItsKind(t *testing.T) {
	h := newHub(t)
	config := h.config()
	node := h.start(config)
	_, err := Start(config)
	wantError(t, err, bus.ErrLocked)
	must(t, node.Ready(t.Context()))
	lease, err := node.Lead(t.Context())
	must(t, err)
	_, err = streams(t, node).CreateStream(t.Context(), jetstream.StreamConfig{Name: "kept", Replicas: node.Replicas()})
	must(t, err)
	node.Close()
	await(t, lease.Lost())

	asCluster := config
	asCluster.Cluster, asCluster.Peers = freeAddress(t), []string{freeAddress(t), freeAddress(t)}
	if _, err := Start(asCluster); err == nil || !strings.Contains(err.Error(), "would lose its data") {
		t.Fatalf("as a node of a cluster: %v", err)
	}
	again := h.start(config)
	if _, err = streams(t, again).Stream(t.Context(), "kept"); err != nil || again.Name() != node.Name() {
		t.Fatalf("%s is back as %s: %v", node.Name(), again.Name(), err)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	h := newHub(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	peers := []string{freeAddress(t), freeAddress(t)}
	for want, change := range map[string]func(*Config){
		"HOST:PORT":             func(c *Config) { c.Listen = "443" },
		"cannot listen (":       func(c *Config) { c.Listen = taken.Addr().String() },
		"a cluster has 3 nodes": func(c *Config) { c.Peers = peers },
		"not a peer's":          func(c *Config) { c.Cluster, c.Peers = freeAddress(t), []string{"a", "b"} },
		"already in use":        func(c *Config) { c.Cluster, c.Peers = taken.Addr().String(), peers },
	} {
		config := h.config()
		change(&config)
		if _, err := Start(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func streams(t *testing.T, node *Node) jetstream.JetStream {
	conn, err := node.joinStore(nats.NoReconnect())
	must(t, err)
	t.Cleanup(conn.Close)
	api, err := jetstream.New(conn)
	must(t, err)
	return api
}

var portsTried atomic.Int64

// freeAddress is below the ports that the kernel hands out, so that nothing takes it meanwhile.
func freeAddress(t *testing.T) string {
	for range 1000 {
		address := fmt.Sprint("127.0.0.1:", 10000+(int64(os.Getpid())*53+portsTried.Add(1))%2000)
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
	t.Fatal("no port is free")
	return ""
}
