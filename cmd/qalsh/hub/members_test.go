package hub

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/hublink"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

func names(listings []fleet.Listing) (listed []string) {
	for _, l := range listings {
		name := l.Card.Enrolment.Body.Name
		if l.Online {
			name += " online"
		}
		if l.Retired {
			name += " retired"
		}
		listed = append(listed, name)
	}
	return listed
}

func (f *testFleet) line(login *identity.Secret) (*relay.Conn, *relay.Line) {
	f.t.Helper()
	conn := get(relay.Connect(f.t.Context(), f.hub.Relay, login, relay.Options{}))(f.t)
	f.t.Cleanup(conn.Close)
	return conn, get(conn.Line(f.t.Context()))(f.t)
}

func (f *testFleet) wantShutOut(login *identity.Secret) {
	f.t.Helper()
	var err error
	eventually(f.t, "the hub answers", func() bool {
		_, err = relay.Connect(f.t.Context(), f.hub.Relay, login, relay.Options{})
		return !errors.Is(err, relay.ErrUnreachable) // a hang-up can overtake the refusal
	})
	if !errors.Is(err, relay.ErrNotAdmitted) {
		f.t.Fatalf("got %v, want the key refused", err)
	}
}

func TestATokenEnrolsItsUsesAndNoMore(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	token := f.invite(fleet.Terms{Role: identity.Device, Uses: 6, Labels: []string{"role=web"}})
	first := identity.NewSecret()
	pin := get(hublink.Enrol(ctx, token, identity.Device, first, "web", nil))(t)
	equal(t, get(hublink.Enrol(ctx, token, identity.Device, first, "web", nil))(t), pin)
	refused(hublink.Enrol(ctx, token, identity.Device, identity.NewSecret(), "web", nil))(t, "another device's")
	refused(hublink.Enrol(ctx, token, identity.Device, identity.NewSecret(), "local", nil))(t, "every home makes for itself")
	refused(hublink.Enrol(ctx, token, identity.Device, identity.NewSecret(), first.SignKey().Fingerprint(), nil))(t, "a device's id")
	refused(hublink.Enrol(ctx, token, identity.Device, identity.NewSecret(), "workspace-app-0123abcd", nil))(t, "a folder's workspace")
	f.invite(fleet.Terms{Role: identity.Device, Name: "vault"})
	refused(hublink.Enrol(ctx, token, identity.Device, identity.NewSecret(), "vault", nil))(t, "kept for the holder of another token")
	refused(hublink.Enrol(ctx, token, identity.Device, first, "other", nil))(t, "in this fleet already")
	refused(hublink.Enrol(ctx, token, identity.Device, f.key, "other", nil))(t, "in this fleet already")
	refused(hublink.Enrol(ctx, token, identity.Device, identity.NewSecret(), "db", []string{"role=db"}))(t, "fixes its labels")
	refused(hublink.Enrol(ctx, token, identity.Agent, identity.NewSecret(), "agent", nil))(t, "enrols a device")
	refused(f.dial(identity.FromSeed(token.Seed)).Directory(ctx, fleet.All, false))(t, "no such call")

	_, held := f.line(identity.FromSeed(token.Seed))
	var enrolled atomic.Int64
	var machines sync.WaitGroup
	for i := range 12 {
		machines.Go(func() {
			if _, err := hublink.Enrol(ctx, token, identity.Device, identity.NewSecret(), fmt.Sprint("web", i), nil); err == nil {
				enrolled.Add(1)
			}
		})
	}
	machines.Wait()
	equal(t, enrolled.Load(), 5)
	f.wantShutOut(identity.FromSeed(token.Seed))
	receive(t, held.Lost())
	equal(t, get(hublink.Enrol(ctx, token, identity.Device, first, "web", nil))(t), pin) // as after a lost answer
	f.wantShutOut(identity.NewSecret())

	brief := f.invite(fleet.Terms{Role: identity.Device, Name: "late", TTL: 2 * time.Second})
	time.Sleep(time.Until(brief.Delegation.Body.Expires.Std()))
	f.wantShutOut(identity.FromSeed(brief.Seed))
}

func TestTheOwnerRekeysRelabelsAndRemovesADevice(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	old := f.device("web")
	old.archive(fleet.Batch{Frames: old.write(2, 10)})
	withdrawn := f.invite(fleet.Terms{Role: identity.Device, Name: "web"})
	get(hublink.Enrol(ctx, f.invite(fleet.Terms{Role: identity.Device, Name: "web", Labels: []string{"zone=eu"}}), identity.Device, old.Secret, "", nil))(t)
	f.wantShutOut(identity.FromSeed(withdrawn.Seed))
	equal(t, get(f.owner.Directory(ctx, "@zone=eu", false))(t)[0].Archive, old.last)

	renewed := f.device("web")
	f.wantShutOut(old.Secret)
	equal(t, names(get(f.owner.Directory(ctx, "web", true))(t)), []string{"web retired", "web online"})
	must(t, Remove(ctx, f.nodes[0].home, "web"))
	f.wantShutOut(renewed.Secret)
	equal(t, len(get(f.owner.Directory(ctx, fleet.All, false))(t)), 0)
	refused(0, f.owner.Remove(ctx, "db"))(t, "no device db")

	gone := get(f.owner.Directory(ctx, fleet.All, true))(t)[0]
	sealer := get(fleet.UnwrapLogKey(f.key, old.SignKey(), gone.LogKey))(t)
	get(sealer.Open(identity.NewSealer(old.Derive("log")).Seal([]byte("x"), nil), nil))(t)
	refused(fleet.UnwrapLogKey(f.key, renewed.SignKey(), gone.LogKey))(t, "not wrapped to this owner")
	equal(t, readAll(t, f.owner, old.SignKey(), 0), old.frames)
}

func TestAnAgentSeesWhatItIsGrantedUntilItIsRevoked(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	web, db := f.device("web1", "role=web"), f.device("db", "role=db")
	f.enrol(identity.Device, "web2", "role=web")
	self := f.worker(5)
	agent := f.dial(self)
	equal(t, len(get(agent.Directory(ctx, fleet.All, false))(t)), 0)
	f.decree("worker", func(d *fleet.Decree) { d.Grant = &fleet.Grant{Devices: "@role=web", Until: d.At.Add(time.Hour)} })
	listings := get(agent.Directory(ctx, fleet.All, true))(t)
	equal(t, names(listings), []string{"web1 online", "web2"})
	equal(t, listings[0].LogKey, nil)
	equal(t, names(get(agent.Directory(ctx, "web2,db,web2,none", false))(t)), []string{"web2"})
	eventually(t, "the grant is pushed", func() bool { return web.applied() == f.roll.Notices })

	refused(agent.Topup(ctx, events.Transfer{Agent: "worker", Cents: 1}))(t, "no such call")
	refused(agent.Status(ctx))(t, "no such call")
	refused(agent.Wallet(ctx, events.Wallet{Account: events.DeviceAccount("db")}))(t, "only the fleet's owner")
	refused(agent.Archive(ctx, &fleet.Batch{}))(t, "no such call")
	refused(web.Directory(ctx, fleet.All, false))(t, "no such call")
	refused(0, f.owner.Decree(ctx, &f.roll, "worker", func(*fleet.Decree) error { return nil }))(t, "does one thing")

	db.close()
	eventually(t, "db is offline", func() bool { return get(Status(ctx, f.nodes[0].home))(t).Online == 1 })
	_, line := f.line(self)
	f.decree("worker", func(d *fleet.Decree) { d.Revoke = true })
	receive(t, line.Lost())
	if _, err := agent.Wallet(ctx, events.Wallet{}); !errors.Is(err, hublink.ErrNotAdmitted) {
		t.Fatalf("a revoked agent got %v", err)
	}
	db.connect(f)
	equal(t, db.roll, f.roll)
}

func TestDecreesFromTwoTerminalsBothLand(t *testing.T) {
	f := newFleet(t, 1)
	var other fleet.Roll
	raced := false
	must(t, f.owner.Decree(t.Context(), &other, "a", func(d *fleet.Decree) error {
		if !raced {
			raced = true
			f.decree("b", func(d *fleet.Decree) { d.Revoke = true })
		}
		d.Revoke = true
		return nil
	}))
	equal(t, other.Decrees, 2)
}

func TestLongListsComeInPages(t *testing.T) {
	f := newFleet(t, 1)
	const count = fleet.PageItems + 3
	token := f.invite(fleet.Terms{Role: identity.Device, Uses: count})
	_, turn := f.leader()
	for i := range count {
		card := fleet.NewCard(*token.Delegation, identity.FromSeed(token.Seed), identity.NewSecret(), fmt.Sprintf("d%03d", count-i), nil, events.Now())
		get(turn.enrol(party{keys: token.Delegation.Body.Token}, &fleet.Newcomer{Card: *card, LogKey: []byte{1}}))(t)
		f.decree("worker", func(d *fleet.Decree) { d.Revoke = true })
	}
	listed := names(get(f.owner.Directory(t.Context(), fleet.All, false))(t))
	equal(t, []any{len(listed), listed[0]}, []any{count, "d001"})
	equal(t, f.device("late").applied(), count)
}

func TestAGuestReachesItsHostAlone(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	host, other, guest := f.device("host"), f.device("other"), identity.NewSecret()
	call := func(conn *relay.Conn, keys identity.Public) error {
		_, err := channel.Dial(ctx, channel.DialConfig{Relay: conn, Self: guest, Device: keys, Receive: func([]byte) {}})
		return err
	}
	must(t, host.Guests(ctx, []fleet.Guest{{Login: guest.LoginKey()}}))
	conn, line := f.line(guest)
	// Nothing listens here, so "offline" shows that the hub passed the call on.
	refused(0, call(conn, host.Public()))(t, "offline")
	refused(0, call(conn, other.Public()))(t, "does not let it call")
	refused(0, call(conn, f.hub.Keys))(t, "does not let it call")

	must(t, other.Guests(ctx, []fleet.Guest{{Login: guest.LoginKey(), Expires: events.Now().Add(time.Hour)}}))
	receive(t, line.Lost())
	conn, line = f.line(guest)
	refused(0, call(conn, other.Public()))(t, "offline")

	must(t, host.Guests(ctx, nil))
	must(t, other.Guests(ctx, []fleet.Guest{{Login: guest.LoginKey(), Expires: 1}}))
	f.wantShutOut(guest)
	receive(t, line.Lost())
	refused(0, host.Guests(ctx, make([]fleet.Guest, fleet.MaxGuests+1)))(t, "at most")
}
