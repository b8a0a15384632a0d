// Package hubnode is the NATS under a hub: a node that it embeds, alone or in
// a cluster, or an outside cluster. Either way the hub gets a store, a
// connection to its callers, and a lease that says which node leads.
package hubnode

import (
	"context"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/bus/relay"
	"qalsh/events/identity"
)

// ClusterSize is the number of nodes in a cluster, and of copies of each stream.
const ClusterSize = 3

// Node is one hub process's share of NATS.
type Node struct {
	name     string
	storeDir string
	replicas int
	relay    identity.Relay
	log      *slog.Logger

	server    *bus.Server // nil on an outside cluster
	calls     *relay.Conn
	joinStore func(...nats.Option) (*nats.Conn, error)
	store     *nats.Conn // for the lease; nil on a lone node, which needs none
	holder    holder

	open    context.Context
	stop    context.CancelFunc
	release func() // stops the server, and frees the folder
	closed  sync.Once
}

// Relay says how a client reaches this node, at the addresses that it has bound, or the outside cluster.
func (n *Node) Relay() identity.Relay { return n.relay }

// Calls is the hub's connection to its callers, for channel.ServeHub. The node closes it.
func (n *Node) Calls() *relay.Conn { return n.calls }

// JoinStore makes a new connection to the account that holds JetStream. It reconnects for ever.
func (n *Node) JoinStore() (*nats.Conn, error) { return n.joinStore() }

// Replicas is how many copies a stream should have: 1, or ClusterSize.
func (n *Node) Replicas() int { return n.replicas }

// StoreDir is the node's folder.
func (n *Node) StoreDir() string { return n.storeDir }

// Name tells this node from the others.
func (n *Node) Name() string { return n.name }

// Disconnect drops a login key's connections to this node, so every node calls
// it. Admit must already give the new answer. On an outside cluster it does nothing.
func (n *Node) Disconnect(login identity.Key) {
	if n.server != nil {
		n.server.Disconnect(login)
	}
}

// Close stops the node. Close listeners, the lease and journals first.
func (n *Node) Close() {
	n.closed.Do(func() {
		n.stop()
		if n.calls != nil {
			n.calls.Close()
		}
		if n.store != nil {
			n.store.Close()
		}
		n.release()
	})
}
