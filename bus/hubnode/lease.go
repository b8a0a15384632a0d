package hubnode

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A term is a message in the lease's stream, so a quorum grants each to one
// node. Its holder keeps it by beats on core NATS, which cost no sync and go on
// while JetStream elects: losing a node that does not lead changes no leader.
const (
	leaseStream  = "qalsh-lease"
	termSubject  = "lease.term"
	beatSubject  = "lease.beat"
	termsKept    = 16
	beatBytes    = 9 // the term, and 1 if it is given up
	beatInterval = 250 * time.Millisecond
	// silentBeats is how long a holder may be silent. It is counted in ticks, so
	// that a pause of this process is not blamed on the holder.
	silentBeats = 12
	// confirmBeats is how long the store must show the same silent term. A node
	// that has only just reached its peers has had no chance to hear a beat.
	confirmBeats = 3

	// requestTimeout is short because JetStream drops what it is asked during an election.
	requestTimeout = time.Second
	reportEvery    = 10 * time.Second
)

// Ready waits until JetStream can keep a stream with Replicas copies. A new cluster needs all its nodes for that.
func (n *Node) Ready(ctx context.Context) error {
	if n.store == nil {
		return nil
	}
	_, _, err := n.openTerms(ctx)
	return err
}

func (n *Node) openTerms(ctx context.Context) (jetstream.JetStream, jetstream.Stream, error) {
	api, err := jetstream.New(n.store)
	if err != nil {
		return nil, nil, err
	}
	for reported := time.Now(); ; {
		try, cancel := context.WithTimeout(ctx, requestTimeout)
		terms, err := api.Stream(try, leaseStream)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			terms, err = api.CreateStream(try, jetstream.StreamConfig{
				Name: leaseStream, Subjects: []string{termSubject}, Storage: jetstream.FileStorage, Replicas: n.replicas, MaxMsgs: termsKept,
			})
		}
		if cancel(); err == nil {
			return api, terms, nil
		}
		if time.Since(reported) > reportEvery {
			reported = time.Now()
			n.log.Warn("waiting for the cluster's other nodes", "error", err)
		}
		if stopped := n.tick(ctx); stopped != nil {
			return nil, nil, fmt.Errorf("the cluster is not ready (%w): %w", err, stopped)
		}
	}
}

// tick waits for one beat's time, unless ctx ends or the node closes.
func (n *Node) tick(ctx context.Context) error {
	select {
	case <-time.After(beatInterval):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-n.open.Done():
		return nats.ErrConnectionClosed
	}
}

// holder is what a node has heard of whoever holds the lease. It listens from
// the start, so the wait for silence passes while a restarted cluster elects.
type holder struct {
	mu      sync.Mutex
	term    uint64 // the highest that has been heard of
	silent  int    // ticks since its last beat
	givenUp bool
}

func (n *Node) listenForBeats() error {
	if _, err := n.store.Subscribe(beatSubject, n.holder.hear); err != nil {
		return err
	}
	go func() {
		for n.tick(n.open) == nil {
			n.holder.mu.Lock()
			n.holder.silent++
			n.holder.mu.Unlock()
		}
	}()
	return nil
}

func (h *holder) hear(beat *nats.Msg) {
	if len(beat.Data) != beatBytes {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if term := binary.BigEndian.Uint64(beat.Data); term >= h.term {
		h.term, h.silent, h.givenUp = term, 0, beat.Data[beatBytes-1] != 0
	}
}

func (h *holder) state() (term uint64, silent int, givenUp bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.term, h.silent, h.givenUp
}

// Lease is a node's turn to lead. It only picks who tries: the journal's boot frame is the fence.
type Lease struct {
	held   context.Context
	end    context.CancelFunc
	keeper sync.WaitGroup
}

// Lead waits until this node is the one to lead. ctx bounds only the wait.
func (n *Node) Lead(ctx context.Context) (*Lease, error) {
	l := &Lease{}
	l.held, l.end = context.WithCancel(n.open)
	if n.store == nil { // the folder's lock admits no rival
		return l, nil
	}
	term, err := n.win(ctx)
	if err != nil {
		l.end()
		return nil, err
	}
	l.keeper.Go(func() {
		defer l.end()
		n.keep(l.held, term)
	})
	return l, nil
}

// win returns the term that this node has been granted.
func (n *Node) win(ctx context.Context) (uint64, error) {
	api, terms, err := n.openTerms(ctx)
	c := candidate{holder: &n.holder, api: api, terms: terms, claim: n.name + " " + rand.Text()}
	for ; err == nil; err = n.tick(ctx) {
		if heard, silent, givenUp := n.holder.state(); heard != 0 && !givenUp && silent < silentBeats-confirmBeats {
			c.confirmed = 0
		} else if term := c.try(ctx); term != 0 {
			return term, nil
		}
	}
	return 0, err
}

// candidate is one call of Lead.
type candidate struct {
	holder *holder
	api    jetstream.JetStream
	terms  jetstream.Stream
	claim  string // unique, so that one whose answer was lost is recognised on reading

	stored    uint64 // the term that was last read
	confirmed int    // how many reads in a row have shown it since
}

// try claims the next term if the stored one is vacant. It returns the term that it has won, or 0.
func (c *candidate) try(ctx context.Context) uint64 {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	last, err := c.terms.GetLastMsgForSubject(ctx, termSubject)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		last = &jetstream.RawStreamMsg{}
	case err != nil:
		c.confirmed = 0
		return 0
	case string(last.Data) == c.claim:
		return last.Sequence
	}
	if c.confirmed++; last.Sequence != c.stored {
		c.stored, c.confirmed = last.Sequence, 0
	}
	heard, silent, givenUp := c.holder.state()
	vacant := c.stored == 0 || givenUp && heard == c.stored || c.confirmed >= confirmBeats && silent >= silentBeats
	if !vacant {
		return 0
	}
	ack, err := c.api.Publish(ctx, termSubject, []byte(c.claim), jetstream.WithExpectLastSequence(c.stored), jetstream.WithRetryAttempts(0))
	if err != nil {
		return 0
	}
	return ack.Sequence
}

// keep beats until the lease is released or a later term is heard of.
func (n *Node) keep(held context.Context, term uint64) {
	beat := func(givenUp byte) {
		_ = n.store.Publish(beatSubject, append(binary.BigEndian.AppendUint64(nil, term), givenUp)) // silence says the rest
	}
	for {
		if heard, _, _ := n.holder.state(); heard > term {
			return
		}
		if beat(0); n.tick(held) != nil {
			beat(1)
			_ = n.store.FlushTimeout(requestTimeout)
			return
		}
	}
}

// Lost is closed when the node must stop leading. It may then call Lead again.
func (l *Lease) Lost() <-chan struct{} { return l.held.Done() }

// Release ends the turn, and lets another node take over at once.
func (l *Lease) Release() {
	l.end()
	l.keeper.Wait()
}
