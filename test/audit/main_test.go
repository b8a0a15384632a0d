// Package audit_test audits the log of a real device: as it is, and as its owner might forge it.
package audit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/bus/client"
	"qalsh/bus/journal"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections/merkle"
	"qalsh/stages/audit"
	"qalsh/test/rig"
)

const (
	secret      = "hunter2-masked"
	firstPolicy = `workdir: /
cost_cents: 2
allow_env: [TOKEN]
allowed_commands:
  - [echo]
  - {argv: [uname], cost_cents: 0, approval_mode: manual, async: true}
`
)

// history is a device's sealed log, with all the keys that its owner has.
type history struct {
	device *identity.Secret
	frames [][]byte
}

var (
	binary  func() (string, error)
	genuine func() (*history, error)
)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "audit")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = sync.OnceValues(func() (string, error) { return rig.Build(dir, rig.Race) })
	genuine = sync.OnceValues(func() (*history, error) { return record(filepath.Join(dir, "home")) })
	m.Run()
}

// record ends the requests one, two, no, line, three, late and four, in that order. late arrives just after line.
func record(dir string) (_ *history, err error) {
	path, err := binary()
	if err != nil {
		return nil, err
	}
	home := rig.Home{Binary: path, Dir: dir}
	device, err := home.Serve("box", firstPolicy)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, device.Stop()) }()
	if err := device.Pair(home, "me", "--credit", "500", "--operator"); err != nil {
		return nil, err
	}
	caller, err := home.Client("me")
	if err != nil {
		return nil, err
	}
	defer caller.Close()
	operator, err := caller.Operator("box")
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	do := func(id string, action events.Action) {
		_, failure := caller.Do(ctx, client.Request{Device: "box", ID: id, Action: action})
		err = errors.Join(err, failure)
		time.Sleep(2 * time.Millisecond) // durations are whole milliseconds
	}
	echo := func(word string) { do(word, events.Action{Argv: []string{"echo", word}}) }
	echo("one")
	echo("two")
	do("no", events.Action{Argv: []string{"rm", "x"}})
	do("line", events.Action{Line: "TOKEN=" + secret + " echo line"})
	do("late", events.Action{Argv: []string{"uname"}, Async: true})
	echo("three")
	err = errors.Join(err, operator.Decide(ctx, "late", true))
	_, failure := caller.WaitJob(ctx, "box", "late")
	err = errors.Join(err, failure, device.SetPolicy(strings.Replace(firstPolicy, "cost_cents: 2", "cost_cents: 5", 1)))
	echo("four")

	h := &history{}
	h.device, failure = identity.Home(dir).Load(identity.Device, "box")
	return h, errors.Join(err, failure, operator.Frames(ctx, func(stored []byte) error { h.frames = append(h.frames, stored); return nil }))
}

// copyOf returns the genuine history, for a test to change.
func copyOf(t *testing.T) *history {
	h, err := genuine()
	must(t, err)
	return &history{h.device, slices.Clone(h.frames)}
}

func (h *history) decode(_ context.Context, _ bool, each func(*events.Commit) error) error {
	frames := func(yield func([]byte, error) bool) {
		for _, stored := range h.frames {
			if !yield(stored, nil) {
				return
			}
		}
	}
	return journal.Decode(frames, "execlog", h.device.SignKey(), identity.NewSealer(h.device.Derive("log")), each)
}

func (h *history) records(t *testing.T) (all forged) {
	must(t, h.decode(t.Context(), false, func(commit *events.Commit) error { all = append(all, commit.Records...); return nil }))
	return all
}

// source is the log as an archive has it: frames and the last checkpoint, with no device.
func (h *history) source(t *testing.T) audit.Source {
	var tree merkle.Frontier
	for _, record := range copyOf(t).records(t) {
		for _, leaf := range record.Leaves() {
			tree.Append(leaf)
		}
	}
	return audit.Source{Device: "box", Key: h.device.SignKey(), Commits: h.decode, Checkpoint: receipt.SignCheckpoint(h.device, tree.Head())}
}

// forged is a log's records as the owner could write them again, in frames that are properly signed.
type forged []events.Record

func (f forged) source(t *testing.T) audit.Source {
	source := copyOf(t).source(t)
	source.Commits = func(_ context.Context, _ bool, each func(*events.Commit) error) error {
		for i := range f {
			record, err := codec.Decode[events.Record](codec.Encode(&f[i]))
			if err == nil {
				err = each(&events.Commit{First: uint64(i + 1), Last: events.Position{Seq: uint64(i + 1)}, Records: []events.Record{*record}})
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return source
}

func (f forged) event(id string, kind events.Kind) (last *events.Event) {
	for _, record := range f {
		for i := range record.Events {
			if record.Ref.ID == id && record.Events[i].Kind == kind {
				last = &record.Events[i]
			}
		}
	}
	return last
}

func (f forged) arrival(id string) events.Time { return f.event(id, events.Received).At }

// ask merges all of an order's replies into one.
func ask(t *testing.T, source audit.Source, order events.AuditOrder) (all events.Reply, err error) {
	err = source.Answer(t.Context(), &order, func(r *events.Reply) error {
		r.Rows, r.Events, r.Totals = append(all.Rows, r.Rows...), append(all.Events, r.Events...), append(all.Totals, r.Totals...)
		r.Exported, r.Changes = append(all.Exported, r.Exported...), append(all.Changes, r.Changes...)
		all = *r
		return nil
	})
	if strings.Contains(string(codec.Encode(&all))+fmt.Sprint(err), secret) {
		t.Errorf("a masked value leaks from %+v", order)
	}
	return all, err
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func failsWith(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want an error with %q", err, word)
		}
	}
}
