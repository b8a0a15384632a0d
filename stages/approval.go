package stages

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/stages/notify"
)

// maxNotices bounds the notifications under way, which a caller could otherwise multiply.
const maxNotices = 16

// decision is an operator's word on a parked request.
type decision struct {
	by       events.Member
	allow    bool
	recorded chan struct{} // closed once an approval is durable
}

// awaitApproval parks the request, unless it was parked before a restart, and
// returns once its approval is in the log.
func (p *Pipeline) awaitApproval(r *request) *events.Refusal {
	if r.Parking == nil {
		if refusal := p.park(r); refusal != nil {
			return refusal
		}
	}
	if r.Action().Async {
		r.leaveChat()
	}
	r.announce(events.Pending, r.Parking.Until)
	if r.Approval == nil {
		if refusal := p.awaitDecision(r); refusal != nil {
			return refusal
		}
	}
	if p.Runner == nil {
		<-r.ctx.Done()
		return r.haltedOrSuspended(events.StageHold)
	}
	// After a long outage, the approver's "now" has passed.
	if events.Now() > max(r.Parking.Until, r.Approval.At.Add(r.Price.Limit.Duration())) {
		return interrupted
	}
	return nil
}

func (p *Pipeline) park(r *request) *events.Refusal {
	if refusal := p.reserveParking(r); refusal != nil {
		return refusal
	}
	until := events.Now().Add(r.approvalWait().Duration())
	r.note(events.Event{Kind: events.Parked, Parking: &events.Parking{Until: until, Voucher: r.voucher, Shell: r.shell}})
	if refusal := p.commit(r); refusal != nil {
		p.unpark(r)
		return refusal
	}
	r.show(p.Name)
	p.notify(r)
	return nil
}

// reserveParking keeps an id to one parked request for all time, so that what
// an operator allows by id is what they were shown under it.
func (p *Pipeline) reserveParking(r *request) *events.Refusal {
	p.mu.Lock()
	defer p.mu.Unlock()
	if was, err := p.State.WasParked(r.Ref.ID); was || err != nil || p.parked[r.Ref.ID] != nil {
		return events.Refuse(events.StageHold, events.CodeIDReused,
			"another agent's request was put to the operator under the id %s; use a new id", r.Ref.ID)
	}
	var own int64
	for _, other := range p.parked {
		if other.Ref.Caller == r.Ref.Caller {
			own++
		}
	}
	if most := r.version.Policy.MaxParked; own >= most {
		return events.Refuse(events.StageHold, events.CodeBusy,
			"this agent already has %d requests waiting for approval (max_parked); wait for them, or cancel some", most)
	}
	p.seat(r)
	return nil
}

// seat lists r as parked. The caller holds p.mu.
func (p *Pipeline) seat(r *request) {
	r.decisions = make(chan decision, 1)
	p.parked[r.Ref.ID] = r
}

// unpark reports whether the request was still undecided. Whoever unparks it decides it.
func (p *Pipeline) unpark(r *request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	undecided := p.parked[r.Ref.ID] == r
	if undecided {
		delete(p.parked, r.Ref.ID)
	}
	return undecided
}

// show puts a durably parked request before the operator.
func (r *request) show(device string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = &events.Waiting{
		ID: r.Ref.ID, Device: device, Caller: r.caller.Name, Action: *r.Action(), Shell: r.Parking.Shell,
		Rules: r.Ruling.Rules, Cents: r.Price.Quoted(), Received: r.Received, Until: r.Parking.Until,
	}
}

func (r *request) shownToOperator() *events.Waiting {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting
}

func (p *Pipeline) awaitDecision(r *request) *events.Refusal {
	timeout := time.NewTimer(time.Until(r.Parking.Until.Std()))
	defer timeout.Stop()
	var word decision
	select {
	case word = <-r.decisions:
	case <-timeout.C:
	case <-r.ctx.Done():
	}
	if word.recorded == nil {
		if p.unpark(r) {
			return cmp.Or(r.haltedOrSuspended(events.StageHold), events.Refuse(events.StageHold, events.CodeApprovalLapsed,
				"no operator approved it in time (manual_timeout_s); ask one to watch `qalsh approve --list`, then send it again"))
		}
		word = <-r.decisions
	}
	if !word.allow {
		return events.Refuse(events.StageHold, events.CodeApprovalDenied, "operator %s denied it", word.by.Name)
	}
	r.note(events.Event{Kind: events.Approved, Approval: &events.Approval{By: word.by.Name, Key: word.by.Keys.Sign, At: events.Now()}})
	refusal := p.commit(r)
	if refusal == nil {
		close(word.recorded)
	}
	return refusal
}

// haltedOrSuspended is halted, but a request that was parked outlasts a shutdown.
func (r *request) haltedOrSuspended(stage events.Stage) *events.Refusal {
	if r.resumable() && errors.Is(context.Cause(r.ctx), haltShutdown) {
		return r.suspend(faultStopping)
	}
	return r.halted(stage)
}

// resumable reports whether the log holds all that the request needs to go on. A copy needs its connection too.
func (r *request) resumable() bool { return r.Parking != nil && !r.Started && !r.Action().IsCopy() }

// Parked lists the requests that wait for an operator, oldest first.
func (p *Pipeline) Parked() []events.Waiting {
	p.mu.Lock()
	defer p.mu.Unlock()
	var list []events.Waiting
	for _, r := range p.parked {
		if waiting := r.shownToOperator(); waiting != nil {
			list = append(list, *waiting)
		}
	}
	slices.SortFunc(list, func(a, b events.Waiting) int { return cmp.Compare(a.Received, b.Received) })
	return list
}

// Decide allows or denies a parked request, and returns once that is in the log.
func (p *Pipeline) Decide(by events.Member, id string, allow bool) error {
	p.mu.Lock()
	r := p.parked[id]
	p.mu.Unlock()
	if r != nil {
		if waiting := r.shownToOperator(); waiting != nil && events.Now() < waiting.Until && p.unpark(r) {
			word := decision{by: by, allow: allow, recorded: make(chan struct{})}
			r.decisions <- word
			select {
			case <-word.recorded:
			case <-r.done:
				if r.fault != nil && r.fault.Kind == events.FaultInDoubt {
					return r.fault
				}
			}
			return nil
		}
	}
	return fault(events.FaultNotFound,
		"no request %s is waiting on %s: it may have been decided, cancelled or timed out; see `qalsh approve --list`", text.Quote(id), p.Name)
}

func (p *Pipeline) notify(r *request) {
	notice := notify.New(p.Name, r.caller.Name, r.Job(events.Pending, r.Parking.Until), r.Price.Quoted())
	p.Log.Info("a request waits for approval", "req_id", notice.ID, "caller", notice.Caller, "command", notice.Command)
	for _, target := range r.version.Policy.Notify {
		select {
		case p.notices <- struct{}{}:
			go func() {
				defer func() { <-p.notices }()
				if err := notice.Send(target); err != nil {
					p.Log.Warn("notify failed", "req_id", notice.ID, "error", err)
				}
			}()
		default:
			p.Log.Warn("notify skipped: too many are under way", "req_id", notice.ID)
		}
	}
}
