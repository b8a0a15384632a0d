package audit_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/projections"
)

var replay = events.AuditOrder{Replay: true}

func TestADraftListsWhatItWouldChange(t *testing.T) {
	order := replay
	order.Draft = &events.PolicyChange{Path: "/draft.yaml", Text: "workdir: /\ncost_cents: 2\nallowed_commands: [[echo], [rm, x], {argv: [uname], cost_cents: 0, async: true}]\n"}
	reply, err := ask(t, copyOf(t).source(t), order)
	must(t, err)
	var got []string
	for _, change := range reply.Changes {
		got = append(got, fmt.Sprintf("%s: %s > %s", change.ID, change.Was, change.Now))
	}
	want := []string{
		"no: refused (not_allowed) > admitted at 2¢", "line: admitted at 2¢ > refused (variable_not_allowed)",
		"late: admitted at 0¢ with approval > admitted at 0¢", "four: admitted at 5¢ > admitted at 2¢",
	}
	if r := reply.Replayed; !slices.Equal(got, want) || r.Followed != 7 || r.Changed != 4 || len(r.Compared) > 0 {
		t.Errorf("got %q, %+v", got, r)
	}
}

func TestADecisionThatThePolicyDoesNotGiveIsCaught(t *testing.T) {
	for name, c := range map[string]struct {
		forge func(forged)
		want  []string
	}{
		"price":    {func(f forged) { f.event("two", events.Quoted).Price.Flat = 1 }, []string{"request two", "at 1¢", "at 2¢"}},
		"admitted": {func(f forged) { f.event("two", events.Received).Arrival.Request.Action.Argv[0] = "rm" }, []string{"request two", "refused (not_allowed)"}},
		"refused":  {func(f forged) { f.event("no", events.Received).Arrival.Request.Action.Argv[0] = "echo" }, []string{"request no", "admitted"}},
		"approval": {func(f forged) {
			*f.event("late", events.Approved), *f.event("late", events.Parked) = events.Event{Kind: events.Scanned}, events.Event{Kind: events.Scanned}
		}, []string{"request late", "with approval"}},
		"unlogged policy": {func(f forged) { f.event("two", events.Whitelisted).Ruling.Policy[0]++ }, []string{"request two", "does not hold"}},
		"policy's text":   {func(f forged) { f.event("", events.PolicyChanged).Policy.Text += "#" }, []string{"does not have its hash"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := copyOf(t).records(t)
			c.forge(f)
			_, err := ask(t, f.source(t), replay)
			failsWith(t, err, c.want...)
		})
	}
}

func TestWhatDependedOnAChatIsLeftInDoubt(t *testing.T) {
	f := copyOf(t).records(t)
	f.event("no", events.Received).Arrival.Request.Action = events.Action{Line: "echo x", Chat: "c"}
	reply, err := ask(t, f.source(t), replay)
	must(t, err)
	if r := reply.Replayed; r.Followed != 6 || r.Undecided != 1 || len(reply.Changes) != 1 || !strings.Contains(reply.Changes[0].Doubt, "chat") {
		t.Errorf("got %+v, %+v", r, reply.Changes)
	}
}

func TestLiveStateThatIsNotTheLogsIsCaught(t *testing.T) {
	for want, change := range map[string]func(forged){
		"":                   func(forged) {},
		"tree":               func(f forged) { f.event("two", events.Anchored).Leaf.Hash[0]++ },
		"balances and holds": func(f forged) { f.event("", events.Booked).Entry.Cents++ },
		"members":            func(f forged) { f.event("", events.Paired).Member.Operator = false },
		"request index": func(f forged) {
			f[slices.IndexFunc(f, func(r events.Record) bool { return r.Ref.ID == "no" })].Ref.ID = "other"
		},
	} {
		live, err := projections.Scratch()
		must(t, err)
		folded := copyOf(t).records(t)
		change(folded)
		must(t, folded.source(t).Commits(context.Background(), false, live.Apply))
		source := copyOf(t).records(t).source(t)
		source.State = live
		reply, err := ask(t, source, replay)
		if must(t, live.Close()); want != "" {
			failsWith(t, err, "in its "+want)
		} else if must(t, err); !slices.Contains(reply.Replayed.Compared, "request index") {
			t.Errorf("got %+v", reply.Replayed)
		}
	}
}

func TestUnpaidRequestsAreFilteredAndSummed(t *testing.T) {
	f := copyOf(t).records(t)
	f.event("two", events.Settled).Entry.Kind = events.EntryVoid
	reply, err := ask(t, f.source(t), events.AuditOrder{Filter: events.Filter{Unpaid: true}})
	if must(t, err); len(reply.Rows) != 1 || reply.Rows[0].Index != 1 {
		t.Errorf("got %+v", reply.Rows)
	}
	reply, err = ask(t, f.source(t), events.AuditOrder{Totals: true, Filter: events.Filter{Programs: []string{"echo"}}})
	if must(t, err); len(reply.Totals) != 1 || reply.Totals[0].Requests != 5 || reply.Totals[0].Cents != 13 || reply.Totals[0].Unpaid != 2 {
		t.Errorf("got %+v", reply.Totals)
	}
	reply, err = ask(t, f.source(t), events.AuditOrder{Events: true, Filter: events.Filter{ID: "line"}})
	if must(t, err); len(reply.Events) < 10 {
		t.Errorf("got %+v", reply.Events)
	}
}
