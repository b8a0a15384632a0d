package journal

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"

	"qalsh/events"
	"qalsh/events/identity"
)

// draft is an archive that is being written. A log has at most one, under a
// fixed name, so what a crash leaves behind is overwritten by the next.
type draft struct {
	archive
	keys    keys
	dir     string
	file    *os.File
	encoder *zstd.Encoder
	block   []byte
	index   []byte
	written uint64 // bytes in the file
	taken   int64  // bytes of frames, as they were stored
}

func newDraft(dir string, k keys, first uint64) (d *draft, err error) {
	d = &draft{archive: archive{filepath.Join(dir, archiveDir, k.log+".draft"), first, first - 1}, keys: k, dir: dir}
	if d.encoder, err = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(2*blockBytes), zstd.WithEncoderCRC(false)); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(d.path), 0o700); err != nil {
		return nil, err
	}
	if d.file, err = os.OpenFile(d.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600); err != nil {
		return nil, err
	}
	if err := d.write([]byte(archiveMagic)); err != nil {
		d.discard()
		return nil, err
	}
	d.beginBlock()
	return d, nil
}

func (d *draft) write(data []byte) error {
	d.written += uint64(len(data))
	_, err := d.file.Write(data)
	return err
}

func (d *draft) beginBlock() {
	d.index = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(d.index, d.last+1), d.written)
	d.block = d.block[:0]
}

func (d *draft) add(stored []byte) error {
	frame, err := peel(d.keys, d.last+1, stored)
	if err != nil {
		return err
	}
	d.block, d.last, d.taken = frame.appendTo(d.block), d.last+1, d.taken+int64(len(stored))
	if len(d.block) < blockBytes {
		return nil
	}
	return d.endBlock()
}

func (d *draft) endBlock() error {
	if len(d.block) == 0 {
		return nil
	}
	index := blockIndex(d.index)
	err := d.write(d.keys.sealer.Seal(d.encoder.EncodeAll(d.block, nil), d.bind(d.keys, index.first(index.entries()-1))))
	d.beginBlock()
	return err
}

// finish syncs the file, verifies it, and only then gives it an archive's name.
func (d *draft) finish(ctx context.Context, cores int) (span, error) {
	if err := d.endBlock(); err != nil {
		return span{}, err
	}
	index := d.keys.sealer.Seal(d.index, d.bind(d.keys, 0))
	if err := errors.Join(d.write(binary.BigEndian.AppendUint32(index, uint32(len(index)))), d.file.Sync()); err != nil {
		return span{}, err
	}
	held, err := d.verify(ctx, d.keys, cores)
	if err != nil {
		return held, err
	}
	final := archiveAt(d.dir, d.keys.log, d.first, d.last)
	if err := os.Rename(d.path, final.path); err != nil {
		return held, err
	}
	return held, final.syncName()
}

// discard does nothing to a draft that is finished, as long as no other has been started.
func (d *draft) discard() {
	d.file.Close()
	os.Remove(d.path)
}

// span is the part of a chain that follows one position and ends at another.
type span struct{ after, end events.Position }

// verify reads the file as any reader would, and checks each frame's signature
// and link. That shows that it holds the bytes that the writer signed.
func (a archive) verify(ctx context.Context, k keys, cores int) (held span, err error) {
	err = inOrder(a.scan(k, a.first, a.last), a.first, cores, oneByOne(k.check), func(frame opened) error {
		if held.end.Seq == 0 {
			held.after = events.Position{Seq: a.first - 1, Hash: frame.Prev}
			held.end = held.after
		}
		if err := frame.Follows(held.end); err != nil {
			return damaged(held.end.Seq+1, err)
		}
		held.end = frame.at
		return ctx.Err()
	})
	return held, err
}

// syncName makes the file's name, and its folder's, outlast a power cut.
func (a archive) syncName() error {
	folder := filepath.Dir(a.path)
	return errors.Join(identity.SyncFolder(folder), identity.SyncFolder(filepath.Dir(folder)))
}
