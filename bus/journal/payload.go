package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"qalsh/events"
	"qalsh/events/codec"
)

const lengthBytes = 4

// queued is a record on its way into a commit.
type queued struct {
	record  events.Record
	encoded []byte
	leaves  []events.Hash
	ticket  *Ticket // on the last record of an Append
}

func (q *queued) size() int { return lengthBytes + len(q.encoded) }

// encodeRecord refuses what no replay could read back. Records are decoded one
// by one, so codec's bounds apply to each, however many share a commit.
func encodeRecord(record *events.Record) (queued, error) {
	q := queued{record: *record, encoded: codec.Encode(record), leaves: record.Leaves()}
	switch {
	case q.size() > events.MaxCommitBytes:
		return q, fmt.Errorf("%w: it has %d bytes, and the limit is %d", ErrTooLarge, q.size(), events.MaxCommitBytes)
	case len(q.leaves) > events.MaxFrameLeaves:
		return q, fmt.Errorf("%w: it has %d leaves, and the limit is %d", ErrTooLarge, len(q.leaves), events.MaxFrameLeaves)
	case len(q.encoded) > min(codec.MaxContainers, codec.MaxValues): // a shorter one has too few bytes to pass either
		if _, err := codec.Decode[struct{}](q.encoded); err != nil {
			return q, fmt.Errorf("%w: %w", ErrTooLarge, err)
		}
	}
	return q, nil
}

func encodeRecords(records []events.Record) (batch []queued, size int, err error) {
	batch = make([]queued, len(records))
	for i := range records {
		if batch[i], err = encodeRecord(&records[i]); err != nil {
			return nil, 0, err
		}
		size += batch[i].size()
	}
	return batch, size, nil
}

// fitting counts the records at the front of a queue that make the next commit:
// those that fit one frame, or else the first alone.
func fitting(queue []queued) (count, size int) {
	leaves := 0
	for i := range queue {
		leaves += len(queue[i].leaves)
		if i > 0 && (size+queue[i].size() > events.MaxFramePayload || leaves > events.MaxFrameLeaves) {
			return i, size
		}
		size += queue[i].size()
	}
	return len(queue), size
}

func pack(batch []queued, size int) (payload []byte, leaves []events.Hash, records []events.Record) {
	payload, records = make([]byte, 0, size), make([]events.Record, len(batch))
	for i := range batch {
		payload = binary.BigEndian.AppendUint32(payload, uint32(len(batch[i].encoded)))
		payload = append(payload, batch[i].encoded...)
		leaves = append(leaves, batch[i].leaves...)
		records[i] = batch[i].record
	}
	return payload, leaves, records
}

// unpack is the inverse of pack.
func unpack(payload []byte, leaves []events.Hash) ([]events.Record, error) {
	var records []events.Record
	var found []events.Hash
	for len(payload) > 0 {
		if len(payload) < lengthBytes || uint64(binary.BigEndian.Uint32(payload)) > uint64(len(payload)-lengthBytes) {
			return nil, errors.New("its last record is cut short")
		}
		end := lengthBytes + int(binary.BigEndian.Uint32(payload))
		record, err := codec.Decode[events.Record](payload[lengthBytes:end])
		if err != nil {
			return nil, err
		}
		records, found, payload = append(records, *record), append(found, record.Leaves()...), payload[end:]
	}
	if !slices.Equal(found, leaves) {
		return nil, errors.New("its leaves are not those of its records")
	}
	return records, nil
}
