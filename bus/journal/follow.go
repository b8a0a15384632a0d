package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"

	"qalsh/events"
)

// follower reads what another process writes.
type follower struct {
	commits *assembler
	stop    context.CancelFunc
	bids    chan *bid

	// The journal's lock guards these.
	bidding   bool
	interrupt context.CancelFunc // ends the wait for frames, so that a bid is seen
}

// bid is one call of Lead.
type bid struct {
	ctx    context.Context
	fence  []queued
	size   int
	result chan error
}

// Follow opens a log that another process writes. It applies every commit that
// is stored, as Open does, and then each new one as it comes, through any number
// of elections and reconnections. Until Lead, Append and Ready fail with ErrFollower.
func Follow(ctx context.Context, store Store, config Config) (*Journal, error) {
	j, commits, err := open(ctx, store, config)
	if err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	j.following = true
	j.follower = &follower{commits: commits, stop: stop, bids: make(chan *bid, 1), interrupt: func() {}}
	go func() {
		defer close(j.stopped)
		if leads := j.follow(life); leads {
			j.write()
		}
	}()
	return j, nil
}

// Lead makes a follower the writer. It applies all that the last writer stored,
// and commits fence straight after it, which fails that writer's next append.
// Once it returns nil, Append works. After an error the journal still follows,
// unless Failed is closed. A writer that is fenced in its turn has failed: Close
// it, and Follow again after its Head.
func (j *Journal) Lead(ctx context.Context, fence events.Record) error {
	batch, size, err := encodeRecords([]events.Record{fence})
	if err != nil {
		return err
	}
	b := &bid{ctx: ctx, fence: batch, size: size, result: make(chan error, 1)}
	if err := j.submit(b); err != nil {
		return err
	}
	select {
	case err := <-b.result:
		return err
	case <-j.stopped:
		j.mu.Lock()
		defer j.mu.Unlock()
		return j.ended()
	}
}

func (j *Journal) submit(b *bid) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	f := j.follower
	if !j.following || f.bidding {
		return errors.New("this process leads the log already, or is about to")
	}
	f.bidding = true
	f.bids <- b
	f.interrupt()
	return nil
}

// follow returns when the journal leads, is closed or has failed.
func (j *Journal) follow(life context.Context) (leads bool) {
	f := j.follower
	source := cursor{stream: j.shelf.live}
	defer source.close()
	for life.Err() == nil {
		ctx, cancel := context.WithCancel(life)
		j.mu.Lock()
		f.interrupt = cancel
		j.mu.Unlock()
		var err error
		select {
		case b := <-f.bids:
			source.close()
			leads, err = j.answer(life, b)
		default:
			err = j.listen(ctx, &source)
		}
		cancel()
		if leads || j.Err() != nil {
			return leads
		}
		if errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, ErrDamaged) {
			j.fail(err)
			return false
		}
	}
	return false
}

// listen applies what comes within fetchWait.
func (j *Journal) listen(ctx context.Context, source *cursor) error {
	before := j.follower.commits.at.Seq
	err := source.pull(ctx, before+1, batchFrames, j.take)
	if j.follower.commits.at.Seq > before {
		return nil
	}
	// Silence may be an idle log, or a consumer whose node has died. The leader knows.
	if behind := j.catchUp(ctx); behind != nil {
		err = behind
	}
	if err != nil || j.follower.commits.at.Seq > before {
		source.close()
	}
	if err != nil {
		_ = j.shelf.link.rest(ctx) // the caller looks at ctx
	}
	return err
}

func (j *Journal) catchUp(ctx context.Context) error {
	state, err := j.shelf.live.state(ctx)
	if err != nil {
		return err
	}
	for batch, err := range j.shelf.scan(ctx, j.follower.commits.at.Seq, upTo(j.shelf.live.first-1+state.LastSeq)) {
		for _, stored := range batch {
			j.take(stored)
		}
		if err := errors.Join(err, j.Err()); err != nil {
			return err
		}
	}
	return nil
}

// take applies the next frame, or breaks the journal.
func (j *Journal) take(stored []byte) {
	if j.Err() != nil {
		return
	}
	commits := j.follower.commits
	frame, err := j.keys.open(commits.at.Seq+1, stored)
	var commit *events.Commit
	if err == nil {
		commit, err = commits.add(frame)
	}
	if err == nil {
		j.recent.add(frame.Seq, stored)
	}
	if commit != nil {
		err = j.apply(commit)
	}
	if err != nil {
		j.fail(err)
	}
}

func (j *Journal) answer(life context.Context, b *bid) (leads bool, err error) {
	ctx, cancel := context.WithCancel(b.ctx)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	err = j.takeOver(ctx, b)
	j.mu.Lock()
	j.following, j.follower.bidding, j.doubt = err != nil, false, nil
	j.mu.Unlock()
	b.result <- err
	return err == nil, err
}

// takeOver races the last writer, which may still be alive, for the next frame.
func (j *Journal) takeOver(ctx context.Context, b *bid) error {
	commits := j.follower.commits
	if err := j.shelf.link.insist(ctx, func(context.Context) error { return j.catchUp(ctx) }); err != nil {
		return fmt.Errorf("cannot take over the log: %w", err)
	}
	for ctx.Err() == nil {
		commit, err := j.store(commits.at, b.fence, b.size)
		if err == nil {
			if err = j.apply(commit); err != nil {
				j.fail(err)
			}
			return err
		}
		if !errors.Is(err, ErrFenced) {
			return err // should the fence land after all, it is read like any other frame
		}
		if err := j.catchUp(ctx); err != nil {
			return fmt.Errorf("cannot take over the log: %w", err)
		}
	}
	return ctx.Err()
}
