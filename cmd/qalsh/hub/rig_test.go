package hub

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/bus/hublink"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections/merkle"
)

const patience = time.Minute

// testFleet is real nodes in this process, and their owner.
type testFleet struct {
	t     *testing.T
	nodes []*testNode
	hub   *fleet.Hub
	key   *identity.Secret
	owner *hublink.Link
	roll  fleet.Roll
}

type testNode struct {
	*node
	home    identity.Home
	options ServeOptions
	ready   chan struct{}
	stop    func()
}

func newFleet(t *testing.T, size int) *testFleet {
	t.Parallel()
	f := &testFleet{t: t}
	var options InitOptions
	for range size {
		f.nodes = append(f.nodes, &testNode{home: identity.Home(t.TempDir())})
		if options.Nodes = append(options.Nodes, freeAddress(t)); size > 1 {
			options.Routes = append(options.Routes, freeAddress(t))
		}
	}
	first := f.nodes[0].home
	get(Init(first, options))(t)
	for i, n := range f.nodes[1:] {
		get(Join(n.home, get(NodeToken(first, i+2))(t)))(t)
	}
	f.start(f.nodes...)
	var err error
	f.key, f.hub, err = fleet.LoadOwner(first)
	must(t, err)
	f.owner = f.dial(f.key)
	return f
}

func (f *testFleet) start(nodes ...*testNode) {
	for _, n := range nodes {
		n.launch(f.t)
	}
	for _, n := range nodes {
		receive(f.t, n.ready)
	}
}

func (n *testNode) launch(t *testing.T) {
	n.options.Log = slog.New(slog.NewTextHandler(t.Output(), nil))
	ctx, cancel := context.WithCancel(context.Background())
	running, ready, done := get(start(ctx, n.home, n.options))(t), make(chan struct{}), make(chan error)
	go func() { done <- running.serve(ctx, func() { close(ready) }) }()
	n.node, n.ready, n.stop = running, ready, sync.OnceFunc(func() {
		cancel()
		must(t, receive(t, done))
	})
	t.Cleanup(n.stop)
}

func (f *testFleet) leader() (leader *testNode, turn *term) {
	eventually(f.t, "a node leads", func() bool {
		for _, leader = range f.nodes {
			if turn = leader.leading.Load(); turn != nil {
				return true
			}
		}
		return false
	})
	return leader, turn
}

func (f *testFleet) dial(self *identity.Secret) *hublink.Link {
	f.t.Helper()
	link := get(hublink.Dial(f.t.Context(), f.hub, self))(f.t)
	f.t.Cleanup(link.Close)
	return link
}

func (f *testFleet) invite(terms fleet.Terms) *fleet.Token {
	f.t.Helper()
	terms.Uses, terms.TTL = max(terms.Uses, 1), cmp.Or(terms.TTL, time.Hour)
	token := get(fleet.ParseToken(get(f.owner.Invite(f.t.Context(), *f.hub, terms))(f.t).Text()))(f.t)
	if terms.Role == identity.Agent {
		f.decree(terms.Name, func(d *fleet.Decree) { d.Token = token.Delegation.Body.Token.Sign })
	}
	return token
}

func (f *testFleet) decree(agent string, complete func(*fleet.Decree)) {
	f.t.Helper()
	must(f.t, f.owner.Decree(f.t.Context(), &f.roll, agent, func(d *fleet.Decree) error {
		complete(d)
		return nil
	}))
}

func (f *testFleet) enrol(role identity.Role, name string, labels ...string) *identity.Secret {
	f.t.Helper()
	self := identity.NewSecret()
	get(hublink.Enrol(f.t.Context(), f.invite(fleet.Terms{Role: role, Name: name}), role, self, name, labels))(f.t)
	return self
}

func (f *testFleet) worker(cents int64) *identity.Secret {
	f.t.Helper()
	const name = "worker"
	self := f.enrol(identity.Agent, name)
	get(f.owner.Topup(f.t.Context(), events.Transfer{Agent: name, Cents: cents}))(f.t)
	return self
}

func (f *testFleet) balance(account events.Account) events.Balance {
	f.t.Helper()
	return get(f.owner.Wallet(f.t.Context(), events.Wallet{Account: account}))(f.t).Balance
}

// testDevice speaks to the hub as a daemon does, and writes a log of its own.
type testDevice struct {
	t *testing.T
	*identity.Secret
	*hublink.Link
	joined chan *fleet.Joined
	close  func()

	mu    sync.Mutex
	roll  fleet.Roll
	holds []events.HoldKey

	frames [][]byte
	last   events.Position
	tree   merkle.Frontier
}

func (f *testFleet) device(name string, labels ...string) *testDevice {
	d := &testDevice{t: f.t, Secret: f.enrol(identity.Device, name, labels...)}
	d.connect(f)
	return d
}

func (d *testDevice) connect(f *testFleet) *fleet.Joined {
	conn := get(relay.Connect(d.t.Context(), f.hub.Relay, d.Secret, relay.Options{Forever: true}))(d.t)
	d.joined = make(chan *fleet.Joined, 64)
	link := hublink.Open(hublink.Config{Conn: conn, Hub: f.hub.Keys, Self: d.Secret, Device: &hublink.Device{
		Applied: d.applied, Joined: func(j *fleet.Joined) { d.joined <- j }, Left: func(error) {},
		Apply: func(notices []fleet.Notice) (err error) {
			d.mu.Lock()
			defer d.mu.Unlock()
			for i := range notices {
				err = errors.Join(err, d.roll.Apply(&notices[i], f.hub.Owner.Sign))
			}
			return err
		},
		Holds: func() []events.HoldKey {
			d.mu.Lock()
			defer d.mu.Unlock()
			return d.holds
		},
	}})
	d.Link, d.close = link, sync.OnceFunc(func() {
		link.Close()
		conn.Close()
	})
	d.t.Cleanup(d.close)
	return receive(d.t, d.joined)
}

func (d *testDevice) applied() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.roll.Notices
}

// write adds frames with a leaf each, and returns them.
func (d *testDevice) write(count, size int) [][]byte {
	for range count {
		leaf := events.Hash(identity.RandomKey())
		frame := events.Frame{
			Version: events.FrameVersion, Log: fleet.DeviceLog, Seq: d.last.Seq + 1, Prev: d.last.Hash,
			Leaves: []events.Hash{leaf}, Sealed: make([]byte, size),
		}
		var stored []byte
		stored, d.last = frame.Sign(d.Secret)
		d.frames = append(d.frames, stored)
		d.tree.Append(leaf)
	}
	return d.frames[len(d.frames)-count:]
}

func (d *testDevice) checkpoint() string { return receipt.SignCheckpoint(d.Secret, d.tree.Head()) }

// ask returns a hold that the device then counts as its own.
func (d *testDevice) ask(payer *identity.Secret, id string, cents int64) fleet.Hold {
	deadline := events.Now().Add(time.Minute)
	voucher := events.Voucher{Payer: payer.SignKey(), Payee: d.SignKey(), ID: id, Cents: cents, Deadline: deadline}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds = append(d.holds, voucher.Key())
	return fleet.Hold{Voucher: events.Sign(payer, voucher), Purpose: "qalsh:true", Deadline: deadline, Quoted: cents}
}

// hold fails the test unless the refusal's code is the wanted one, or there is none and none is wanted.
func (d *testDevice) hold(ask fleet.Hold, want events.Code) *events.Entry {
	d.t.Helper()
	entry, refusal, err := d.Hold(d.t.Context(), ask)
	must(d.t, err)
	if refusal == nil && want != "" || refusal != nil && refusal.Code != want {
		d.t.Fatalf("hold %s: got %v, want the code %q", ask.Voucher.Body.ID, refusal, want)
	}
	return entry
}

func (d *testDevice) claims(ask fleet.Hold, cents int64) []events.Signed[events.Claim] {
	return []events.Signed[events.Claim]{events.Sign(d.Secret, events.Claim{Hold: ask.Voucher.Body.Key(), Cents: cents})}
}

func (d *testDevice) claim(ask fleet.Hold, cents int64) fleet.Settlement {
	d.t.Helper()
	return d.archive(fleet.Batch{Claims: d.claims(ask, cents)}).Settlements[0]
}

func (d *testDevice) archive(batch fleet.Batch) *fleet.Archived {
	d.t.Helper()
	return get(d.Archive(d.t.Context(), &batch))(d.t)
}

func freeAddress(t *testing.T) string {
	listener := get(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer listener.Close()
	return listener.Addr().String()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func get[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		must(t, err)
		return value
	}
}

// refused fails the test unless the error says something.
func refused[T any](_ T, err error) func(*testing.T, string) {
	return func(t *testing.T, says string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Fatalf("got %v, want an error with %q", err, says)
		}
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return value
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}
