// Package audit reads a device's whole log back: as requests, events or totals,
// or to verify, export or replay it. It needs only the log's commits, so it
// works as well on a copy of the frames, with no device present.
package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/projections"
	"qalsh/stages/anchors"
	"qalsh/stages/policy"
)

const (
	progressEvery = 250 * time.Millisecond
	rebuildCache  = "stop the daemon and delete the device's cache folder"
)

// errEnough ends a reading of the log early.
var errEnough = errors.New("read far enough")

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
	Host   policy.Host
}

// Log is a Source that is being read for one order.
type Log struct {
	Source
	filter events.Filter
	// indexes has the requests' leaves, where Commits leaves out all other requests.
	indexes map[events.Ref]int64
}

// Answer carries out an order, and gives send each reply that it calls for.
func (s Source) Answer(ctx context.Context, order *events.AuditOrder, send func(*events.Reply) error) error {
	if err := Check(order); err != nil {
		return err
	}
	l := Log{Source: s, filter: order.Filter}
	l.Commits = wellFormed(s.Commits)
	switch {
	case order.Verify:
		report, err := l.withProgress(1, send).Verify(ctx)
		if err != nil {
			return err
		}
		return send(&events.Reply{Report: report})
	case order.Export:
		return l.withProgress(exportPasses, send).export(ctx, send)
	case order.Replay:
		return l.withProgress(1, send).replay(ctx, order.Draft, send)
	case len(order.Find) > 0:
		absent, err := l.find(ctx, order.Find)
		if absent == nil {
			return err
		}
		return send(&events.Reply{Absent: absent})
	}
	if l.filter.ID != "" && l.State != nil && !order.Follow {
		if err := l.narrow(); err != nil {
			return err
		}
	}
	switch {
	case order.Events:
		return l.Events(ctx, order.Follow, func(rows []events.EventRow) error { return send(&events.Reply{Events: rows}) })
	case order.Totals:
		return l.totals(ctx, send)
	}
	mark, err := l.standing(ctx)
	if err != nil {
		return err
	}
	return l.Rows(ctx, order.Follow, func(rows []events.Row) error {
		if rows = l.matching(rows); len(rows) == 0 {
			return nil
		}
		if err := mark(rows); err != nil {
			return err
		}
		return send(&events.Reply{Rows: rows})
	})
}

// withProgress reports on a task that reads the log so many times.
func (l Log) withProgress(passes uint64, send func(*events.Reply) error) Log {
	commits, frames, told := l.Commits, l.Frames, time.Now()
	var before uint64
	l.Commits = func(ctx context.Context, follow bool, each func(*events.Commit) error) error {
		defer func() { before += frames }()
		return commits(ctx, follow, func(commit *events.Commit) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := each(commit); err != nil || time.Since(told) < progressEvery {
				return err
			}
			told = time.Now()
			return send(&events.Reply{Progress: &events.Progress{Done: before + commit.Last.Seq, Total: passes * frames}})
		})
	}
	return l
}

func (l Log) treeSize(ended *projections.Request) int64 {
	if l.State == nil {
		return ended.Index + 1
	}
	return l.State.Tree.Head().Size
}

// place is a record's, in the log.
type place struct {
	frame uint64
	id    string
}

func (p place) locate(err error) error {
	if p.id == "" {
		return fmt.Errorf("frame %d: %w", p.frame, err)
	}
	return fmt.Errorf("frame %d, request %s: %w", p.frame, text.Quote(p.id), err)
}
