package cluster

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/hubnode"
	"qalsh/bus/relay"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

func TestTheDocsGiveTheSettingsThatAreTested(t *testing.T) {
	page, err := os.ReadFile("../../docs/relay.md")
	if must(t, err); !strings.Contains(string(page), rig.NATSSettings) {
		t.Fatalf("docs/relay.md does not have:\n%s", rig.NATSSettings)
	}
}

// checkOutside is all that needs a working stock cluster, and no fault.
func checkOutside(t *testing.T, cluster *rig.NATSCluster, agent *caller) {
	t.Run("a member serves and calls", func(t *testing.T) {
		self := identity.NewSecret()
		url := strings.Replace(cluster.URLs[0], "//", "//member:"+cluster.Member.Password+"@", 1)
		conn, err := relay.Connect(t.Context(), identity.Relay{URLs: []string{url}, Outside: true}, self,
			relay.Options{Credentials: relay.Credentials{CA: cluster.Member.CA}})
		must(t, err)
		defer conn.Close()
		config := channel.DialConfig{Relay: agent.conn, Self: agent.self, Device: self.Public()}
		if _, err := channel.Dial(t.Context(), config); !errors.Is(err, channel.ErrOffline) {
			t.Fatalf("before it serves: %v", err)
		}
		peers := make(chan channel.Peer, 1)
		_, err = channel.ServeRelay(conn, self, func(peer channel.Peer, _ *channel.Conversation) (func([]byte), bool) {
			peers <- peer
			return func([]byte) {}, true
		})
		must(t, err)
		for err, start := channel.ErrOffline, time.Now(); err != nil; _, err = channel.Dial(t.Context(), config) {
			if !errors.Is(err, channel.ErrOffline) || time.Since(start) > patience { // until the other nodes have heard
				t.Fatal(err)
			}
		}
		if peer := <-peers; peer.Login != agent.self.LoginKey() {
			t.Fatalf("the peer is %v", peer)
		}
	})
	t.Run("a member is kept off the streams", func(t *testing.T) {
		line, err := agent.conn.Line(t.Context())
		must(t, err)
		denied, stop := line.Denied("$JS.API.INFO")
		defer stop()
		must(t, line.NATS.Publish("$JS.API.INFO", nil))
		select {
		case <-denied:
		case <-time.After(patience):
			t.Fatal("it was let through")
		}
	})
	t.Run("wrong credentials are named", func(t *testing.T) {
		wrong, untrusting := cluster.Hub, cluster.Hub
		wrong.Password, untrusting.CA = "wrong", ""
		for want, outside := range map[string]hubnode.Outside{
			"refused the credentials":    {Calls: wrong},
			"certificate is not trusted": {Calls: untrusting},
			"account that has JetStream": {Calls: cluster.Hub, Store: wrong},
			"has no JetStream":           {Calls: cluster.Hub},
		} {
			outside.URLs, outside.StoreDir = cluster.URLs, t.TempDir()
			if _, err := hubnode.Attach(t.Context(), outside); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q in it", err, want)
			}
		}
	})
}
