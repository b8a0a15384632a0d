// Package hubnode is the NATS under a hub: a node that it embeds, alone or in
// a cluster, or an outside cluster. Either way the hub gets a store, a
// connection to its callers, and a lease that says which node leads.
package hubnode

import (
	"context"
	"errors"
	"log/slog"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/bus/relay"
	"qalsh/events/identity"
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

// Outside describes a stock cluster, whose own credentials admit clients.
type Outside struct {
	// URLs may carry credentials, which Node.Relay leaves out.
	URLs []string
	// Calls joins the clients' account. If it is zero, the environment's are used.
	Calls relay.Credentials
	// Store joins the account that has JetStream. If it is zero, those of
	// $QALSH_NATS_STORE_CREDS, _USER and _PASSWORD are used, or else Calls.
	Store relay.Credentials
	// StoreDir is this process's own folder. It is locked, and holds no stream.
	StoreDir string
	Log      *slog.Logger
}

// Node is one hub process's share of NATS.
type Node struct{}

// Start starts an embedded node. It does not wait for the rest of a cluster: Ready does.
func Start(config Config) (*Node, error) { return nil, errors.ErrUnsupported }

// Attach connects to an outside cluster.
func Attach(ctx context.Context, outside Outside) (*Node, error) { return nil, errors.ErrUnsupported }

// Certificate is the pin of the self-signed certificate that a hub's nodes present.
func Certificate(secret *identity.Secret) identity.Key { return identity.Key{} }

// Ready waits until JetStream can keep a stream with Replicas copies.
func (n *Node) Ready(ctx context.Context) error { return nil }

// Relay says how a client reaches this node, at the addresses that it has bound, or the outside cluster.
func (n *Node) Relay() identity.Relay { return identity.Relay{} }

// Calls is the hub's connection to its callers, for channel.ServeHub. The node closes it.
func (n *Node) Calls() *relay.Conn { return nil }

// JoinStore makes a new connection to the account that holds JetStream. It reconnects for ever.
func (n *Node) JoinStore() (*nats.Conn, error) { return nil, errors.ErrUnsupported }

// Replicas is how many copies a stream should have: 1, or 3 in a cluster.
func (n *Node) Replicas() int { return 1 }

// StoreDir is the node's folder.
func (n *Node) StoreDir() string { return "" }

// Name tells this node from the others.
func (n *Node) Name() string { return "" }

// Disconnect drops a login key's connections to this node, so every node calls
// it. Admit must already give the new answer. On an outside cluster it does nothing.
func (n *Node) Disconnect(login identity.Key) {}

// Close stops the node. Close listeners, the lease and journals first.
func (n *Node) Close() {}

// Lease is a node's turn to lead. It only picks who tries: the journal's boot frame is the fence.
type Lease struct{}

// Lead waits until this node is the one to lead.
func (n *Node) Lead(ctx context.Context) (*Lease, error) { return nil, errors.ErrUnsupported }

// Lost is closed when the node must stop leading. It may then call Lead again.
func (l *Lease) Lost() <-chan struct{} { return nil }

// Release ends the turn, and lets another node take over at once.
func (l *Lease) Release() {}
