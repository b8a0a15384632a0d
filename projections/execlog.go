package projections

import (
	"fmt"

	"qalsh/events"
)

// Execlog folds a whole log, from its first record, into requests. It keeps
// only those that have not ended. The zero value is ready to use.
type Execlog struct {
	open   map[events.Ref]*Request
	leaves int64
}

// Apply folds a record. It returns the record's request, which has a Leaf if
// this record ended it, or nil for a record of the device's own.
func (l *Execlog) Apply(record *events.Record) (*Request, error) {
	if record.Ref.ID == "" {
		return nil, nil
	}
	request := l.open[record.Ref]
	begins := record.Events[0].Kind == events.Received
	switch {
	case record.Stray || request == nil && begins:
		request = &Request{Ref: record.Ref}
	case request == nil:
		return nil, fmt.Errorf("request %s goes on, but it never began or has ended", record.Ref.ID)
	case begins:
		return nil, fmt.Errorf("request %s begins twice", record.Ref.ID)
	}
	for i := range record.Events {
		request.Apply(&record.Events[i])
	}
	if request.Leaf != nil {
		request.Index = l.leaves
		l.leaves++
	}
	switch {
	case record.Stray:
	case request.Leaf != nil:
		delete(l.open, record.Ref)
	case l.open == nil:
		l.open = map[events.Ref]*Request{record.Ref: request}
	default:
		l.open[record.Ref] = request
	}
	return request, nil
}

// Open counts the requests that have begun and not ended.
func (l *Execlog) Open() int { return len(l.open) }
