package client

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"

	"qalsh/events"
)

// errLocalCopy marks a copy that failed at the caller's end.
var errLocalCopy = errors.New("the copy failed here")

// transfer moves a copy's bytes.
type transfer interface {
	// take acts on a reply that comes before the answer.
	take(*exchange, *reply) error
	// check compares the receipt of a copy that succeeded with the bytes that were seen.
	check(*link, *events.Result) error
}

// Upload is Do for an action whose verb is events.FileUpload. It sends
// r.Action.File.Size bytes of from. A broken link ends it with an error.
// progress, if not nil, is told how many bytes the device has taken.
func (c *Client) Upload(ctx context.Context, r Request, from io.Reader, progress func(done, total int64)) (*events.Result, error) {
	if r.Action.File == nil || r.Action.File.Verb != events.FileUpload || r.Action.File.Size < 0 {
		return nil, &Error{Device: r.Device, ID: r.ID, Err: errors.New("an upload needs a file operation with the verb upload, and a size")}
	}
	return c.perform(ctx, c.plan(r, &upload{from: from, meter: newMeter(r.Action.File.Size, progress)}))
}

// Download is Do for an action whose verb is events.FileDownload. It writes the
// file's bytes as they come. They are verified only when it returns no error and
// a result of EXITED 0, so write to a temporary file and rename it then.
func (c *Client) Download(ctx context.Context, r Request, to io.Writer, progress func(done, total int64)) (*events.Result, error) {
	if r.Action.File == nil || r.Action.File.Verb != events.FileDownload {
		return nil, &Error{Device: r.Device, ID: r.ID, Err: errors.New("a download needs a file operation with the verb download")}
	}
	return c.perform(ctx, c.plan(r, &download{to: to, meter: newMeter(0, progress)}))
}

// meter counts and hashes the bytes of a copy.
type meter struct {
	sum          hash.Hash
	moved, total int64
	progress     func(done, total int64)
}

func newMeter(total int64, progress func(done, total int64)) meter {
	if progress == nil {
		progress = func(int64, int64) {}
	}
	return meter{sum: sha256.New(), total: total, progress: progress}
}

func (m *meter) add(data []byte) {
	m.sum.Write(data)
	m.moved += int64(len(data))
}

func (m *meter) hash() events.Hash { return events.Hash(m.sum.Sum(nil)) }

func (m *meter) compare(l *link, result *events.Result) error {
	switch {
	case result.File != nil && result.File.Hash == m.hash().String() && result.File.Size == m.moved:
		m.progress(m.moved, m.moved)
		return nil
	case result.Replayed:
		return fmt.Errorf("id %s belongs to an earlier copy, whose bytes are not these: use a new id", result.ID)
	}
	return l.untrusted("its receipt is not for the %d bytes that were copied", m.moved)
}

type upload struct {
	meter
	from   io.Reader
	buffer []byte
	taken  int64
	ended  bool
}

func (u *upload) take(x *exchange, r *reply) error {
	if r.Ack == nil || r.Ack.Bytes < u.taken || r.Ack.Bytes > u.moved {
		return x.conversation.link.unexpected()
	}
	u.taken = r.Ack.Bytes
	u.progress(u.taken, u.total)
	for u.moved < u.total && u.moved-u.taken+events.CopyChunkBytes <= events.CopyWindowBytes {
		data, err := u.read()
		if err != nil {
			return err
		}
		if err := x.send(&events.Call{Chunk: &events.Chunk{Data: data}}); err != nil {
			return err
		}
	}
	if u.moved < u.total || u.ended {
		return nil
	}
	u.ended = true
	return x.send(&events.Call{Chunk: &events.Chunk{Sum: u.hash()}})
}

func (u *upload) read() ([]byte, error) {
	size := min(u.total-u.moved, events.CopyChunkBytes)
	if u.buffer == nil {
		u.buffer = make([]byte, size)
	}
	n, err := io.ReadFull(u.from, u.buffer[:size])
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, explain(errLocalCopy, "the source ended after %d of its %d bytes", u.moved+int64(n), u.total)
	}
	if err != nil {
		return nil, explain(errLocalCopy, "cannot read the source: %w", err)
	}
	u.add(u.buffer[:n])
	return u.buffer[:n], nil
}

func (u *upload) check(l *link, result *events.Result) error {
	for result.Replayed && u.moved < u.total { // nothing was sent, but it must be the same file
		if _, err := u.read(); err != nil {
			return err
		}
	}
	if u.moved < u.total {
		return l.untrusted("its receipt is for an upload that has not been sent")
	}
	return u.compare(l, result)
}

type download struct {
	meter
	to io.Writer
}

func (d *download) take(x *exchange, r *reply) error {
	if r.Chunk == nil {
		return x.conversation.link.unexpected()
	}
	if d.moved == 0 {
		d.total = max(d.total, r.Chunk.Total)
	}
	if _, err := d.to.Write(r.Chunk.Data); err != nil {
		return explain(errLocalCopy, "cannot write the copy: %w", err)
	}
	d.add(r.Chunk.Data)
	d.progress(d.moved, max(d.total, d.moved))
	return x.send(&events.Call{Ack: &events.Ack{Bytes: d.moved}})
}

func (d *download) check(l *link, result *events.Result) error { return d.compare(l, result) }
