package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"qalsh/bus/channel"
	"qalsh/bus/hubnode"
	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections"
)

const (
	logName = "hub"
	// restPause keeps a node whose attempts fail at once from spinning.
	restPause = 200 * time.Millisecond
)

// run follows the log, and leads whenever it is this node's turn, until ctx ends or the log is damaged.
func (n *node) run(ctx context.Context) error {
	conn, err := n.nats.JoinStore()
	if err != nil {
		return err
	}
	defer conn.Close()
	store := journal.Remote{Conn: conn, Replicas: n.nats.Replicas(), Dir: n.nats.StoreDir()}
	for {
		err := n.follow(ctx, store)
		switch {
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, journal.ErrDamaged) || errors.Is(err, projections.ErrUnfoldable):
			return fmt.Errorf("%w: this node will not serve from it; check that it has the same store as before, or restore that from a backup", err)
		}
		n.log.Warn("following the log again", "cause", err)
		select {
		case <-time.After(restPause):
		case <-ctx.Done():
		}
	}
}

// follow returns once the journal has failed, or this node has had a turn.
func (n *node) follow(ctx context.Context, store journal.Store) error {
	if err := n.nats.Ready(ctx); err != nil {
		return err
	}
	log, err := journal.Follow(ctx, store, journal.Config{
		Name: logName, Writer: n.self, Sealer: identity.NewSealer(n.self.Derive("log")), After: n.state.Position(), Apply: n.apply,
	})
	if err != nil {
		return err
	}
	n.openDoor()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		select {
		case <-log.Failed():
			stop(log.Err())
		case <-ctx.Done():
		}
	}()
	lease, err := n.nats.Lead(ctx)
	if err != nil {
		return cmp.Or(log.Close(), err)
	}
	err = n.lead(ctx, log, lease)
	return cmp.Or(log.Close(), err)
}

var errLeaseLost = errors.New("its turn to lead has ended")

// lead releases the lease as soon as it stops answering: its last appends are fenced, or else taken over.
func (n *node) lead(ctx context.Context, log *journal.Journal, lease *hubnode.Lease) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		select {
		case <-lease.Lost():
			stop(errLeaseLost)
		case <-ctx.Done():
		}
	}()
	release := sync.OnceFunc(lease.Release)
	defer release()
	boot := fleet.Fact{Led: n.name}
	if err := log.Lead(ctx, events.Record{Events: []events.Event{boot.Event(events.Now())}}); err != nil {
		return err
	}
	// This also spares the log an election when a follower dies.
	if len(n.setup.Routes) > 0 {
		if err := log.LeadStreamAt(ctx, n.nats.Name()); err != nil {
			n.log.Warn("each append will take one more hop", "cause", err)
		}
	}
	t := n.newTerm(ctx, log)
	n.leading.Store(t)
	defer n.leading.Store(nil)
	listener, err := channel.ServeHub(n.nats.Calls(), n.self, t.accept)
	if err != nil {
		return err
	}
	n.log.Info("leading", "frame", n.state.Position().Seq)
	ticker := time.NewTicker(expiryInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ticker.C:
			t.expireHolds(events.Now())
		case <-listener.Done():
			stop(errors.New("its connection to callers was lost"))
		case <-ctx.Done():
		}
	}
	t.end()
	listener.Close()
	release()
	t.calls.Wait()
	return context.Cause(ctx)
}

// apply folds a commit in, and then acts on it: the door gives the new answer before anyone is dropped.
func (n *node) apply(commit *events.Commit) error {
	news, err := n.state.Apply(commit)
	if err != nil {
		return err
	}
	for _, keys := range news.Retired {
		n.nats.Disconnect(keys.Login)
	}
	if news.Guests {
		select {
		case n.door.changed <- struct{}{}:
		default:
		}
	}
	if t := n.leading.Load(); t != nil && (news.Notices || len(news.Retired) > 0) {
		t.announce(news)
	}
	return nil
}
