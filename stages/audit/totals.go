package audit

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
)

const (
	// maxGroups bounds what callers who invent programs can make totals hold.
	// Beyond it, a caller's new commands are summed as otherCommands.
	maxGroups       = 10_000
	maxCommandBytes = 100
	otherCommands   = "(other)"
)

type group struct{ caller, command string }

// Totals sums requests by caller and command. The zero value is ready to use.
type Totals struct{ groups map[group]events.Total }

// Add counts an ended request. A line's command is its programs, in order.
func (s *Totals) Add(t *events.Transcript, paid bool) {
	if s.groups == nil {
		s.groups = map[group]events.Total{}
	}
	key := group{t.CallerName, strings.Clone(text.Clip(strings.Join(programs(&t.Action), ", "), maxCommandBytes))}
	if _, known := s.groups[key]; !known && len(s.groups) >= maxGroups {
		key.command = otherCommands
	}
	total := s.groups[key]
	total.Caller, total.Command = key.caller, key.command
	total.Requests++
	total.Cents += t.Cost
	total.Duration += t.Duration
	if !paid {
		total.Unpaid += t.Cost
	}
	if t.Status == events.Refused {
		total.Refusals++
	} else if t.ExitStatus() != 0 {
		total.Failures++
	}
	s.groups[key] = total
}

// Sorted returns the totals by caller, and then by command.
func (s *Totals) Sorted() []events.Total {
	return slices.SortedFunc(maps.Values(s.groups), func(a, b events.Total) int {
		return cmp.Or(cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Command, b.Command))
	})
}

func (l Log) totals(ctx context.Context, send func(*events.Reply) error) error {
	var totals Totals
	err := l.Rows(ctx, false, func(rows []events.Row) error {
		rows = l.matching(rows)
		for i := range rows {
			totals.Add(&rows[i].Transcript, rows[i].Paid)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(totals.Sorted(), batchItems) {
		if err := send(&events.Reply{Totals: batch}); err != nil {
			return err
		}
	}
	return nil
}
