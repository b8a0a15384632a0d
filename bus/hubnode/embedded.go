package hubnode

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"qalsh/bus"
	"qalsh/bus/relay"
	"qalsh/events/identity"
)

// Limits of one node. bus.MaxConnectionsPerKey holds too.
const (
	// MaxConnections bounds a node's clients. The limit on open files must allow for it.
	MaxConnections = 1 << 16
	// MaxSubscriptions bounds those of one connection: a caller has one for each conversation.
	MaxSubscriptions = 4096
	// maxUnreadBytes is how far a connection may fall behind before it is dropped.
	maxUnreadBytes = 64 << 20

	// A client that has said nothing for pingInterval is pinged, and dropped when
	// a ping is due with missedPings unanswered. Clients ping a little more often.
	pingInterval = 2 * time.Second
	missedPings  = 2

	// routeTimeout bounds a route's handshake, and a write to a node that takes nothing.
	routeTimeout = 5 * time.Second
	// A node that has no peer delays logins, so that a client finds a better one
	// first, and asks its clients to move at each isolationCheck.
	isolatedDelay  = time.Second
	isolationCheck = 2 * time.Second
)

// Config describes an embedded node.
type Config struct {
	// Secret is the hub's, which all its nodes share. The certificates come from it.
	Secret   *identity.Secret
	StoreDir string
	// Listen is the HOST:PORT of WebSocket over TLS (wss://), which is all that clients need. Port 0 picks a free one.
	Listen string
	// ListenNATS, if set, is a further HOST:PORT for NATS over TLS (tls://).
	ListenNATS string
	// CertFile and KeyFile replace the self-signed certificate for clients.
	CertFile, KeyFile string
	// Cluster is the HOST:PORT on which the other nodes reach this one, and Peers
	// are theirs; the list may include this node. Both are empty for a lone node.
	Cluster string
	Peers   []string
	Admit   bus.Admit
	Log     *slog.Logger
}

// Start starts an embedded node. It does not wait for the rest of a cluster: Ready does.
func Start(config Config) (_ *Node, err error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	n := &Node{storeDir: config.StoreDir, replicas: 1, log: config.Log}
	as := lone
	if config.Cluster != "" || len(config.Peers) > 0 {
		as, n.replicas = clustered, ClusterSize
	}
	admit := func(ctx context.Context, login identity.Key) (bus.Access, error) {
		if n.isolated() {
			time.Sleep(isolatedDelay)
		}
		return config.Admit(ctx, login)
	}
	n.server, err = bus.Embed(config.StoreDir, admit, config.Log, func(options *server.Options) error {
		if err := config.serveClients(options); err != nil {
			return err
		}
		if as == clustered {
			if err := config.joinCluster(options); err != nil {
				return err
			}
		}
		n.name, err = loadName(config.StoreDir, as)
		options.ServerName = n.name
		return err
	})
	if err != nil {
		return nil, err
	}
	n.open, n.stop = context.WithCancel(context.Background())
	n.release, n.joinStore, n.calls = n.server.Close, n.server.Joiner(bus.StoreAccount), relay.Within(n.server.Joiner(bus.CallsAccount))
	n.relay.URLs = []string{n.server.NATS().WebsocketURL()}
	if config.ListenNATS != "" {
		n.relay.URLs = append(n.relay.URLs, "tls://"+n.server.Addr())
	}
	if config.CertFile == "" {
		n.relay.Certificate = Certificate(config.Secret)
	}
	if as == clustered {
		if err := n.enterCluster(config.Cluster); err != nil {
			n.Close()
			return nil, err
		}
	}
	n.server.SetServing(true)
	return n, nil
}

func (config *Config) serveClients(options *server.Options) (err error) {
	options.MaxConn, options.MaxSubs, options.MaxPending = MaxConnections, MaxSubscriptions, maxUnreadBytes
	options.PingInterval, options.MaxPingsOut = pingInterval, missedPings
	if options.TLSConfig, err = config.clientsTLS(); err != nil {
		return err
	}
	options.TLSTimeout = bus.LoginTimeout.Seconds()
	web := &options.Websocket
	web.TLSConfig, web.HandshakeTimeout, web.AuthTimeout = options.TLSConfig, bus.LoginTimeout, options.AuthTimeout
	if web.Host, web.Port, err = bus.ListenAddress(config.Listen); err != nil {
		return err
	}
	// NATS opens no route until it has a port for clients. That one has the same TLS and door.
	options.DontListen = config.ListenNATS == "" && config.Cluster == ""
	options.Host, options.Port, err = bus.ListenAddress(cmp.Or(config.ListenNATS, "127.0.0.1:0"))
	return err
}

func (config *Config) joinCluster(options *server.Options) (err error) {
	if config.Cluster == "" || len(config.Peers) < ClusterSize-1 || len(config.Peers) > ClusterSize {
		return fmt.Errorf("a cluster has %d nodes: give each its own cluster address, and those of the others", ClusterSize)
	}
	options.Cluster = server.ClusterOpts{
		Name: "qalsh-" + config.Secret.SignKey().Fingerprint(), NoAdvertise: true,
		TLSConfig: routesTLS(config.Secret), TLSTimeout: routeTimeout.Seconds(), AuthTimeout: routeTimeout.Seconds(),
		// Calls have a route to themselves, so that a copy does not hold up the store.
		PoolSize: 1, PinnedAccounts: []string{bus.CallsAccount}, Compression: server.CompressionOpts{Mode: server.CompressionOff},
		PingInterval: time.Second, MaxPingsOut: 4, WriteDeadline: routeTimeout,
	}
	options.ReconnectErrorReports = 60 // a dead peer is tried each second, and logged each minute
	for _, peer := range config.Peers {
		if host, port, err := bus.ListenAddress(peer); err != nil || host == "" || port == server.RANDOM_PORT {
			return fmt.Errorf("%q is not a peer's cluster address: write HOST:PORT", peer)
		}
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: peer})
	}
	options.Cluster.Host, options.Cluster.Port, err = bus.ListenAddress(config.Cluster)
	return err
}

func (n *Node) enterCluster(address string) (err error) {
	// The port for routes is opened in the background.
	for deadline := time.Now().Add(routeTimeout); n.server.NATS().ClusterAddr() == nil; time.Sleep(time.Millisecond) {
		if err := n.server.Fatal(); err != nil || time.Now().After(deadline) {
			return fmt.Errorf("cannot listen for the cluster on %s: %w", address, cmp.Or(err, context.DeadlineExceeded))
		}
	}
	go n.shedWhileIsolated()
	if n.store, err = n.joinStore(); err != nil {
		return err
	}
	return n.listenForBeats()
}

func (n *Node) isolated() bool { return n.replicas > 1 && n.server.NATS().NumRemotes() == 0 }

// shedWhileIsolated drops nobody: if the other nodes are dead, this one is still the best there is.
func (n *Node) shedWhileIsolated() {
	for before := false; ; {
		select {
		case <-n.open.Done():
			return
		case <-time.After(isolationCheck):
		}
		now := n.isolated()
		if now && before {
			n.server.AskClientsToMove()
		}
		before = now
	}
}
