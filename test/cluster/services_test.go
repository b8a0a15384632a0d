package cluster

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/bus/hublink"
	"qalsh/cmd/qalsh/hub"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

// serveOutside runs a hub's process on a stock cluster, and returns what stops it.
func serveOutside(t *testing.T, home identity.Home, cluster *rig.NATSCluster) func() {
	ctx, cancel := context.WithCancel(context.Background())
	ready, done := make(chan struct{}), make(chan error, 1)
	options := hub.ServeOptions{NATS: cluster.URLs, Log: slog.New(slog.NewTextHandler(t.Output(), nil)), Ready: func() { close(ready) }}
	go func() { done <- hub.Serve(ctx, home, options) }()
	stop := sync.OnceFunc(func() {
		cancel()
		must(t, <-done)
	})
	select {
	case <-ready:
	case err := <-done:
		t.Fatal(err)
	case <-time.After(patience):
		stop()
		t.Fatal("the hub is not ready")
	}
	t.Cleanup(stop)
	return stop
}

func TestTheHubsServicesOnAStockCluster(t *testing.T) {
	ctx := t.Context()
	binary, err := rig.BuildNATS(t.TempDir())
	must(t, err)
	cluster, err := rig.StartNATS(binary, t.TempDir())
	must(t, err)
	t.Cleanup(cluster.Kill)
	setEnv := func(settings []string) {
		for _, setting := range settings {
			name, value, _ := strings.Cut(setting, "=")
			t.Setenv(name, value)
		}
	}
	setEnv(cluster.HubEnv())
	first, second := identity.Home(t.TempDir()), identity.Home(t.TempDir())
	_, err = hub.Init(first, hub.InitOptions{})
	must(t, err)
	join, err := hub.NodeToken(first, 2)
	must(t, err)
	_, err = hub.Join(second, join)
	must(t, err)
	stopFirst := serveOutside(t, first, cluster)
	serveOutside(t, second, cluster)

	setEnv(cluster.MemberEnv())
	ownerKey, pin, err := fleet.LoadOwner(first)
	must(t, err)
	dial := func(self *identity.Secret) *hublink.Link {
		link, err := hublink.Dial(ctx, pin, self)
		must(t, err)
		t.Cleanup(link.Close)
		return link
	}
	owner := dial(ownerKey)
	var roll fleet.Roll
	enrol := func(role identity.Role, name string) *identity.Secret {
		token, err := owner.Invite(ctx, *pin, fleet.Terms{Role: role, Name: name, Uses: 1, TTL: time.Hour})
		if must(t, err); role == identity.Agent {
			must(t, owner.Decree(ctx, &roll, name, func(d *fleet.Decree) error {
				d.Token = token.Delegation.Body.Token.Sign
				return nil
			}))
		}
		self := identity.NewSecret()
		_, err = hublink.Enrol(ctx, token, role, self, name, nil)
		must(t, err)
		if _, err = hublink.Enrol(ctx, token, role, identity.NewSecret(), name, nil); err == nil || !strings.Contains(err.Error(), "used or withdrawn") {
			t.Fatalf("a second use of the token: %v", err)
		}
		return self
	}
	deviceKey, agentKey := enrol(identity.Device, "web"), enrol(identity.Agent, "worker")
	device, agent := dial(deviceKey), dial(agentKey)
	_, err = owner.Topup(ctx, events.Transfer{Agent: "worker", Cents: 10})
	must(t, err)
	voucher := events.Voucher{Payer: agentKey.SignKey(), Payee: deviceKey.SignKey(), ID: "1", Cents: 5, Deadline: events.Now().Add(time.Minute)}
	_, _, err = device.Hold(ctx, fleet.Hold{Voucher: events.Sign(agentKey, voucher), Deadline: voucher.Deadline, Quoted: 5})
	must(t, err)

	stopFirst()
	_, err = device.Archive(ctx, &fleet.Batch{Claims: []events.Signed[events.Claim]{events.Sign(deviceKey, events.Claim{Hold: voucher.Key(), Cents: 3})}})
	must(t, err)
	book, err := agent.Wallet(ctx, events.Wallet{})
	if must(t, err); book.Available != 7 {
		t.Fatalf("after a change of leader the wallet is %+v", book)
	}

	// The cluster lets both of these in, so the refusals are the services' own.
	must(t, owner.Decree(ctx, &roll, "worker", func(d *fleet.Decree) error {
		d.Revoke = true
		return nil
	}))
	for _, link := range []*hublink.Link{agent, dial(identity.NewSecret())} {
		if _, err := link.Wallet(ctx, events.Wallet{}); !errors.Is(err, hublink.ErrNotAdmitted) {
			t.Fatalf("a key that is not a member's: %v", err)
		}
	}
}
