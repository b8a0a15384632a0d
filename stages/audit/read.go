package audit

import (
	"context"
	"fmt"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/projections"
)

// A batch ends at either bound, and whenever the reader has caught up with the log.
const (
	batchItems = 256
	batchBytes = 256 << 10
)

// Rows gives send every ended request, in the order of the tree.
func (l Log) Rows(ctx context.Context, follow bool, send func([]events.Row) error) error {
	var waiting awaitingHub
	err := inBatches(ctx, l, follow, send, func(_ *events.Commit, record *events.Record, request *projections.Request) ([]events.Row, int) {
		if request == nil || request.Leaf == nil {
			return waiting.settle(record)
		}
		row := events.Row{Transcript: *request.Transcript(), Index: request.Index, TreeSize: l.treeSize(request)}
		var known bool
		row.Paid, known = l.paid(ctx, request, record)
		return waiting.add(row, request.Shown().Weight()+len(request.Output.Stdout)+len(request.Output.Stderr), known)
	})
	if err != nil {
		return err
	}
	return waiting.flush(send)
}

// Events gives send every event, without the values that only the sealed log may hold.
func (l Log) Events(ctx context.Context, follow bool, send func([]events.EventRow) error) error {
	return inBatches(ctx, l, follow, send, l.picked(func(commit *events.Commit, record *events.Record, request *projections.Request) (rows []events.EventRow, bytes int) {
		for i := range record.Events {
			e := &record.Events[i]
			row := events.EventRow{Frame: commit.First, At: e.At, ID: record.Ref.ID, Stage: e.Stage(), Kind: e.Kind, Detail: detail(e, request)}
			if e.Settlement != nil {
				row.ID = e.Settlement.Hold.ID
			}
			if request != nil {
				row.Caller = request.Arrival.CallerName
				row.Elapsed = int64(e.At - request.Received)
			}
			rows, bytes = append(rows, row), bytes+len(row.Detail)
		}
		return rows, bytes
	}))
}

func inBatches[T any](
	ctx context.Context, l Log, follow bool, send func([]T) error,
	itemsOf func(*events.Commit, *events.Record, *projections.Request) (items []T, bytes int),
) error {
	var (
		execlog projections.Execlog
		batch   []T
		size    int
	)
	flush := func() error {
		if len(batch) == 0 {
			return nil
		}
		full := batch
		batch, size = nil, 0
		return send(full)
	}
	err := l.Commits(ctx, follow, func(commit *events.Commit) error {
		for i := range commit.Records {
			request, err := execlog.Apply(&commit.Records[i])
			if err != nil {
				return fmt.Errorf("frame %d: %w", commit.First, err)
			}
			if request != nil && l.indexes != nil {
				request.Index = l.indexes[request.Ref]
			}
			items, bytes := itemsOf(commit, &commit.Records[i], request)
			batch, size = append(batch, items...), size+bytes
			if len(batch) >= batchItems || size >= batchBytes {
				if err := flush(); err != nil {
					return err
				}
			}
		}
		if follow && (l.State == nil || commit.Last.Seq >= l.State.Position().Seq) {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

const maxDetailBytes = 2000

func detail(e *events.Event, request *projections.Request) string {
	return text.Clip(text.SanitiseFile(describe(e, request)), maxDetailBytes)
}

func describe(e *events.Event, request *projections.Request) string {
	switch {
	case e.Arrival != nil:
		return request.Shown().String()
	case e.Ruling != nil:
		return fmt.Sprintf("%s; policy %.12s", strings.Join(e.Ruling.Rules, ", "), e.Ruling.Policy)
	case e.Price != nil:
		return fmt.Sprintf("%d¢ at most, within %s", e.Price.Quoted(), e.Price.Limit.Duration())
	case e.Approval != nil:
		return "by " + e.Approval.By
	case e.HubHold != nil, e.Claim != nil, e.Settlement != nil, e.Notice != nil:
		return describeFleet(e)
	case e.Entry != nil:
		return fmt.Sprintf("%s %d¢, %s to %s", e.Entry.Kind, e.Entry.Cents, e.Entry.From, e.Entry.To)
	case e.Kind == events.Held || e.Kind == events.Settled:
		return "0¢"
	case e.Kind == events.Expanded:
		return fmt.Sprintf("%s with %d arguments (sealed)", text.Quote(e.Argv[0]), len(e.Argv)-1)
	case e.Outcome != nil && e.Outcome.Refusal != nil:
		return e.Outcome.Refusal.Message
	case e.Outcome != nil:
		return fmt.Sprintf("%s, exit status %d, after %s", e.Outcome.Status, e.Outcome.ExitStatus(), e.Outcome.Duration.Duration())
	case e.Output != nil:
		return fmt.Sprintf("%d bytes of stdout, %d of stderr", len(e.Output.Stdout), len(e.Output.Stderr))
	case e.Leaf != nil:
		return fmt.Sprintf("leaf %d, transcript %s", request.Index, e.Leaf.Hash)
	case e.Policy != nil && e.Policy.Error != "":
		return fmt.Sprintf("%s does not load: %s", e.Policy.Hash, e.Policy.Error)
	case e.Policy != nil:
		return fmt.Sprintf("%s from %s", e.Policy.Hash, e.Policy.Path)
	case e.Member != nil:
		return describeMember(e)
	case e.Cover != nil:
		return fmt.Sprintf("%d leaves; %s", e.Cover.Tree.Size, &e.Cover.Anchoring)
	case e.Flood != nil:
		return fmt.Sprintf("%d messages from %s turned away", e.Flood.Count, e.Flood.Caller)
	}
	return ""
}

func describeMember(e *events.Event) string {
	who := "agent " + e.Member.Name
	if e.Member.Operator {
		who = "operator " + e.Member.Name
	}
	if e.Kind == events.Paired {
		return who + ", key " + e.Member.Keys.Sign.Fingerprint()
	}
	return who + ", by " + e.Member.By
}
