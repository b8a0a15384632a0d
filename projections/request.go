package projections

import (
	"cmp"

	"qalsh/events"
)

// Request is what the log says of one request so far. The pipeline builds its
// transcripts with this same fold, so a replay cannot disagree with it.
type Request struct {
	Ref      events.Ref
	Arrival  *events.Arrival
	Received events.Time
	Ruling   *events.Ruling
	Price    events.Price
	Parking  *events.Parking
	Approval *events.Approval
	Held     bool
	Hold     *events.Entry // nil for a free request
	Started  bool
	Outcome  *events.Outcome
	Output   events.Output
	Leaf     *events.Leaf
	// Index is the leaf's place in the tree. It follows from the order of the
	// whole log, so whoever reads or writes that order sets it.
	Index      int64
	Settlement *events.Entry
	// AtHub says that the hub's ledger has, or may have, the hold. A later record settles its Claim.
	AtHub bool
	Claim *events.Signed[events.Claim]
}

// Apply folds one of the request's events.
func (r *Request) Apply(e *events.Event) {
	switch e.Kind {
	case events.Received:
		r.Arrival, r.Received = e.Arrival, e.At
	case events.Whitelisted:
		r.Ruling = e.Ruling
	case events.Quoted:
		r.Price = *e.Price
	case events.Parked:
		r.Parking = e.Parking
	case events.Approved:
		r.Approval = e.Approval
	case events.Held:
		r.Held, r.Hold, r.AtHub = true, cmp.Or(e.Entry, e.HubHold), e.HubHold != nil
	case events.Claimed:
		r.AtHub, r.Claim = true, e.Claim
	case events.Started:
		r.Started = true
	case events.Finished, events.Rejected:
		r.Outcome = e.Outcome
	case events.Sanitised:
		r.Output = *e.Output
	case events.Anchored:
		r.Leaf = e.Leaf
	case events.Settled:
		r.Settlement = e.Entry
	default:
	}
}

// Action is the request's action with its real values.
func (r *Request) Action() *events.Action { return &r.Arrival.Request.Action }

// Shown is the request's action as transcripts hold it.
func (r *Request) Shown() *events.Action {
	if r.Arrival.Shown != nil {
		return r.Arrival.Shown
	}
	return r.Action()
}

// Transcript assembles the transcript of a request that has an outcome and a leaf.
func (r *Request) Transcript() *events.Transcript {
	t := &events.Transcript{
		Version: events.Version, Request: r.Arrival.Request.Header, Action: *r.Shown(),
		CallerName: r.Arrival.CallerName, DeviceName: r.Arrival.DeviceName, Received: r.Received,
		Policy: r.Arrival.Policy, Price: r.Price, Approval: r.Approval,
		Outcome: *r.Outcome, Output: r.Output, Salt: r.Leaf.Salt,
	}
	if r.Ruling != nil {
		t.Policy, t.Rules = r.Ruling.Policy, r.Ruling.Rules
	}
	if r.Hold != nil {
		t.Held = r.Hold.Cents
	}
	return t
}

// Captured is what the ledger took for the request.
func (r *Request) Captured() int64 {
	if r.Settlement == nil || r.Settlement.Kind != events.EntryCapture {
		return 0
	}
	return r.Settlement.Cents
}

// Paid reports whether an ended request's whole cost was captured.
func (r *Request) Paid() bool { return r.Captured() == r.Outcome.Cost }

// Job describes the request in a list of jobs.
func (r *Request) Job(status events.Status, until events.Time) events.Job {
	job := events.Job{ID: r.Ref.ID, Status: status, Action: *r.Shown(), Received: r.Received, Until: until}
	if op := job.Action.File; op != nil {
		job.Action.File = &events.FileOp{Verb: op.Verb, Path: op.Path}
	}
	if r.Outcome != nil {
		job.Exit = r.Outcome.Exit
	}
	return job
}
