package device

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"qalsh/bus"
	"qalsh/bus/channel"
	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections"
	"qalsh/stages"
	"qalsh/stages/chats"
	"qalsh/stages/joblog"
)

// lastWords is how long answers that are on their way out may delay a stop.
const lastWords = 2 * time.Second

// daemon is a device with its log open.
type daemon struct {
	place
	self     *identity.Secret
	settings settings
	log      *slog.Logger

	server   *bus.Server
	state    *projections.State
	journal  *journal.Journal
	runner   stages.Runner // nil when the log is open only for an operator
	pipeline *stages.Pipeline
	listener *channel.Listener
	// fleet is nil for a lone device, and relayed unless one in a fleet is being served.
	fleet   *stages.Fleet
	relayed *relayed

	// ctx ends the calls that wait or follow, once the pipeline has stopped.
	ctx      context.Context
	endCalls context.CancelFunc
	calls    sync.RWMutex // read-locked by each call under way
	burden   burden
	open     atomic.Int64
	lastCall atomic.Int64 // Unix nanoseconds
	stop     chan struct{}
}

// lock starts the device's NATS server, or fails with bus.ErrLocked if another process has its store.
func (p place) lock(self *identity.Secret, listen, socket string, log *slog.Logger) (*daemon, error) {
	d := &daemon{place: p, self: self, log: log, stop: make(chan struct{}, 1)}
	d.ctx, d.endCalls = context.WithCancel(context.Background())
	d.touch()
	var err error
	d.server, err = bus.Start(bus.Config{
		StoreDir: p.path(storeDir), Device: self.SignKey(), Admit: d.admits, Log: log, Listen: listen, Socket: socket,
	})
	return d, err
}

// logConfig says which log is a device's, and what it is sealed under.
func logConfig(self *identity.Secret) journal.Config {
	return journal.Config{Name: "execlog", Writer: self, Sealer: identity.NewSealer(self.Derive("log"))}
}

// openLog brings the projections up to date with the log.
func (d *daemon) openLog(ctx context.Context) (err error) {
	if d.state, err = projections.Open(d.path(cacheDir), identity.NewSealer(d.self.Derive("cache")), d.log); err != nil {
		return err
	}
	config := logConfig(d.self)
	config.After, config.Apply, config.Log = d.state.Position(), d.state.Apply, d.log
	if d.journal, err = journal.Open(ctx, d.server, config); err != nil {
		return fmt.Errorf("cannot open the log of %s in %s: %w", d.name, d.path(storeDir), err)
	}
	return nil
}

// boot replays the log, recovers what was under way, and starts to answer.
func (d *daemon) boot(ctx context.Context) (err error) {
	if d.fleet, err = d.loadFleet(); err != nil {
		return err
	}
	if err := d.openLog(ctx); err != nil {
		return d.withWayBack(err)
	}
	if err := d.dialHub(ctx); err != nil {
		return err
	}
	config := stages.Config{
		Name: d.name, Self: d.self, Journal: d.journal, State: d.state, Policy: d.watch(d.settings),
		Chats: chats.Open(d.self), Runner: d.runner, Log: d.log, AnchorDir: d.path(anchorsDir), Fleet: d.fleet,
	}
	if config.Logs, err = joblog.Open(d.path(jobsDir)); err != nil {
		return err
	}
	if d.pipeline, err = stages.Start(ctx, config); err != nil {
		return err
	}
	d.listener, err = channel.Serve(d.server, d.self, d.accept)
	return err
}

// close undoes as much of lock and boot as was done.
func (d *daemon) close() error {
	var failures []error
	if d.pipeline != nil {
		failures = append(failures, d.pipeline.Stop())
	}
	d.endCalls()
	if d.listener != nil {
		impatience := time.AfterFunc(lastWords, d.hangUp)
		d.calls.Lock() // for good: no call begins after this
		if impatience.Stop() {
			d.hangUp()
		}
	}
	if d.fleet != nil && d.fleet.Conn != nil {
		d.fleet.Conn.Close()
	}
	if d.runner != nil {
		d.runner.Close()
	}
	if d.journal != nil {
		failures = append(failures, d.journal.Close())
	}
	if d.state != nil {
		failures = append(failures, d.state.Close())
	}
	d.server.Close()
	return errors.Join(failures...)
}

func (d *daemon) hangUp() {
	d.listener.Close()
	d.relayed.close()
}

// admits says whether NATS lets a key log in: the device's own, a pinned agent's, or an invite's.
func (d *daemon) admits(login identity.Key) bool {
	_, pinned := d.memberOf(login)
	_, invited := d.state.Members().Invite(login, events.Now())
	return pinned || invited
}

// memberOf counts the device's own key, and its fleet's owner's, as operators'.
func (d *daemon) memberOf(login identity.Key) (events.Member, bool) {
	if login == d.self.LoginKey() {
		return events.Member{Name: d.name, Operator: true, Keys: d.self.Public()}, true
	}
	if d.isOwner(login) {
		return events.Member{Name: fleet.OwnerName, Operator: true, Keys: d.fleet.Hub.Owner}, true
	}
	return d.pipeline.Caller(login)
}

func (d *daemon) touch() { d.lastCall.Store(time.Now().UnixNano()) }

func (d *daemon) idleFor() time.Duration {
	if d.open.Load() > 0 || d.pipeline.Busy() {
		d.touch()
	}
	return time.Since(time.Unix(0, d.lastCall.Load()))
}
