package stages

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"qalsh/bus/hublink"
	"qalsh/bus/relay"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/projections"
)

// complainEvery is how often the same failure to join the hub is logged.
const complainEvery = time.Minute

// Fleet is the fleet that a device has joined.
type Fleet struct {
	Hub    fleet.Hub
	Labels []string
	// Conn is nil when the log is open only for an operator.
	Conn *relay.Conn
}

// uplink is a device's dealings with its hub. The hub is its source of notices
// (standing.go), the ledger of the fleet's agents (hubledger.go), its archive
// and witness (archive.go), and the door for its own guests (guests.go).
type uplink struct {
	p    *Pipeline
	link *hublink.Link // nil until the log has been recovered
	// errands wakes the goroutine that sends what no request waits for.
	errands     chan struct{}
	stopErrands context.CancelFunc
	errandsDone chan struct{}
	// Each is held through a call, so that the hub gets those calls in order.
	shipping, inviting chan struct{}

	// The link's goroutine alone uses these.
	joiningOn  *relay.Line
	skipped    int64 // forged notices, in this conversation
	complaint  string
	complained time.Time

	mu sync.Mutex
	// current is the last connection on which every notice was applied.
	current *relay.Line
	joined  bool
	left    time.Time     // when it was last joined
	forked  error         // set for good
	changed chan struct{} // closed and replaced when any of the above does
	// holds has each that was asked for and is not settled. It is nil until its request has ended.
	holds       map[events.HoldKey]*projections.Due
	archive     events.Position
	archived    int64 // leaves
	shipped     time.Time
	leaving     []fleet.Guest
	guestsStale bool
}

func (p *Pipeline) newUplink() *uplink {
	u := &uplink{
		p: p, errands: make(chan struct{}, 1), errandsDone: make(chan struct{}), shipping: make(chan struct{}, 1), inviting: make(chan struct{}, 1),
		left: time.Now(), changed: make(chan struct{}), holds: map[events.HoldKey]*projections.Due{},
	}
	for _, due := range p.State.Dues() {
		u.holds[due.Claim.Body.Hold] = &due
	}
	return u
}

// open must follow recovery, since the hub voids each hold that the device does not name.
func (u *uplink) open() {
	if u == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.link = hublink.Open(hublink.Config{Conn: u.p.Fleet.Conn, Hub: u.p.Fleet.Hub.Keys, Self: u.p.Self, Device: &hublink.Device{
		Applied: func() int64 { return u.p.State.Roll().Notices + u.skipped },
		Apply:   u.applyNotices, Holds: u.beginJoin, Joined: u.onJoined, Left: u.onLeft, Failed: u.onFailed,
	}})
	var ctx context.Context
	ctx, u.stopErrands = context.WithCancel(context.Background())
	go u.runErrands(ctx)
}

// close leaves the archive whole, if the hub is there to take the last frames.
func (u *uplink) close() {
	if u == nil {
		return
	}
	u.stopErrands()
	<-u.errandsDone
	ctx, cancel := context.WithTimeout(context.Background(), hubGrace)
	defer cancel()
	u.shipRest(ctx)
	u.link.Close()
}

func (u *uplink) update(change func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	change()
	close(u.changed)
	u.changed = make(chan struct{})
}

// beginJoin notes the connection. If that is lost from here on, so is the join.
func (u *uplink) beginJoin() []events.HoldKey {
	now, cancel := context.WithCancel(context.Background())
	cancel()
	u.joiningOn, _ = u.p.Fleet.Conn.Line(now)
	return u.openHolds()
}

func (u *uplink) onJoined(joined *fleet.Joined) {
	if err := u.checkArchive(joined.Archive); err != nil {
		u.fork(err)
		return
	}
	u.complaint = ""
	u.update(func() {
		u.current, u.joined, u.guestsStale = u.joiningOn, true, true
		u.archive, u.archived = joined.Archive, joined.Tree.Size
	})
	u.p.anchors.Grown()
	u.wake()
}

func (u *uplink) onLeft(cause error) {
	u.skipped = 0
	u.update(func() { u.joined, u.left = false, time.Now() })
	if !errors.Is(cause, hublink.ErrClosed) {
		u.p.Log.Warn("lost the hub's services; trying again", "cause", cause)
	}
}

func (u *uplink) onFailed(cause error) {
	u.skipped = 0
	if cause.Error() != u.complaint || time.Since(u.complained) > complainEvery {
		u.complaint, u.complained = cause.Error(), time.Now()
		u.p.Log.Warn("cannot join the hub; trying again", "error", cause)
	}
}

func (u *uplink) fork(cause error) {
	u.update(func() {
		u.forked = fmt.Errorf("%s does not serve, since it could run a request twice: %w. Its store was lost or rolled back, "+
			"or a copy of it runs elsewhere. Stop any copy, then take the log back with `qalsh restore --from-hub %[1]s`", u.p.Name, cause)
	})
}

// until waits for a condition on the fields under mu.
func (u *uplink) until(ctx context.Context, met func() bool) error {
	for {
		u.mu.Lock()
		ok, forked, changed := met(), u.forked, u.changed
		u.mu.Unlock()
		if ok || forked != nil {
			return forked
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// caughtUp is true for as long as the connection lasts on which the notices were
// applied. While no node leads the hub, none can be published either.
func (u *uplink) caughtUp() bool { return u.current != nil && !u.current.NATS.IsClosed() }

// AwaitHub returns a connection to the hub on which the device has applied every
// notice. Callers may be served on that one alone.
func (p *Pipeline) AwaitHub(ctx context.Context) (line *relay.Line, err error) {
	err = p.uplink.until(ctx, func() bool {
		line = p.uplink.current
		return p.uplink.caughtUp()
	})
	return line, err
}

// AwaitFork returns why the log is not the one that the hub has archived, or nil once ctx ends.
func (p *Pipeline) AwaitFork(ctx context.Context) error {
	if err := p.uplink.until(ctx, func() bool { return false }); !errors.Is(err, ctx.Err()) {
		return err
	}
	return nil
}

var errNoHub = errors.New("the device is not in touch with the hub's services")

// awaitJoined rides out a short gap, and fails at once in a longer one.
func (u *uplink) awaitJoined(ctx context.Context) error {
	u.mu.Lock()
	giveUp := u.left.Add(hubGrace)
	u.mu.Unlock()
	ctx, cancel := context.WithDeadline(ctx, giveUp)
	defer cancel()
	err := u.until(ctx, func() bool { return u.joined })
	if errors.Is(err, context.DeadlineExceeded) {
		return errNoHub
	}
	return err
}

func take(ctx context.Context, turn chan struct{}) error {
	select {
	case turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
