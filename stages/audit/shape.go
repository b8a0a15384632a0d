package audit

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
)

type commitSource = func(ctx context.Context, follow bool, each func(*events.Commit) error) error

// wellFormed refuses records that no pipeline writes, on which a fold would panic.
// A frame's signature shows only who wrote it, and that is who is being audited.
func wellFormed(commits commitSource) commitSource {
	return func(ctx context.Context, follow bool, each func(*events.Commit) error) error {
		concluded := map[events.Ref]bool{} // requests that have an outcome, and no leaf yet
		return commits(ctx, follow, func(commit *events.Commit) error {
			for i := range commit.Records {
				if err := checkShape(&commit.Records[i], concluded); err != nil {
					return place{commit.First, commit.Records[i].Ref.ID}.locate(err)
				}
			}
			return each(commit)
		})
	}
}

func checkShape(record *events.Record, concluded map[events.Ref]bool) error {
	if len(record.Events) == 0 || record.Stray && record.Events[0].Kind != events.Received {
		return errors.New("its record lacks its first event")
	}
	earlier := !record.Stray && concluded[record.Ref]
	outcome, leaves := earlier, 0
	for i := range record.Events {
		e := &record.Events[i]
		if !complete(e) || record.Ref.ID == "" && (e.Arrival != nil || e.Leaf != nil) {
			return fmt.Errorf("its %.40q event is malformed", e.Kind)
		}
		if outcome = outcome || e.Outcome != nil; e.Leaf != nil {
			if leaves++; !outcome || leaves > 1 {
				return errors.New("it must have an outcome, and then one leaf")
			}
		}
	}
	switch {
	case record.Stray:
	case leaves > 0:
		delete(concluded, record.Ref)
	case outcome:
		concluded[record.Ref] = true
	}
	return nil
}

func complete(e *events.Event) bool {
	is := func(kind events.Kind) bool { return e.Kind == kind }
	return is(events.Received) == (e.Arrival != nil) && is(events.Quoted) == (e.Price != nil) &&
		(is(events.Finished) || is(events.Rejected)) == (e.Outcome != nil) && is(events.Sanitised) == (e.Output != nil) &&
		is(events.Anchored) == (e.Leaf != nil) && is(events.Expanded) == (len(e.Argv) > 0)
}
