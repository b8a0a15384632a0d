package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"qalsh/events"
)

const (
	seqBytes  = 8
	markBytes = seqBytes + len(events.Hash{})
)

// mark is a file that says how far the log has got. JetStream cuts a block with
// a bad checksum short in silence, and what is left is a valid chain: the mark
// shows the loss. It is written after the frame's sync and needs none of its
// own, since a power cut can only leave it behind, never ahead. A nil mark
// keeps nothing.
type mark struct{ file *os.File }

func openMark(dir, log string) (*mark, error) {
	file, err := os.OpenFile(filepath.Join(dir, log+".head"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot open the log %s: %w", log, err)
	}
	return &mark{file}, nil
}

func (m *mark) read() (events.Position, error) {
	if m == nil {
		return events.Position{}, nil
	}
	var raw [markBytes]byte
	if _, err := m.file.ReadAt(raw[:], 0); errors.Is(err, io.EOF) {
		return events.Position{}, nil
	} else if err != nil {
		return events.Position{}, err
	}
	return events.Position{Seq: binary.BigEndian.Uint64(raw[:]), Hash: events.Hash(raw[seqBytes:])}, nil
}

func (m *mark) write(at events.Position) error {
	if m == nil {
		return nil
	}
	_, err := m.file.WriteAt(append(binary.BigEndian.AppendUint64(make([]byte, 0, markBytes), at.Seq), at.Hash[:]...), 0)
	return err
}

func (m *mark) close() {
	if m != nil {
		m.file.Close()
	}
}
