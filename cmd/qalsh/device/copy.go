package device

import (
	"errors"
	"io"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/runner/files"
)

// chunksInFlight is a full window, a short last chunk, and the one with the hash.
const chunksInFlight = events.CopyWindowBytes/events.CopyChunkBytes + 2

var errCopyBroken = errors.New("the copy's connection ended or stalled")

// copy joins a copy's chunks to the runner's reader and writer.
func (x *exchange) copy() files.Copy {
	in, out := &upload{exchange: x}, &download{exchange: x}
	return files.Copy{
		Upload: in, Sum: func() events.Hash { return in.sum },
		Download: out, Size: func(total int64) { x.more(&events.Reply{Chunk: &events.Chunk{Total: total}}) },
	}
}

// nextOf waits for what the caller sends next, and gives the copy up if nothing comes.
func nextOf[T any](x *exchange, from <-chan T) (next T, err error) {
	select {
	case next = <-from:
		return next, nil
	case <-time.After(events.CopyStall):
		x.leave()
	case <-x.ctx.Done():
	}
	return next, errCopyBroken
}

type upload struct {
	*exchange
	unread []byte
	taken  int64
	sum    events.Hash
}

// Read acknowledges what has been used before it waits for more. The first Ack tells the caller to begin.
func (u *upload) Read(into []byte) (int, error) {
	for len(u.unread) == 0 {
		if !u.sum.IsZero() {
			return 0, io.EOF
		}
		u.more(&events.Reply{Ack: &events.Ack{Bytes: u.taken}})
		chunk, err := nextOf(u.exchange, u.chunks)
		if err != nil {
			return 0, err
		}
		u.unread, u.sum = chunk.Data, chunk.Sum
		u.taken += int64(len(chunk.Data))
	}
	n := copy(into, u.unread)
	u.unread = u.unread[n:]
	return n, nil
}

type download struct {
	*exchange
	sent, acknowledged int64
}

func (d *download) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, events.CopyChunkBytes) {
		for d.sent+int64(len(piece))-d.acknowledged > events.CopyWindowBytes {
			var err error
			if d.acknowledged, err = nextOf(d.exchange, d.acks); err != nil {
				return 0, err
			}
		}
		d.more(&events.Reply{Chunk: &events.Chunk{Data: piece}})
		d.sent += int64(len(piece))
	}
	return len(data), nil
}
