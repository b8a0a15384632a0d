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
	// silentBeats is how long a holder may be silent, and newTermBeats how long a
	// node waits for the first beat of a term. Both are counted in ticks, so that
	// a pause of this process is not blamed on the holder.
	silentBeats  = 12
	newTermBeats = 4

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

// Lease is a node's turn to lead. It only picks who tries: the journal's boot frame is the fence.
type Lease struct {
	held     context.Context
	end      context.CancelFunc
	finished chan struct{}

	mu     sync.Mutex
	newest uint64 // the highest term that is known
	silent int    // ticks since its last beat
}

// Lead waits until this node is the one to lead. ctx bounds only the wait.
func (n *Node) Lead(ctx context.Context) (*Lease, error) {
	l := &Lease{finished: make(chan struct{})}
	l.held, l.end = context.WithCancel(n.open)
	if n.store == nil { // the folder's lock admits no rival
		close(l.finished)
		return l, nil
	}
	var term uint64
	beats, err := n.store.Subscribe(beatSubject, l.hear)
	if err == nil {
		if term, err = l.win(ctx, n); err != nil {
			_ = beats.Unsubscribe() // it fails only if the connection is closed
		}
	}
	if err != nil {
		l.end()
		return nil, err
	}
	go func() {
		defer close(l.finished)
		l.keep(n, term)
		_ = beats.Unsubscribe()
	}()
	return l, nil
}

func (l *Lease) hear(beat *nats.Msg) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(beat.Data) != beatBytes || binary.BigEndian.Uint64(beat.Data) < l.newest {
		return
	}
	if l.newest, l.silent = binary.BigEndian.Uint64(beat.Data), 0; beat.Data[beatBytes-1] != 0 {
		l.silent = silentBeats
	}
}

// vacant reports whether the holder of a stored term has gone.
func (l *Lease) vacant(term uint64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if term > l.newest {
		l.newest, l.silent = term, min(l.silent, silentBeats-newTermBeats)
	}
	return term == 0 || l.silent >= silentBeats
}

// win returns the term that this node has been granted.
func (l *Lease) win(ctx context.Context, n *Node) (uint64, error) {
	api, terms, err := n.openTerms(ctx)
	// The claim is unique, so one whose answer was lost is recognised on reading.
	claim := n.name + " " + rand.Text()
	try := func() (won uint64) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		last, err := terms.GetLastMsgForSubject(ctx, termSubject)
		switch {
		case errors.Is(err, jetstream.ErrMsgNotFound):
			last = &jetstream.RawStreamMsg{}
		case err != nil:
			return 0
		case string(last.Data) == claim:
			return last.Sequence
		}
		if !l.vacant(last.Sequence) {
			return 0
		}
		ack, err := api.Publish(ctx, termSubject, []byte(claim), jetstream.WithExpectLastSequence(last.Sequence), jetstream.WithRetryAttempts(0))
		if err != nil {
			return 0
		}
		return ack.Sequence
	}
	for ; err == nil; err = n.tick(ctx) {
		l.mu.Lock()
		l.silent++
		due := l.newest == 0 || l.silent >= silentBeats
		l.mu.Unlock()
		if !due {
			continue
		}
		if term := try(); term != 0 {
			return term, nil
		}
	}
	return 0, err
}

// keep beats until the lease is released or a later term is heard of.
func (l *Lease) keep(n *Node, term uint64) {
	defer l.end()
	beat := func(givenUp byte) {
		_ = n.store.Publish(beatSubject, append(binary.BigEndian.AppendUint64(nil, term), givenUp)) // silence says the rest
	}
	for {
		l.mu.Lock()
		superseded := l.newest > term
		l.mu.Unlock()
		if superseded {
			return
		}
		if beat(0); n.tick(l.held) != nil {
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
	<-l.finished
}
