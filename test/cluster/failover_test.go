package cluster

import (
	"context"
	"encoding/json"
	"slices"
	"syscall"
	"testing"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/hubnode"
	"qalsh/bus/relay"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

const (
	// recovery is the promise: how soon after a fault the hub logs again.
	patience   = 60 * time.Second
	tryTimeout = time.Second
)

// caller sends the hub messages to log.
type caller struct {
	t    *testing.T
	self *identity.Secret
	hub  identity.Public
	conn *relay.Conn
	last answer
}

func newCaller(t *testing.T, seed identity.Key, where identity.Relay, credentials relay.Credentials) *caller {
	c := &caller{t: t, self: identity.NewSecret(), hub: identity.FromSeed(seed).Public()}
	var err error
	c.conn, err = relay.Connect(t.Context(), where, c.self, relay.Options{Forever: true, Credentials: credentials})
	must(t, err)
	t.Cleanup(c.conn.Close)
	return c
}

func (c *caller) dial(ctx context.Context, receive func([]byte)) (*channel.Conversation, error) {
	return channel.Dial(ctx, channel.DialConfig{Relay: c.conn, Hub: true, Self: c.self, Device: c.hub, Receive: receive})
}

func (c *caller) try() (got answer, ok bool) {
	ctx, cancel := context.WithTimeout(c.t.Context(), tryTimeout)
	defer cancel()
	replies := make(chan []byte, 1)
	conversation, err := c.dial(ctx, func(reply []byte) { replies <- reply })
	if err != nil {
		return got, false
	}
	defer conversation.Close()
	_ = conversation.Send([]byte("message")) // Done tells of a failure
	select {
	case reply := <-replies:
		ok = json.Unmarshal(reply, &got) == nil && got.Store != ""
		return got, ok
	case <-conversation.Done():
	case <-ctx.Done():
	}
	return got, false
}

// served returns once a message has been logged after all that were before.
func (c *caller) served() answer {
	c.t.Helper()
	for start := time.Now(); time.Since(start) < patience; time.Sleep(100 * time.Millisecond) {
		if got, ok := c.try(); ok {
			if got.Logged <= c.last.Logged {
				c.t.Fatalf("the log had %d messages, and has %d after one more", c.last.Logged, got.Logged)
			}
			c.last = got
			return got
		}
	}
	c.t.Fatalf("no service within %v", patience)
	return answer{}
}

// survives makes a fault, and waits for service. How soon that must be back is for the benchmark to judge.
func (c *caller) survives(fault func()) answer {
	c.t.Helper()
	start := time.Now()
	fault()
	got := c.served()
	c.t.Logf("back after %v", time.Since(start).Round(100*time.Millisecond))
	return got
}

func startNodes(t *testing.T) ([]*hubProcess, *caller) {
	addresses, err := rig.FreeAddresses(2 * hubnode.ClusterSize)
	must(t, err)
	seed, peers := identity.RandomKey(), addresses[hubnode.ClusterSize:]
	where := identity.Relay{Certificate: hubnode.Certificate(identity.FromSeed(seed))}
	var nodes []*hubProcess
	for i, peer := range peers {
		nodes = append(nodes, startHub(t, settings{Seed: seed, Listen: addresses[i], Cluster: peer, Peers: peers}))
		where.URLs = append(where.URLs, "wss://"+addresses[i])
	}
	c := newCaller(t, seed, where, relay.Credentials{})
	c.served()
	return nodes, c
}

func startOutside(t *testing.T, binary string) (*rig.NATSCluster, []*hubProcess, *caller) {
	cluster, err := rig.StartNATS(binary, t.TempDir())
	must(t, err)
	t.Cleanup(cluster.Kill)
	s := settings{Seed: identity.RandomKey(), Outside: cluster.URLs}
	hubs := []*hubProcess{startHub(t, s, cluster.HubEnv()...), startHub(t, s, cluster.HubEnv()...)}
	c := newCaller(t, s.Seed, identity.Relay{URLs: cluster.URLs, Outside: true}, cluster.Member)
	c.served()
	return cluster, hubs, c
}

// storeLeader names the NATS server that leads the log's stream.
func (c *caller) storeLeader() string {
	for c.last.Store == "" {
		c.served()
	}
	return c.last.Store
}

func (c *caller) leader(among []*hubProcess) *hubProcess {
	return among[slices.IndexFunc(among, func(h *hubProcess) bool { return h.Dir == c.last.Dir })]
}

func restart[P interface {
	Kill()
	Start() error
}](t *testing.T, all []P) {
	for _, process := range all {
		process.Kill()
	}
	for _, process := range all {
		must(t, process.Start())
	}
}

func TestServiceComesBack(t *testing.T) {
	binary, err := rig.BuildNATS(t.TempDir())
	must(t, err)
	together(t, map[string]func(*testing.T){
		"the leader is killed": func(t *testing.T) {
			nodes, c := startNodes(t)
			c.survives(c.leader(nodes).Kill)
		},
		"the store's leader is killed": func(t *testing.T) {
			nodes, c := startNodes(t)
			name := c.storeLeader()
			before := c.last
			victim := nodes[slices.IndexFunc(nodes, func(h *hubProcess) bool { return h.name() == name })]
			if after := c.survives(victim.Kill); victim.Dir != before.Dir && after.Dir != before.Dir {
				t.Error("the hub changed its leader for no reason")
			}
		},
		"the leader is frozen, and wakes": func(t *testing.T) {
			nodes, c := startNodes(t)
			frozen := c.leader(nodes).process.Process
			next := c.survives(func() { must(t, frozen.Signal(syscall.SIGSTOP)) })
			c.survives(func() {
				must(t, frozen.Signal(syscall.SIGCONT))
				time.Sleep(3 * time.Second)
			})
			if c.last.Dir != next.Dir {
				t.Error("the old leader came back")
			}
		},
		"all three restart": func(t *testing.T) {
			nodes, c := startNodes(t)
			c.survives(func() { restart(t, nodes) })
		},
		"outside, the store's leader and then the hub are killed": func(t *testing.T) {
			cluster, hubs, c := startOutside(t, binary)
			checkOutside(t, cluster, c)
			c.survives(cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(n *rig.NATSNode) bool { return n.Name == c.storeLeader() })].Kill)
			c.survives(c.leader(hubs).Kill)
		},
		"outside, all three restart": func(t *testing.T) {
			cluster, _, c := startOutside(t, binary)
			c.survives(func() { restart(t, cluster.Nodes) })
		},
	})
}
