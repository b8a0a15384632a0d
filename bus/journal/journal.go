// Package journal keeps a log of records in JetStream, as signed, chained and
// sealed frames. It has one writer and one frame in flight: all that is appended
// while a frame syncs goes into the next. Old frames move to compressed files,
// where every reader still finds them.
package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"

	"qalsh/events"
	"qalsh/events/identity"
)

// Why a journal does not open, or takes no record. They come wrapped.
var (
	ErrDamaged  = errors.New("the log is damaged")
	ErrFenced   = errors.New("another writer has taken over the log")
	ErrInDoubt  = errors.New("the store has not confirmed a write")
	ErrTooLarge = errors.New("the record is too large for the log")
	ErrFollower = errors.New("this process only follows the log")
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
	// StreamBytes is the size at which a local stream is archived. 0 is DefaultStreamBytes.
	StreamBytes int64
	// Log, if it is set, is told of trouble with the archive.
	Log *slog.Logger
}

func (c *Config) keys() keys { return keys{c.Name, c.Writer.SignKey(), c.Sealer} }

// Journal is an open log. Its methods are safe for concurrent use.
type Journal struct {
	config  Config
	keys    keys
	shelf   *shelf
	dir     string
	recent  recent
	reserve uint64

	wake    chan struct{} // there is something for the writer to look at
	stopped chan struct{} // the writer has returned
	failed  chan struct{}
	release sync.Once

	archiver archiver
	follower *follower // nil if it was opened to write

	mu        sync.Mutex
	queue     []queued
	backlog   int
	head      events.Position // the last frame that is synced and applied
	moved     chan struct{}   // made by a reader, and closed when head moves
	doubt     error
	closing   bool
	following bool
	err       error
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
func Open(ctx context.Context, store Store, config Config) (*Journal, error) {
	j, _, err := open(ctx, store, config)
	if err != nil {
		return nil, err
	}
	go func() {
		defer close(j.stopped)
		j.write()
	}()
	return j, nil
}

// open also returns the frames at the end that are no whole commit yet.
func open(ctx context.Context, store Store, config Config) (*Journal, *assembler, error) {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	shelf, err := openShelf(ctx, store, config.keys())
	if err != nil {
		return nil, nil, err
	}
	j := &Journal{
		config: config, keys: shelf.keys,
		shelf: shelf, dir: store.StoreDir(), reserve: DiskReserveBytes,
		wake: make(chan struct{}, 1), stopped: make(chan struct{}), failed: make(chan struct{}),
	}
	commits := &assembler{at: config.After}
	if err := j.recover(ctx, commits, shelf.last); err != nil {
		shelf.close()
		return nil, nil, err
	}
	if _, err := shelf.describe(); err != nil {
		config.Log.Warn("part of the log cannot be read", "error", err)
	}
	j.startArchiver(ctx)
	return j, commits, nil
}

func (j *Journal) recover(ctx context.Context, commits *assembler, last uint64) error {
	reached, err := j.shelf.mark.read()
	if err != nil {
		return err
	}
	for _, at := range []events.Position{reached, commits.at} {
		if err := j.shelf.checkHolds(ctx, at); err != nil {
			return err
		}
	}
	err = j.shelf.decode(ctx, commits, upTo(last), j.config.Apply)
	j.head, j.recent.last = commits.at, commits.at.Seq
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
	batch, size, err := encodeRecords(records)
	if err != nil {
		return ticket.finish(err)
	}
	batch[len(batch)-1].ticket = ticket

	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.refusal(); err != nil {
		return ticket.finish(err)
	}
	j.queue = append(j.queue, batch...)
	j.backlog += size
	j.wakeWriter()
	return ticket
}

// refusal says why no record is taken now. The caller holds mu.
func (j *Journal) refusal() error {
	if err := j.ended(); err != nil || !j.following {
		return err
	}
	return ErrFollower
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
	ended, doubt, backlog := j.refusal(), j.doubt, j.backlog
	j.mu.Unlock()
	switch {
	case ended != nil:
		return ended
	case doubt != nil:
		return doubt
	case backlog > MaxBacklogBytes:
		return fmt.Errorf("the log's disk is %d MiB behind: try again shortly", backlog>>20)
	case j.dir == "":
		return nil
	}
	return checkRoom(j.dir, j.reserve)
}

func checkRoom(dir string, reserve uint64) error {
	var disk syscall.Statfs_t
	if err := syscall.Statfs(dir, &disk); err != nil {
		return fmt.Errorf("cannot measure the log's disk: %w", err)
	}
	if free := disk.Bavail * uint64(disk.Bsize); free < reserve {
		return fmt.Errorf("the log's disk has %d MiB free, below the reserve of %d MiB: free some space", free>>20, reserve>>20)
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
	if j.follower != nil {
		j.follower.stop()
	}
	<-j.stopped
	j.archiver.close()
	j.release.Do(j.shelf.close)
	return j.Err()
}
