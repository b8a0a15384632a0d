package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
)

// stream is one JetStream stream of a log. It is named for its first frame,
// which is its message 1.
type stream struct {
	jetstream.Stream
	link    *link
	name    string
	subject string
	first   uint64
	end     uint64 // its last frame, once the next stream has started
	readers sync.WaitGroup
}

// openStream creates the stream if it is new.
func (l *link) openStream(ctx context.Context, log string, first uint64) (*stream, error) {
	s := &stream{link: l, name: fmt.Sprintf("%s-%d", log, first), subject: fmt.Sprintf("journal.%s.%d", log, first), first: first}
	// No limit of age, count or size is set, so nothing is ever evicted.
	config := jetstream.StreamConfig{
		Name: s.name, Subjects: []string{s.subject}, Storage: jetstream.FileStorage, Replicas: l.replicas,
		Discard: jetstream.DiscardNew, DenyDelete: true, DenyPurge: true,
	}
	err := l.insist(ctx, func(ctx context.Context) (err error) {
		if s.Stream, err = l.api.Stream(ctx, s.name); errors.Is(err, jetstream.ErrStreamNotFound) {
			s.Stream, err = l.api.CreateStream(ctx, config)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.CachedInfo().Config.AllowDirect {
		return nil, fmt.Errorf("the stream %s lets a replica that is behind answer reads: turn its allow_direct off", s.name)
	}
	return s, nil
}

// listStreams returns the first frame of each of a log's streams, in order.
func (l *link) listStreams(ctx context.Context, log string) (firsts []uint64, err error) {
	err = l.once(ctx, func(ctx context.Context) error {
		names := l.api.StreamNames(ctx)
		for name := range names.Name() {
			digits, ours := strings.CutPrefix(name, log+"-")
			if first, err := strconv.ParseUint(digits, 10, 64); ours && err == nil && first > 0 {
				firsts = append(firsts, first)
			}
		}
		return names.Err()
	})
	slices.Sort(firsts)
	return firsts, err
}

// message is the stream's own number for a frame.
func (s *stream) message(seq uint64) uint64 { return seq - s.first + 1 }

// state asks the stream's leader.
func (s *stream) state(ctx context.Context) (state jetstream.StreamState, err error) {
	err = s.link.once(ctx, func(ctx context.Context) error {
		now, err := s.link.api.Stream(ctx, s.name) // Info would write to what readers share
		if err == nil {
			state = now.CachedInfo().State
		}
		return err
	})
	return state, err
}

func (s *stream) drop(ctx context.Context) error {
	return s.link.once(ctx, func(ctx context.Context) error { return s.link.api.DeleteStream(ctx, s.name) })
}

// get reads a frame that the stream is known to have reached.
func (s *stream) get(ctx context.Context, seq uint64) (stored []byte, err error) {
	err = s.link.insist(ctx, func(ctx context.Context) error {
		message, err := s.GetMsg(ctx, s.message(seq))
		if err == nil {
			stored = message.Data
		}
		return err
	})
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil, damaged(seq, errors.New("it was written, and the store no longer has it"))
	case err != nil:
		return nil, fmt.Errorf("cannot read frame %d: %w", seq, err)
	}
	return stored, nil
}
