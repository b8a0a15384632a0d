package journal

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A replay holds at most this many frames, and this many bytes of them, at a time.
	batchFrames = 512
	batchBytes  = 4 << 20
	// fetchWait is how long a stored frame may take to come before it is looked for.
	fetchWait = time.Second
	// consumerIdle is when the server forgets a replay that has stopped asking.
	consumerIdle = time.Minute
)

// cursor reads frames through a JetStream consumer. It asks only for frames
// that are known to be stored, so silence is never an idle log.
type cursor struct {
	journal  *Journal
	consumer jetstream.Consumer
}

// fetch returns between one and count frames, from first on.
func (c *cursor) fetch(ctx context.Context, first uint64, count int) ([][]byte, error) {
	for attempt := 1; ctx.Err() == nil; attempt++ {
		stored, err := c.pull(ctx, first, count)
		if len(stored) > 0 && err == nil {
			return stored, nil
		}
		c.close() // it has expired, or its place is no longer known
		if _, missing := c.journal.get(ctx, first); missing != nil {
			return nil, missing
		}
		if attempt == maxAttempts {
			return nil, fmt.Errorf("cannot read the log from frame %d: %w", first, cmp.Or(err, nats.ErrTimeout))
		}
	}
	return nil, ctx.Err()
}

func (c *cursor) pull(ctx context.Context, first uint64, count int) (stored [][]byte, err error) {
	if c.consumer == nil {
		c.consumer, err = c.journal.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: first,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, InactiveThreshold: consumerIdle,
		})
		if err != nil {
			return nil, err
		}
	}
	batch, err := c.consumer.Fetch(count, jetstream.FetchMaxBytes(batchBytes), jetstream.FetchMaxWait(fetchWait))
	if err != nil {
		return nil, err
	}
	for message := range batch.Messages() {
		// A frame that went astray between here and the store must not pass for damage.
		if meta, err := message.Metadata(); err != nil || meta.Sequence.Stream != first+uint64(len(stored)) {
			c.close()
			return stored, nil
		}
		stored = append(stored, message.Data())
	}
	return stored, batch.Error()
}

func (c *cursor) close() {
	if c.consumer != nil {
		// If this fails, the server drops the consumer when it has been idle.
		_ = c.journal.stream.DeleteConsumer(context.Background(), c.consumer.CachedInfo().Name)
		c.consumer = nil
	}
}
