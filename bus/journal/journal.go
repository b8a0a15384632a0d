// Package journal keeps a log of records in a JetStream stream, as signed,
// chained and sealed frames. It has one writer and one frame in flight: all
// that is appended while a frame syncs goes into the next.
package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"

	"qalsh/bus"
	"qalsh/events"
	"qalsh/events/identity"
)

// Why a journal does not open, or takes no record. They come wrapped.
var (
	ErrDamaged  = errors.New("the log is damaged")
	ErrFenced   = errors.New("another writer has taken over the log")
	ErrInDoubt  = errors.New("the store has not confirmed a write")
	ErrTooLarge = errors.New("the record is too large for the log")
	ErrClosed   = errors.New("the log is closed")
)

// Ready fails beyond these, so that what has started can still be recorded.
const (
	DiskReserveBytes = 256 << 20
	MaxBacklogBytes  = 128 << 20
)

// Config says which log to open, and what to do with its commits.
type Config struct {
	Name   string
	Writer *identity.Secret
	Sealer identity.Sealer
	// After is the last commit that the caller has applied, or zero.
	After events.Position
	// Apply gets each later commit, one at a time and in order: first those that
	// are stored, then each new one once it is synced. It may Append, and must
	// not Wait. An error breaks the journal.
	Apply func(*events.Commit) error
}

// Journal is an open log. Its methods are safe for concurrent use.
type Journal struct {
	config  Config
	stream  *stream
	mark    *mark
	reserve uint64

	wake    chan struct{} // there is something for the writer to look at
	stopped chan struct{} // the writer has returned
	failed  chan struct{}
	release sync.Once

	mu      sync.Mutex
	queue   []queued
	backlog int
	head    events.Position // the last frame that is synced and applied
	moved   chan struct{}   // made by a follower, and closed when head moves
	doubt   error
	closing bool
	err     error
}

// Ticket stands for the records of one Append.
type Ticket struct {
	done chan struct{}
	err  error
}

// Wait returns nil once the records are synced and applied. After ErrTooLarge or
// ErrClosed none is in the log; after any other error only a replay can tell.
func (t *Ticket) Wait() error {
	<-t.done
	return t.err
}

func (t *Ticket) finish(err error) *Ticket {
	t.err = err
	close(t.done)
	return t
}

// Open creates the log if it is new, and checks and applies every commit after
// config.After. The first Append then fences any earlier writer.
func Open(ctx context.Context, server *bus.Server, config Config) (*Journal, error) {
	j := &Journal{
		config: config, reserve: DiskReserveBytes,
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), failed: make(chan struct{}),
	}
	var err error
	if j.mark, err = openMark(server.StoreDir(), config.Name); err != nil {
		return nil, err
	}
	if j.stream, err = openStream(ctx, server, config.Name); err != nil {
		j.mark.close()
		return nil, fmt.Errorf("cannot open the log %s: %w", config.Name, err)
	}
	if err := j.recover(ctx); err != nil {
		j.stream.close()
		j.mark.close()
		return nil, err
	}
	go j.write()
	return j, nil
}

func (j *Journal) recover(ctx context.Context) error {
	state := j.stream.CachedInfo().State
	if state.Msgs != state.LastSeq {
		return fmt.Errorf("%w: the store has lost %d of its %d frames", ErrDamaged, state.LastSeq-state.Msgs, state.LastSeq)
	}
	reached, err := j.mark.read()
	if err != nil {
		return err
	}
	if err := j.checkHolds(ctx, reached); err != nil {
		return err
	}
	j.head.Seq = state.LastSeq
	j.head, err = j.replay(ctx, j.config.After, false, j.config.Apply)
	return err
}

// Append queues records, in the order of the calls, and does not wait for I/O.
// Each is committed whole or not at all, whether or not anyone waits. Apply gets
// these very values, so the caller must not change them.
func (j *Journal) Append(records ...events.Record) *Ticket {
	ticket := &Ticket{done: make(chan struct{})}
	if len(records) == 0 {
		return ticket.finish(nil)
	}
	batch := make([]queued, len(records))
	size := 0
	for i := range records {
		var err error
		if batch[i], err = encodeRecord(&records[i]); err != nil {
			return ticket.finish(err)
		}
		size += batch[i].size()
	}
	batch[len(batch)-1].ticket = ticket

	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.ended(); err != nil {
		return ticket.finish(err)
	}
	j.queue = append(j.queue, batch...)
	j.backlog += size
	j.wakeWriter()
	return ticket
}

// ended says why no record is taken any more. The caller holds mu.
func (j *Journal) ended() error {
	if j.err == nil && j.closing {
		return ErrClosed
	}
	return j.err
}

func (j *Journal) wakeWriter() {
	select {
	case j.wake <- struct{}{}:
	default:
	}
}

// Ready says why nothing new should start, or returns nil.
func (j *Journal) Ready() error {
	j.mu.Lock()
	ended, doubt, backlog := j.ended(), j.doubt, j.backlog
	j.mu.Unlock()
	switch {
	case ended != nil:
		return ended
	case doubt != nil:
		return doubt
	case backlog > MaxBacklogBytes:
		return fmt.Errorf("the log's disk is %d MiB behind: try again shortly", backlog>>20)
	}
	var disk syscall.Statfs_t
	if err := syscall.Statfs(j.mark.file.Name(), &disk); err != nil {
		return fmt.Errorf("cannot measure the log's disk: %w", err)
	}
	if free := disk.Bavail * uint64(disk.Bsize); free < j.reserve {
		return fmt.Errorf("the log's disk has %d MiB free, below the reserve of %d MiB: free some space", free>>20, j.reserve>>20)
	}
	return nil
}

// Failed is closed once the journal is fenced or broken for good.
func (j *Journal) Failed() <-chan struct{} { return j.failed }

// Err says why Failed is closed, or returns nil.
func (j *Journal) Err() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.err
}

// Close commits what is queued, and returns Err. What Apply appends from then
// on is refused with ErrClosed.
func (j *Journal) Close() error {
	j.mu.Lock()
	j.closing = true
	j.mu.Unlock()
	j.wakeWriter()
	<-j.stopped
	j.release.Do(func() {
		j.stream.close()
		j.mark.close()
	})
	return j.Err()
}
