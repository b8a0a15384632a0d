package hubnode

import (
	"testing"
	"time"

	"qalsh/bus"
	"qalsh/bus/relay"
	"qalsh/events/identity"
)

func (h *hub) clusterConfigs() []Config {
	peers := []string{freeAddress(h.t), freeAddress(h.t), freeAddress(h.t)}
	configs := make([]Config, len(peers))
	for i := range configs {
		configs[i] = h.config()
		configs[i].Cluster, configs[i].Peers = peers[i], peers
	}
	return configs
}

func TestAClusterRelaysAndHasOneLeader(t *testing.T) {
	h := newHub(t)
	type turn struct {
		node *Node
		*Lease
	}
	var nodes []*Node
	turns := make(chan turn, ClusterSize)
	for _, config := range h.clusterConfigs() {
		node := h.start(config)
		nodes = append(nodes, node)
		go func() {
			if lease, err := node.Lead(t.Context()); err == nil {
				turns <- turn{node, lease}
			}
		}()
	}
	first := await(t, turns)
	h.lead(first.node)
	device, _ := h.device(nodes[0].Relay())
	device.call(h.secret.Public(), true)
	for _, node := range nodes {
		agent := h.agent(node.Relay())
		eventually(t, "the device is known at "+node.Name(), func() bool {
			c, err := agent.try(device.Public(), false)
			return err == nil && c.echo([]byte("across")) == nil
		})
	}
	select {
	case <-turns:
		t.Fatal("a second node leads")
	case <-time.After((silentBeats + confirmBeats) * beatInterval):
	}

	first.Release()
	second := await(t, turns)
	// A later term's beat ends a turn, as after a pause of its holder.
	must(t, first.node.store.Publish(beatSubject, []byte{0, 0, 0, 0, 0, 0, 1, 0, 0}))
	await(t, second.Lost())
}

func TestOnlyNodesWithTheSecretJoin(t *testing.T) {
	h := newHub(t)
	configs := h.clusterConfigs()
	configs[2].Secret = identity.NewSecret()
	first, second, stranger := h.start(configs[0]), h.start(configs[1]), h.start(configs[2])
	eventually(t, "two nodes join", func() bool { return !first.isolated() && !second.isolated() })
	time.Sleep(time.Second)
	if !stranger.isolated() || first.server.NATS().NumRemotes() != 1 {
		t.Fatal("a node with another secret has joined")
	}
}

func TestClientsLeaveAnIsolatedNodeOnlyForABetterOne(t *testing.T) {
	h := newHub(t)
	isolated, better := h.start(h.clusterConfigs()[0]), h.config()
	better.Listen = freeAddress(t)
	where := isolated.Relay()
	where.URLs = append(where.URLs, "wss://"+better.Listen)
	line, err := h.connect(where, identity.NewSecret(), bus.Access{}, relay.Options{Forever: true}).conn.Line(t.Context())
	must(t, err)
	select {
	case <-line.Lost():
		t.Fatal("it left the only node")
	case <-time.After(2*isolationCheck + time.Second):
	}
	node := h.start(better)
	await(t, line.Lost())
	if clients := node.server.NATS().NumClients(); clients != 2 { // the node's own, and this one
		t.Fatalf("the better node has %d clients", clients)
	}
}
