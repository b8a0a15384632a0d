package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qalsh/events"
	"qalsh/events/receipt"
	"qalsh/projections"
	"qalsh/projections/merkle"
)

// exportPasses over the log: the first finds where the period starts, and the anchorings, which come after what they cover.
const exportPasses = 2

// survey is what must be known of a whole log before any of it is exported.
type survey struct {
	tree   events.Tree // where the export ends
	covers []*events.Cover
	// first is the leaf from which none is withheld: the last before the period that shows where it starts.
	first int64
}

func (l Log) survey(ctx context.Context) (found survey, err error) {
	var (
		frontier merkle.Frontier
		recorded covers
		cosigned []*events.Cover
		begun    = l.filter.Since == 0
		bounded  = l.Secret == nil && l.Checkpoint != ""
	)
	if bounded {
		if found.tree, cosigned, err = l.supplied(); err != nil {
			return found, err
		}
	}
	err = l.eachRecord(ctx, func(record *events.Record, request *projections.Request) error {
		for i := range record.Events {
			if e := &record.Events[i]; e.Cover != nil && (!bounded || e.Cover.Tree.Size <= found.tree.Size) {
				recorded.apply(e)
			}
		}
		if request == nil || request.Leaf == nil || bounded && request.Index >= found.tree.Size {
			return nil
		}
		frontier.Append(request.Leaf.Hash)
		if begun = begun || request.Received >= l.filter.Since; !begun && receipt.Precedes(request.Transcript(), l.filter.Period) {
			found.first = request.Index
		}
		return nil
	})
	if err == nil && bounded && frontier.Head() != found.tree {
		err = fmt.Errorf("the log does not hold the %d entries of its checkpoint", found.tree.Size)
	}
	for _, cover := range cosigned {
		recorded.apply(&events.Event{Kind: events.Covered, Cover: cover})
	}
	found.tree, found.covers = frontier.Head(), recorded.latest()
	return found, err
}

// eachRecord folds the log into requests. A request is nil for a record of the device's own.
func (l Log) eachRecord(ctx context.Context, each func(*events.Record, *projections.Request) error) error {
	var execlog projections.Execlog
	err := l.Commits(ctx, false, func(commit *events.Commit) error {
		for i := range commit.Records {
			request, err := execlog.Apply(&commit.Records[i])
			if err != nil {
				return place{frame: commit.First}.locate(err)
			}
			if err := each(&commit.Records[i], request); err != nil {
				return err
			}
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// exporter turns leaves into lines.
type exporter struct {
	survey
	period   events.Period
	past     bool // a leaf that arrived after the period has been shown
	withheld receipt.Span
	lines    []events.ExportLine
	bytes    int
}

func (l Log) export(ctx context.Context, send func(*events.Reply) error) error {
	if l.Secret == nil && l.Checkpoint == "" {
		return errors.New("there is no signed checkpoint to tie an export to")
	}
	found, err := l.survey(ctx)
	if err != nil {
		return err
	}
	// The anchorings that cover most are worth most.
	slices.SortStableFunc(found.covers, func(a, b *events.Cover) int { return int(a.Tree.Size - b.Tree.Size) })
	found.covers = found.covers[max(0, len(found.covers)-receipt.MaxAnchors):]
	x := &exporter{survey: found, period: l.filter.Period}
	flush := func() error {
		lines := x.lines
		x.lines, x.bytes = nil, 0
		return send(&events.Reply{Exported: lines})
	}
	err = l.eachRecord(ctx, func(_ *events.Record, request *projections.Request) error {
		switch {
		case request == nil || request.Leaf == nil:
			return nil
		case request.Index >= x.tree.Size:
			return errEnough
		}
		if x.add(request); len(x.lines) < batchItems && x.bytes < batchBytes {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	x.cut(x.tree.Size)
	checkpoint := l.Checkpoint
	if l.Secret != nil {
		checkpoint = receipt.SignCheckpoint(l.Secret, x.tree)
	}
	x.lines = append(x.lines, events.ExportLine{Checkpoint: checkpoint})
	return flush()
}

func (x *exporter) add(request *projections.Request) {
	next := request.Index + 1
	// Past the period's end, only what arrived in it and ended late is shown.
	if request.Index < x.first || x.past && !x.period.Holds(request.Received) {
		x.withheld.AddLeaf(request.Leaf.Hash)
	} else {
		x.cut(next)
		x.lines = append(x.lines, events.ExportLine{Transcript: request.Transcript()})
		x.bytes += request.Shown().Weight() + len(request.Output.Stdout) + len(request.Output.Stderr)
		x.past = x.past || receipt.Follows(request.Received, x.period)
	}
	for ; len(x.covers) > 0 && x.covers[0].Tree.Size <= next; x.covers = x.covers[1:] {
		x.cut(next)
		x.lines = append(x.lines, events.ExportLine{Anchor: &x.covers[0].Anchoring})
	}
}

// cut writes out the leaves withheld so far. The next to be withheld would be leaf next.
func (x *exporter) cut(next int64) {
	for _, subtree := range x.withheld.Subtrees {
		x.lines = append(x.lines, events.ExportLine{Withheld: &subtree})
	}
	x.withheld = receipt.Span{End: next}
}
