// Package stages is the pipeline that every command, shell line and file
// operation goes through. Start with this file; each stage has its own.
//
//	request → auth → scan → whitelist → quote → hold → started ══ commit 1
//	                                                      ╚═ run → sanitise → anchor → settle ══ commit 2
//
// A refusal goes straight to anchor. A stage notes its event on the request,
// and a commit makes all that was noted durable at once. No process starts
// before commit 1, and no result leaves before commit 2.
//
// In a fleet (fleet.go), hold asks the hub's ledger, and a result also waits for the
// hub to archive commit 2. The hub's answer to the claim is commit 3.
package stages

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/projections"
	"qalsh/stages/anchors"
	"qalsh/stages/chats"
	"qalsh/stages/joblog"
	"qalsh/stages/ledger"
	"qalsh/stages/policy"
)

// stage does its part and notes its event, or says why the request goes no further.
type stage func(*request) *events.Refusal

// process takes a new request to its end, or as far as a quote that its caller must accept.
func (p *Pipeline) process(r *request) {
	refusal := through(r, p.auth, p.reach, p.scan, p.whitelist, p.quote)
	if refusal == nil && r.offer != nil {
		p.release(r)
		return
	}
	p.carryOut(r, refusal)
}

// carryOut is the half that has effects. A parked request rejoins here after a restart.
func (p *Pipeline) carryOut(r *request, refusal *events.Refusal) {
	defer p.release(r)
	if refusal == nil {
		refusal = through(r, p.hold, p.run)
	}
	if refusal != nil {
		p.refuse(r, refusal)
	}
	if r.fault != nil {
		return // the log holds all that it can; the next boot goes on from there
	}
	p.sanitise(r)
	p.anchor(r)
	p.settle(r)
}

func through(r *request, stages ...stage) *events.Refusal {
	for _, stage := range stages {
		if refusal := stage(r); refusal != nil {
			return refusal
		}
	}
	return nil
}

// Config is what a pipeline is made of.
type Config struct {
	Name    string
	Self    *identity.Secret
	Journal *journal.Journal
	State   *projections.State // fed by Journal
	Policy  *policy.Source
	Chats   *chats.Store
	Logs    *joblog.Dir
	Log     *slog.Logger
	// Runner is nil when the log is open only for an operator; then nothing starts.
	Runner Runner
	// Fleet is nil for a lone device.
	Fleet *Fleet
	// AnchorDir is where a chain anchor keeps its transactions and its count of fees.
	AnchorDir string
}

// Pipeline is one device's stages and the requests that are in them.
type Pipeline struct {
	Config

	// books is held from a ledger decision or a leaf's numbering until it is
	// queued for the journal, so that the log has them in the order they were made.
	books  sync.Mutex
	ledger *ledger.Ledger
	leaves int64

	mu       sync.Mutex
	live     map[events.Ref]*request
	load     map[identity.Key]int // each caller's live requests
	parked   map[string]*request
	stopping bool
	working  sync.WaitGroup

	slots, jobSlots slots
	turns           chats.Turns
	limits          limits

	policyMu sync.Mutex
	version  atomic.Pointer[policy.Version] // the last one queued for the log

	ordersMu   sync.Mutex // held through the commit of an operator's change
	checkpoint atomic.Pointer[checkpoint]
	anchors    *anchors.Set
	uplink     *uplink // nil for a lone device, or one that is not being served
	notices    chan struct{}

	stopUpkeep context.CancelFunc
	upkeepDone chan struct{}
}
