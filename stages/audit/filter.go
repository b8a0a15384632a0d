package audit

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"qalsh/events"
	"qalsh/events/line"
	"qalsh/projections"
)

// Check refuses an order whose parts do not go together. It names them by their flags.
func Check(order *events.AuditOrder) error {
	f := &order.Filter
	tasks := slices.DeleteFunc([]bool{order.Events, order.Totals, order.Verify, order.Export, order.Replay, len(order.Find) > 0}, func(set bool) bool { return !set })
	switch {
	case order.Verify && (order.Follow || order.Events):
		return errors.New("--verify checks all that is in the log now, and takes neither --follow nor --events")
	case order.Export && !onlyTime(f):
		return errors.New("an export proves that nothing is missing, so its only filters are --since and --until")
	case (order.Verify || order.Replay) && (!onlyTime(f) || f.Period != events.Period{}):
		return errors.New("--verify and --replay cover the whole log, and take no filter")
	case len(tasks) > 1:
		return errors.New("choose one of --events (or --id), --totals, --verify, --export and --replay")
	case order.Follow && len(tasks) > 0 && !order.Events:
		return errors.New("--follow goes with requests and events, and not with --totals, --export or --replay")
	case order.Draft != nil && !order.Replay:
		return errors.New("--policy is for --replay")
	case order.Events && f.Unpaid:
		return errors.New("--unpaid lists requests; give one's id to --id for its events")
	case f.Until != 0 && f.Until <= f.Since:
		return errors.New("--until must be later than --since")
	}
	return nil
}

func onlyTime(f *events.Filter) bool { return reflect.DeepEqual(*f, events.Filter{Period: f.Period}) }

// Matches applies a filter to an ended request.
func Matches(f *events.Filter, t *events.Transcript, paid bool) bool {
	return matchesArrival(f, t.Request.Body.ID, t.CallerName, t.Received, &t.Action) && among(f.Statuses, t.Status) && (!f.Unpaid || !paid)
}

func matchesArrival(f *events.Filter, id, caller string, at events.Time, shown *events.Action) bool {
	return (f.ID == "" || f.ID == id) && f.Holds(at) && among(f.Callers, caller) &&
		(len(f.Programs) == 0 || slices.ContainsFunc(programs(shown), f.NamesProgram))
}

func among[T comparable](wanted []T, value T) bool {
	return len(wanted) == 0 || slices.Contains(wanted, value)
}

// programs returns the first word of each command. A file operation counts as file-read, file-write and so on.
func programs(shown *events.Action) (names []string) {
	switch {
	case shown.File != nil:
		return []string{"file-" + string(shown.File.Verb)}
	case len(shown.Argv) > 0:
		return shown.Argv[:1]
	}
	for _, words := range line.Split(shown.Line) {
		if len(words) > 0 {
			names = append(names, words[0])
		}
	}
	return names
}

// matching drops the rows that the filter does not pick.
func (l Log) matching(rows []events.Row) []events.Row {
	return slices.DeleteFunc(rows, func(row events.Row) bool { return !Matches(&l.filter, &row.Transcript, row.Paid) })
}

type eventsOf = func(*events.Commit, *events.Record, *projections.Request) (rows []events.EventRow, bytes int)

// picked applies the filter to events. Those of a request wait for its end, if its status matters.
// The device's own belong to no request, so only a filter of time leaves them in.
func (l Log) picked(all eventsOf) eventsOf {
	f, timeOnly := &l.filter, onlyTime(&l.filter)
	waiting := map[*projections.Request][]events.EventRow{}
	return func(commit *events.Commit, record *events.Record, request *projections.Request) ([]events.EventRow, int) {
		switch {
		case request == nil && timeOnly && f.Holds(record.Events[0].At):
			return all(commit, record, nil)
		case request == nil || !matchesArrival(f, request.Ref.ID, request.Arrival.CallerName, request.Received, request.Shown()):
			return nil, 0
		}
		rows, bytes := all(commit, record, request)
		if len(f.Statuses) == 0 {
			return rows, bytes
		}
		if rows = append(waiting[request], rows...); request.Leaf == nil {
			waiting[request] = rows
			return nil, 0
		}
		if delete(waiting, request); !among(f.Statuses, request.Outcome.Status) {
			return nil, 0
		}
		return rows, bytes
	}
}

// narrow has the log read only the commits that the index lists for the filter's id.
func (l *Log) narrow() error {
	trails, err := l.State.Trails(l.filter.ID)
	if err != nil {
		return err
	}
	var firsts []uint64
	indexes, read := map[events.Ref]int64{}, l.Read
	for _, trail := range trails {
		indexes[trail.Ref], firsts = trail.Index, append(firsts, trail.Commits...)
	}
	slices.Sort(firsts)
	firsts = slices.Compact(firsts)
	l.indexes, l.Commits = indexes, wellFormed(func(ctx context.Context, _ bool, each func(*events.Commit) error) error {
		for _, first := range firsts {
			commit, err := read(ctx, first)
			if err != nil {
				return err
			}
			commit.Records = slices.DeleteFunc(commit.Records, func(record events.Record) bool {
				_, wanted := indexes[record.Ref]
				return !wanted || record.Stray
			})
			if err := each(commit); err != nil {
				return err
			}
		}
		return nil
	})
	return nil
}
