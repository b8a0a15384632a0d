package audit

import (
	"context"
	"time"

	"qalsh/events"
	"qalsh/projections"
)

const (
	// settleWait is how long after its run a row waits for the hub's answer to its claim.
	settleWait = 2 * time.Second
	settlePoll = 5 * time.Millisecond
	// maxAwaitingBytes bounds the rows that are held back, each counted with rowBytes more than its text.
	maxAwaitingBytes = 64 << 20
	rowBytes         = 1 << 10
)

// paid says whether the request that a record ends was paid for. The hub's
// settlement comes later in the log, so without the device's state it is not yet known.
func (l Log) paid(ctx context.Context, request *projections.Request, end *events.Record) (paid, known bool) {
	if !request.AtHub || request.Outcome.Cost == 0 {
		return request.Paid(), true
	}
	if l.State == nil {
		return false, false
	}
	ended := end.Events[len(end.Events)-1].At
	ctx, cancel := context.WithTimeout(ctx, min(settleWait, time.Until(ended.Add(settleWait).Std())))
	defer cancel()
	for {
		if settled, paid, _ := l.State.PaidAtHub(request.Ref); settled || ctx.Err() != nil {
			return paid, true
		}
		time.Sleep(settlePoll)
	}
}

// awaitingHub holds rows back, in order, behind the first whose settlement has yet to be read.
type awaitingHub struct {
	rows      []*heldRow
	bytes     int
	unsettled map[events.Ref]*heldRow
}

type heldRow struct {
	events.Row
	weight int
}

func (r *heldRow) ref() events.Ref {
	return events.Ref{Caller: r.Transcript.Request.Body.Caller, ID: r.Transcript.Request.Body.ID}
}

// add and settle return the rows that need wait no longer, and their weight.
func (a *awaitingHub) add(row events.Row, weight int, known bool) ([]events.Row, int) {
	held := &heldRow{row, weight}
	if !known {
		if a.unsettled == nil {
			a.unsettled = map[events.Ref]*heldRow{}
		}
		a.unsettled[held.ref()] = held
	}
	a.rows, a.bytes = append(a.rows, held), a.bytes+weight+rowBytes
	return a.release()
}

func (a *awaitingHub) settle(record *events.Record) ([]events.Row, int) {
	for i := range record.Events {
		if s := record.Events[i].Settlement; s != nil && a.unsettled[s.Hold.Ref()] != nil {
			held := a.unsettled[s.Hold.Ref()]
			held.Paid = s.Captured == held.Transcript.Cost
			delete(a.unsettled, s.Hold.Ref())
		}
	}
	return a.release()
}

// release stops at about a batch. The rest follow with later records, or at the end.
func (a *awaitingHub) release() (rows []events.Row, weight int) {
	for len(a.rows) > 0 && len(rows) < batchItems && weight < batchBytes {
		first := a.rows[0]
		if a.unsettled[first.ref()] == first {
			if a.bytes <= maxAwaitingBytes {
				break
			}
			delete(a.unsettled, first.ref())
		}
		a.rows[0], a.rows, a.bytes = nil, a.rows[1:], a.bytes-first.weight-rowBytes
		rows, weight = append(rows, first.Row), weight+first.weight
	}
	return rows, weight
}

// flush ends a log. What is unsettled then is unpaid, as far as the log says.
func (a *awaitingHub) flush(send func([]events.Row) error) error {
	clear(a.unsettled)
	for len(a.rows) > 0 {
		rows, _ := a.release()
		if err := send(rows); err != nil {
			return err
		}
	}
	return nil
}
