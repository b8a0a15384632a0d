package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A reader asks for at most this many frames, and this many bytes of them, at a time.
	batchFrames = 512
	batchBytes  = 1 << 20
	// fetchWait is how long a stored frame may take to come before it is looked for.
	fetchWait = time.Second
	// consumerIdle is when the server forgets a reader that has stopped asking.
	consumerIdle = time.Minute
)

var errAstray = errors.New("a frame went astray between the store and here")

// cursor reads a stream through a JetStream consumer.
type cursor struct {
	stream   *stream
	consumer jetstream.Consumer
}

// fetch returns between one and count frames, from first on. They must be known
// to be stored, so that silence is never an idle log.
func (c *cursor) fetch(ctx context.Context, first uint64, count int) (stored [][]byte, _ error) {
	for attempt := 1; ctx.Err() == nil; attempt++ {
		err := c.pull(ctx, first, count, func(frame []byte) { stored = append(stored, frame) })
		if len(stored) > 0 {
			return stored, nil
		}
		c.close() // it has expired, or its place is no longer known
		frame, missing := c.stream.get(ctx, first)
		switch {
		case missing != nil:
			return nil, missing
		case c.stream.link.remote: // a cluster may go on for a while with no way to make a consumer
			return [][]byte{frame}, nil
		case attempt == maxAttempts:
			return nil, fmt.Errorf("cannot read the log from frame %d: %w", first, cmp.Or(err, nats.ErrTimeout))
		}
	}
	return nil, ctx.Err()
}

// pull passes on up to count frames as they come, for at most fetchWait.
func (c *cursor) pull(ctx context.Context, first uint64, count int, each func([]byte)) (err error) {
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	if c.consumer == nil {
		err := c.stream.link.once(ctx, func(ctx context.Context) (err error) {
			c.consumer, err = c.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
				DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: c.stream.message(first),
				AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerIdle,
			})
			return err
		})
		if err != nil {
			return err
		}
	}
	batch, err := c.consumer.Fetch(count, jetstream.FetchMaxBytes(batchBytes), jetstream.FetchMaxWait(fetchWait))
	if err != nil {
		return err
	}
	for next := c.stream.message(first); ; next++ {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case message, more := <-batch.Messages():
			if !more {
				return batch.Error()
			}
			if meta, err := message.Metadata(); err != nil || meta.Sequence.Stream != next {
				return errAstray // which must not pass for damage
			}
			each(message.Data())
		}
	}
}

func (c *cursor) close() {
	if c.consumer == nil {
		return
	}
	name, from, link := c.consumer.CachedInfo().Name, c.stream, c.stream.link
	c.consumer = nil
	// If this fails, the server drops the consumer when it has been idle.
	drop := func() {
		_ = link.once(context.Background(), func(ctx context.Context) error { return from.DeleteConsumer(ctx, name) })
	}
	if link.remote {
		go drop() // its node may be the one that died
	} else {
		drop()
	}
}
