package journal

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"qalsh/events"
	"qalsh/events/identity"
)

// startCluster runs three nodes on loopback.
func startCluster(t *testing.T) (nodes []*server.Server) {
	var routes []*url.URL
	var ports []int
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
		routes = append(routes, &url.URL{Scheme: "nats", Host: listener.Addr().String()})
		listener.Close()
	}
	for i, port := range ports {
		node, err := server.NewServer(&server.Options{
			ServerName: fmt.Sprint("node", i), Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
			JetStream: true, StoreDir: t.TempDir(), Routes: routes,
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port},
		})
		if err != nil {
			t.Fatal(err)
		}
		node.Start()
		t.Cleanup(func() { node.Shutdown(); node.WaitForShutdown() })
		nodes = append(nodes, node)
	}
	return nodes
}

func joinCluster(t *testing.T, nodes []*server.Server) Remote {
	var addresses []string
	for _, node := range nodes {
		addresses = append(addresses, node.ClientURL())
	}
	conn, err := nats.Connect(strings.Join(addresses, ","), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return Remote{Conn: conn, Replicas: 3}
}

func (r *rig) awaitHead(seq uint64) {
	r.t.Helper()
	_, err := r.awaitBeyond(r.t.Context(), seq-1)
	r.must(err)
}

func TestAFollowerRidesOutAnElectionAndTakesOver(t *testing.T) {
	t.Parallel()
	nodes, secret := startCluster(t), identity.NewSecret()
	writer, follower := &rig{t: t, writer: secret}, &rig{t: t, writer: secret}
	var err error
	writer.Journal, err = Open(t.Context(), joinCluster(t, nodes), writer.config(events.Position{}))
	writer.must(err)
	defer writer.stop()
	writer.add("a")
	follower.Journal, err = Follow(t.Context(), joinCluster(t, nodes), follower.config(events.Position{}))
	follower.must(err)
	defer follower.stop()
	follower.wantApplied("a")
	wantError(t, follower.Append(record("early", "")).Wait(), ErrFollower, "")
	writer.must(writer.Append(record("span", strings.Repeat("x", events.MaxFramePayload))).Wait())
	follower.awaitHead(3)

	for _, node := range nodes {
		if node.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, "execlog-1") {
			node.Shutdown()
			break
		}
	}
	writer.add("b")
	follower.awaitHead(4)

	stored := []string{"a", "span", "b"}
	fenced := make(chan error)
	go func() {
		for n := 0; ; n++ {
			if err := writer.Append(record(fmt.Sprint(n), "")).Wait(); err != nil {
				fenced <- err
				return
			}
			stored = append(stored, fmt.Sprint(n))
			time.Sleep(time.Duration(n) * time.Millisecond) // a writer that never pauses may win every race
		}
	}()
	follower.must(follower.Lead(t.Context(), record("fence", "")))
	wantError(t, <-fenced, ErrFenced, "")
	follower.must(follower.Ready())
	follower.add("c")
	follower.wantApplied(slices.Concat(stored, []string{"fence", "c"})...)
	if _, err := follower.Read(t.Context(), 2); err != nil {
		t.Fatal(err)
	}
}
