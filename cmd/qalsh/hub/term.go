package hub

import (
	"context"
	"fmt"
	"sync"
	"time"

	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/stages/ledger"
)

const (
	expiryInterval = time.Second
	// maxEntriesPerRecord keeps a record of voids well within codec's bounds.
	maxEntriesPerRecord = fleet.MaxOpenHolds
)

// term is one node's turn to lead: the hub's services, from its boot frame until it is fenced or stops.
//
// It answers from committed state, but for the ledger, which it keeps ahead of
// the log so that many devices share a commit.
type term struct {
	*node
	ctx     context.Context
	journal *journal.Journal
	calls   sync.WaitGroup

	// orders is held through the commit of a change to the registry, or of a transfer.
	orders sync.Mutex

	// books is held to decide on money and queue the entries, so that the log has them in that order.
	books  sync.Mutex
	ledger *ledger.Fleet
	// settling counts the holds whose end is decided and not yet committed.
	settling map[events.HoldKey]int

	// Large batches and reads take turns, so that a hold never queues behind many.
	largeBatches, reads chan struct{}

	mu         sync.Mutex
	over       bool
	callers    map[identity.Key]*caller // by exchange key
	largeBytes int                      // of all callers' large calls
	heard      map[string]heard         // by node
}

// heard is a node's last report.
type heard struct {
	at      time.Time
	applied uint64
}

func (n *node) newTerm(ctx context.Context, log *journal.Journal) *term {
	return &term{
		node: n, ctx: ctx, journal: log, ledger: ledger.NewFleet(n.state.Books()), settling: map[events.HoldKey]int{},
		largeBatches: make(chan struct{}, largeTurns), reads: make(chan struct{}, largeTurns),
		callers: map[identity.Key]*caller{}, heard: map[string]heard{},
	}
}

// queue appends one record. With nothing in it, it still proves that this node
// leads, and that all that was decided before is durable.
func (t *term) queue(now events.Time, fact *fleet.Fact, entries []*events.Entry) *journal.Ticket {
	var record events.Record
	if fact != nil {
		record.Events = append(record.Events, fact.Event(now))
	}
	for _, entry := range entries {
		record.Events = append(record.Events, events.Event{Kind: events.Booked, At: now, Entry: entry})
	}
	return t.journal.Append(record)
}

// record commits a fact.
func (t *term) record(fact *fleet.Fact) error { return await(t.queue(events.Now(), fact, nil)) }

// book commits what decide returns, beside a fact if there is one.
func (t *term) book(fact *fleet.Fact, decide func(now events.Time) []*events.Entry) error {
	t.books.Lock()
	now := events.Now()
	ticket := t.queue(now, fact, decide(now))
	t.books.Unlock()
	return await(ticket)
}

// await turns a failed append into a call that is made again, to whichever node leads by then.
func await(ticket *journal.Ticket) error {
	if err := ticket.Wait(); err != nil {
		return fault(events.FaultRetry, "the hub cannot record: %v", err)
	}
	return nil
}

// ready refuses new work while the log is in doubt, far behind or short of disk.
func (t *term) ready() error {
	if err := t.journal.Ready(); err != nil {
		return fault(events.FaultRetry, "the hub cannot record: %v", err)
	}
	return nil
}

func (t *term) expireHolds(now events.Time) {
	t.books.Lock()
	defer t.books.Unlock()
	if voids := t.ledger.Expire(now, maxEntriesPerRecord); len(voids) > 0 {
		t.queue(now, nil, voids)
	}
}

// turn waits for a place among a few. The caller frees it by receiving.
func (t *term) turn(places chan struct{}) error {
	select {
	case places <- struct{}{}:
		return nil
	case <-t.ctx.Done():
		return errDeposed
	}
}

var errDeposed = &events.Fault{Kind: events.FaultRetry, Message: "this node no longer leads the hub"}

func fault(kind events.FaultKind, format string, args ...any) error {
	return &events.Fault{Kind: kind, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return fault(events.FaultInvalid, format, args...) }
