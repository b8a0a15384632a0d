package hub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections"
	"qalsh/projections/registry"
)

func saved(state *projections.Hub) (encoded []byte) {
	state.View(func(r *registry.Registry) { encoded = codec.Encode(new(r.Save())) })
	return slices.Concat(encoded, codec.Encode(new(state.Books())))
}

func TestANodeComesBackFromItsCacheOrItsLog(t *testing.T) {
	f := newFleet(t, 1)
	n, guest := f.nodes[0], identity.NewSecret()
	web, old := f.device("web"), f.worker(100)
	payer, token := f.enrol(identity.Agent, "worker"), f.invite(fleet.Terms{Role: identity.Device, Uses: 2})
	must(t, web.Guests(t.Context(), []fleet.Guest{{Login: guest.LoginKey()}}))
	paid, open := web.ask(payer, "paid", 10), web.ask(payer, "open", 10)
	web.hold(paid, "")
	held := web.hold(open, "")
	settled := web.archive(fleet.Batch{Frames: web.write(3, 10), Claims: web.claims(paid, 4)}).Settlements[0]

	for _, cached := range []bool{true, false} {
		before := saved(n.state)
		n.stop()
		position := n.state.Position()
		if !cached {
			must(t, os.RemoveAll(path(n.home, cacheDir)))
			position = events.Position{}
		}
		unstarted := get(start(t.Context(), n.home, n.options))(t)
		equal(t, unstarted.state.Position(), position)
		ended, end := context.WithCancel(t.Context())
		end()
		must(t, unstarted.serve(ended, nil))

		f.start(n)
		equal(t, saved(n.state), before)
		equal(t, web.hold(open, ""), held)
		equal(t, web.claim(paid, 4), settled)
		equal(t, len(get(f.owner.Wallet(t.Context(), events.Wallet{Account: "agent:worker", Postings: 9}))(t).Postings), 2)
		equal(t, web.archive(fleet.Batch{Frames: web.write(1, 10)}).Tree, web.tree.Head())
		f.line(guest)
		f.line(identity.FromSeed(token.Seed))
		f.wantShutOut(old)
	}
}

func TestMoneyAndFramesSurviveChangesOfLeader(t *testing.T) {
	f, ctx := newFleet(t, 3), t.Context()
	const funds = 100_000
	payer := f.worker(funds)
	get(f.owner.Topup(ctx, events.Transfer{Agent: "worker", DailyCap: new(int64(funds))}))(t)
	var devices []*testDevice
	for i := range 4 {
		devices = append(devices, f.device(fmt.Sprint("d", i)))
	}
	var calls atomic.Int64
	var over atomic.Bool
	var load sync.WaitGroup
	var lull sync.RWMutex // a writer that never pauses can win every race for the next frame
	finish := func() { over.Store(true); load.Wait() }
	defer finish()
	for _, d := range devices {
		load.Go(func() {
			for i := 0; !over.Load(); i++ {
				ask := d.ask(payer, fmt.Sprint(i), 5)
				lull.RLock()
				_, refusal, err := d.Hold(ctx, ask)
				lull.RUnlock()
				archived, failure := d.Archive(ctx, &fleet.Batch{Frames: d.write(1, 100), Checkpoint: d.checkpoint(), Claims: d.claims(ask, 3)})
				if err := errors.Join(err, failure); err != nil || refusal != nil || archived.Cosignature == "" || archived.Settlements[0].Unpaid != "" {
					t.Errorf("call %d: %v, %v, %+v", i, err, refusal, archived)
					return
				}
				calls.Add(1)
			}
		})
	}
	progress := func() {
		target := calls.Load() + 20
		eventually(t, "calls go on", func() bool { return calls.Load() >= target || t.Failed() })
	}
	progress()

	// Another writer takes the log while the leader still has its lease, as after a long pause.
	leader, deposed := f.leader()
	conn := get(leader.nats.JoinStore())(t)
	usurper := get(journal.Follow(ctx, journal.Remote{Conn: conn, Replicas: 3}, journal.Config{
		Name: logName, Writer: leader.self, Sealer: identity.NewSealer(leader.self.Derive("log")), Apply: func(*events.Commit) error { return nil },
	}))(t)
	lull.Lock()
	err := usurper.Lead(ctx, events.Record{})
	lull.Unlock()
	must(t, errors.Join(err, usurper.Close()))
	conn.Close()
	receive(t, deposed.ctx.Done())
	refused(deposed.transfer(events.EntryTopup, &fleet.Transfer{Transfer: events.Transfer{Agent: "worker", Cents: 1}, Order: identity.RandomKey()}))(t, "another writer")
	progress()

	leader, _ = f.leader()
	leader.stop()
	progress()
	f.start(leader)
	progress()
	finish()

	earned := 3 * calls.Load()
	equal(t, get(f.owner.Status(ctx))(t).Ledger, fleet.Totals{Funded: funds, Wallets: funds - earned, Earnings: earned})
	for i, d := range devices {
		equal(t, f.balance(events.DeviceAccount(fmt.Sprint("d", i))).Available, 3*int64(len(d.frames)))
		equal(t, readAll(t, f.owner, d.SignKey(), 0), d.frames)
	}

	var lost []<-chan struct{}
	for _, n := range f.nodes {
		one := *f
		one.hub = &fleet.Hub{Relay: n.advertised}
		_, line := one.line(payer)
		lost = append(lost, line.Lost())
	}
	f.decree("worker", func(d *fleet.Decree) { d.Revoke = true })
	for i, n := range f.nodes {
		receive(t, lost[i])
		eventually(t, "the nodes agree", func() bool { return slices.Equal(saved(n.state), saved(f.nodes[0].state)) })
	}
	eventually(t, "all nodes are up", func() bool {
		status := get(Status(ctx, f.nodes[2].home))(t)
		return len(status.Nodes) == 3 && !slices.ContainsFunc(status.Nodes, func(n fleet.NodeStatus) bool { return !n.Up })
	})
}
