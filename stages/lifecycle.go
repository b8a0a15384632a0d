package stages

import (
	"context"
	"errors"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/stages/ledger"
)

const (
	// policyPoll is how soon a kill switch stops what runs when no request comes to notice it.
	policyPoll = 200 * time.Millisecond
	floodEvery = 10 * time.Second
	sweepEvery = time.Minute
	// stopGrace is how long short commands may take to finish when the daemon stops.
	stopGrace = 5 * time.Second
)

// Start fences any earlier writer, and goes on from what the log holds.
func Start(ctx context.Context, config Config) (*Pipeline, error) {
	p := &Pipeline{
		Config: config, ledger: ledger.New(config.State.Books(), config.Name), leaves: config.State.Tree.Head().Size,
		live: map[events.Ref]*request{}, load: map[identity.Key]int{}, parked: map[string]*request{},
		limits: limits{callers: map[string]*callerUse{}}, notices: make(chan struct{}, maxNotices), upkeepDone: make(chan struct{}),
	}
	booted := p.queue(events.Event{Kind: events.Booted})
	if p.Fleet != nil && p.Fleet.Conn != nil {
		p.uplink = p.newUplink()
	}
	p.anchors = p.newAnchors()
	p.currentPolicy()
	err := booted()
	if err == nil {
		err = p.recover(ctx)
	}
	if err != nil {
		p.anchors.Close()
		return nil, err
	}
	p.uplink.open()
	var upkeep context.Context
	upkeep, p.stopUpkeep = context.WithCancel(context.Background())
	go p.keepUp(upkeep)
	return p, nil
}

// recover ends each request that the last daemon left open, except that one which was parked goes on.
func (p *Pipeline) recover(ctx context.Context) error {
	var open []*request
	for _, trail := range p.State.Unfinished() {
		logged, err := p.read(ctx, &trail)
		if err != nil {
			return err
		}
		r := newRequest(trail.Ref, p.callerOf(logged.Arrival.CallerName, trail.Ref.Caller))
		r.Request = *logged
		open = append(open, r)
	}
	for _, r := range open {
		p.mu.Lock()
		p.track(r)
		p.mu.Unlock()
		switch {
		case !r.Started && r.Received < p.State.Restored(): // it may have gone on after the copy was made
			p.carryOut(r, lostToRestore)
		case r.resumable():
			p.resume(r)
			continue
		case r.Started:
			r.note(events.Event{Kind: events.Finished, Outcome: unknown("the device's daemon died during the run")})
			p.anchor(r)
			p.settle(r)
			p.release(r)
		default:
			p.carryOut(r, interrupted)
		}
		if r.fault != nil {
			return r.fault
		}
	}
	return nil
}

func (p *Pipeline) resume(r *request) {
	r.version, r.voucher, r.shell = p.version.Load(), r.Parking.Voucher, r.Parking.Shell
	r.job = r.Job(events.Pending, r.Parking.Until)
	if r.ownsChat() {
		r.turn = p.turns.Queue(r.Ref.Caller, r.Action().Chat) // it held the turn, so it is first in line
	}
	if r.Approval == nil {
		p.mu.Lock()
		p.seat(r)
		p.mu.Unlock()
		r.show(p.Name)
	}
	if r.AtHub && p.uplink != nil {
		p.uplink.expect(p.holdOf(r))
	}
	if r.caller.Keys.Sign.IsZero() {
		r.stop(haltRevoked)
	} else if r.version.Err == nil && !r.version.Policy.Enabled {
		r.stop(haltDisabled)
	}
	go p.carryOut(r, nil)
}

func (p *Pipeline) keepUp(ctx context.Context) {
	defer close(p.upkeepDone)
	policies, floods, sweeps := time.NewTicker(policyPoll), time.NewTicker(floodEvery), time.NewTicker(sweepEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-policies.C:
			p.currentPolicy()
			p.haltBarred()
		case <-floods.C:
			if err := p.RecordFloods(); err != nil {
				p.Log.Warn("cannot record a flood", "error", err)
			}
		case now := <-sweeps.C:
			p.expireHolds(events.Now())
			p.Chats.Sweep(now)
			p.Logs.Sweep(now)
		}
	}
}

// Busy reports whether any request is queued, parked or running.
func (p *Pipeline) Busy() bool { return len(p.liveWhere(everyRequest)) > 0 }

// Stop takes no more requests, gives short commands a moment to finish, and
// cancels and settles the rest. Parked requests stay parked in the log.
func (p *Pipeline) Stop() error {
	p.mu.Lock()
	p.stopping = true
	p.mu.Unlock()
	p.haltAll(haltShutdown, func(r *request) bool {
		job, _, _ := r.standing()
		return job.Status == events.Pending || r.Action().Async
	})
	impatience := time.AfterFunc(stopGrace, func() { p.haltAll(haltShutdown, everyRequest) })
	p.working.Wait()
	impatience.Stop()
	p.stopUpkeep()
	<-p.upkeepDone
	p.anchors.Close()
	floods := p.RecordFloods()
	p.uplink.close()
	return errors.Join(floods, p.Journal.Err())
}

// queue logs events of the device's own, and returns a function that waits until they are durable.
func (p *Pipeline) queue(own ...events.Event) (wait func() error) {
	for i := range own {
		own[i].At = events.Now()
	}
	ticket := p.Journal.Append(events.Record{Events: own})
	return func() error {
		if err := ticket.Wait(); err != nil {
			return cannotRecord(events.FaultInDoubt, err)
		}
		return nil
	}
}

// record logs events of the device's own, unless the log is out of room.
func (p *Pipeline) record(own ...events.Event) error {
	if err := p.Journal.Ready(); err != nil {
		return cannotRecord(events.FaultDown, err)
	}
	return p.queue(own...)()
}
