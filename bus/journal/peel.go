package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"qalsh/events"
)

// peeled is a stored frame whose sealed bytes are in the clear, after their nonce.
type peeled struct{ prev, before, clear, after []byte }

func (p *peeled) fields() [4]*[]byte { return [4]*[]byte{&p.prev, &p.before, &p.clear, &p.after} }

// peel checks no signature: an archive is verified once it is written.
func peel(k keys, seq uint64, stored []byte) (peeled, error) {
	frame, _, err := events.ParseFrame(stored, k.log)
	if err != nil {
		return peeled{}, damaged(seq, err)
	}
	p := peeled{prev: frame.Prev[:]}
	if p.clear, err = k.sealer.Peel(frame.Sealed, p.prev); err != nil {
		return p, damaged(seq, errWrongKey)
	}
	p.before, p.after, _ = bytes.Cut(stored, frame.Sealed)
	return p, nil
}

func (p *peeled) reseal(k keys) ([]byte, error) {
	sealed, err := k.sealer.Reseal(p.clear, p.prev)
	return slices.Concat(p.before, sealed, p.after), err
}

// appendTo writes each field after its length, as a uvarint.
func (p *peeled) appendTo(block []byte) []byte {
	for _, field := range p.fields() {
		block = append(binary.AppendUvarint(block, uint64(len(*field))), *field...)
	}
	return block
}

// cut is the inverse of appendTo.
func (p *peeled) cut(block []byte) (rest []byte, err error) {
	for _, field := range p.fields() {
		length, n := binary.Uvarint(block)
		if n <= 0 || length > uint64(len(block)-n) {
			return nil, errors.New("a block ends within a frame")
		}
		*field, block = block[n:n+int(length)], block[n+int(length):]
	}
	return block, nil
}
