package stages

import (
	"context"
	"errors"
	"sync"

	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/line"
	"qalsh/projections"
	"qalsh/runner/files"
	"qalsh/stages/chats"
	"qalsh/stages/policy"
)

// request is a request in flight. One goroutine takes it through the stages
// and owns its fields, except those under mu, until done is closed.
type request struct {
	projections.Request
	caller  events.Member
	voucher *events.Signed[events.Voucher]
	copy    files.Copy
	onJob   func(events.Job)
	stray   bool // its id belongs to another request

	// ctx outlives the caller's connection. Its cause is a *halt.
	ctx  context.Context
	stop context.CancelCauseFunc

	version *policy.Version
	script  *line.Script
	shell   events.Shell
	turn    *chats.Turn
	verdict *policy.Verdict
	offer   *events.Offer
	clock   events.Time // when its time limit began to run

	unsent []events.Event
	fault  *events.Fault // set when its end could not be recorded
	done   chan struct{}

	decisions chan decision

	mu      sync.Mutex
	job     events.Job
	waiting *events.Waiting
	printed *printed
	changed chan struct{} // closed and replaced when job changes
}

func newRequest(ref events.Ref, caller events.Member) *request {
	r := &request{caller: caller, done: make(chan struct{}), changed: make(chan struct{})}
	r.Ref = ref
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	return r
}

// halt is why a request was stopped from outside.
type halt struct {
	code   events.Code
	reason string
}

func (h *halt) Error() string { return h.reason }

// codeCancelled is a halt that ends a request as CANCELLED even before it starts. No transcript holds it.
const codeCancelled events.Code = "cancelled"

var (
	haltCancelled = &halt{codeCancelled, "its caller cancelled it"}
	haltCopyLost  = &halt{codeCancelled, "the copy's connection ended or stalled"}
	haltDisabled  = &halt{events.CodeDisabled, "the device's operator has switched it off (enabled: false)"}
	haltRevoked   = &halt{events.CodeRevoked, "the device's operator has revoked this agent"}
	haltShutdown  = &halt{events.CodeInterrupted, "the device's daemon is stopping"}
)

// halted returns the refusal for a request that was stopped before it started, or nil.
func (r *request) halted(stage events.Stage) *events.Refusal {
	cause, ok := errors.AsType[*halt](context.Cause(r.ctx))
	if !ok {
		return nil
	}
	return events.Refuse(stage, cause.code, "%s; nothing ran", cause.reason)
}

// note adds an event to the request. It is durable after the next commit.
func (r *request) note(e events.Event) {
	e.At = events.Now()
	r.Apply(&e)
	r.unsent = append(r.unsent, e)
}

// send queues what has been noted as one record.
func (p *Pipeline) send(r *request) *journal.Ticket {
	record := events.Record{Ref: r.Ref, Stray: r.stray, Events: r.unsent}
	r.unsent = nil
	p.limits.chargeLog(r.caller.Name, record.Weight())
	return p.Journal.Append(record)
}

// commit makes what has been noted durable.
func (p *Pipeline) commit(r *request) *events.Refusal { return r.await(p.send(r)) }

func (r *request) await(ticket *journal.Ticket) *events.Refusal {
	if err := ticket.Wait(); err != nil {
		return r.suspend(cannotRecord(events.FaultInDoubt, err))
	}
	return nil
}

// suspend leaves the request as the log has it, for the next boot to take up.
// The refusal that it returns only stops the stages, and is never recorded.
func (r *request) suspend(fault *events.Fault) *events.Refusal {
	r.fault = fault
	return events.Refuse(events.StageAnchor, events.CodeInterrupted, "%s", fault.Message)
}

// announce tells the submitter and any waiter that the request has parked or started.
func (r *request) announce(status events.Status, until events.Time) {
	job := r.Job(status, until)
	r.mu.Lock()
	r.job = job
	close(r.changed)
	r.changed = make(chan struct{})
	r.mu.Unlock()
	if r.onJob != nil {
		r.onJob(job)
	}
}

// standing returns where the request stands, and a channel that closes when
// that changes. The job has no ID until the request has parked or started.
func (r *request) standing() (events.Job, *printed, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.job, r.printed, r.changed
}

func (r *request) leaveChat() {
	if r.turn != nil {
		r.turn.Leave()
	}
}

// track makes a request live. The caller holds p.mu.
func (p *Pipeline) track(r *request) {
	if !r.stray {
		p.live[r.Ref] = r
	}
	p.load[r.Ref.Caller]++
	p.working.Add(1)
}

// release follows the last commit, so an id is always either live or in the index.
func (p *Pipeline) release(r *request) {
	r.leaveChat()
	r.stop(nil)
	p.mu.Lock()
	if !r.stray {
		delete(p.live, r.Ref)
	}
	if p.load[r.Ref.Caller]--; p.load[r.Ref.Caller] == 0 {
		delete(p.load, r.Ref.Caller)
	}
	p.mu.Unlock()
	close(r.done)
	p.working.Done()
}

// haltAll stops the live requests that match, and returns them.
func (p *Pipeline) haltAll(cause *halt, match func(*request) bool) []*request {
	halted := p.liveWhere(match)
	for _, r := range halted {
		r.stop(cause)
	}
	return halted
}

func (p *Pipeline) liveWhere(match func(*request) bool) []*request {
	p.mu.Lock()
	defer p.mu.Unlock()
	var found []*request
	for _, r := range p.live {
		if match(r) {
			found = append(found, r)
		}
	}
	return found
}

func everyRequest(*request) bool { return true }
