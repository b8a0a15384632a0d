// Package audit reads a device's whole log back: as requests, events or totals,
// or to verify, export or replay it. It needs only the log's commits, so it
// works as well on a copy of the frames, with no device present.
package audit

import (
	"context"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/projections"
	"qalsh/stages/anchors"
)

// Source is a device's log. Device, Key and Commits are required.
type Source struct {
	Device string
	Key    identity.Key
	// Commits gives each every commit from the first, once its frames have been
	// checked, as journal.Decode does. An audit may call it more than once.
	Commits func(ctx context.Context, follow bool, each func(*events.Commit) error) error
	// Frames is about how many frames there are, for showing progress.
	Frames uint64

	// Checkpoint is one that the device signed, with any cosignatures. Without
	// Secret, a verification must find its tree in the log, and an export ends at it.
	Checkpoint string
	// Witnesses are the verifier keys of those who cosigned Checkpoint.
	Witnesses []string
	// Anchors say where to ask about the log's anchorings.
	Anchors []anchors.Spec

	// The device itself has these too. Read returns the commit that starts at a frame.
	Secret *identity.Secret
	State  *projections.State
	Read   func(ctx context.Context, first uint64) (*events.Commit, error)
}

// Log is a Source that is being read.
type Log struct{ Source }

// Answer carries out an order, and gives send each reply that it calls for.
func (s Source) Answer(ctx context.Context, order *events.AuditOrder, send func(*events.Reply) error) error {
	l := Log{s}
	switch {
	case order.Verify:
		report, err := l.Verify(ctx)
		if err != nil {
			return err
		}
		return send(&events.Reply{Report: report})
	case order.Events:
		return l.Events(ctx, order.Follow, func(rows []events.EventRow) error { return send(&events.Reply{Events: rows}) })
	}
	return l.Rows(ctx, order.Follow, func(rows []events.Row) error { return send(&events.Reply{Rows: rows}) })
}

func (l Log) treeSize(ended *projections.Request) int64 {
	if l.State == nil {
		return ended.Index + 1
	}
	return l.State.Tree.Head().Size
}
