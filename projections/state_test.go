package projections

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
)

const (
	wallet   = events.Account("agent:scout")
	requests = 600
)

var (
	cacheKey = identity.NewSealer(identity.Key{1})
	scout    = identity.Key{2}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refOf(n int) events.Ref { return events.Ref{Caller: scout, ID: fmt.Sprint("req-", n)} }

// history has paid requests that overlap, of which every tenth is a job. The last never ends.
// Their output is large enough to make a few saves fall due.
func history() (commits []*events.Commit) {
	add := func(ref events.Ref, list ...events.Event) {
		seq := uint64(len(commits) + 1)
		commits = append(commits, &events.Commit{First: seq, Last: events.Position{Seq: seq, Hash: events.HashOf(&seq)}, Records: []events.Record{{Ref: ref, Events: list}}})
	}
	add(events.Ref{},
		events.Event{Kind: events.PolicyChanged, Policy: &events.PolicyChange{Hash: events.Hash{3}, Text: "secret policy"}},
		events.Event{Kind: events.Paired, Member: &events.Member{Name: "scout", Keys: identity.Public{Sign: scout}}},
		events.Event{Kind: events.Invited, Member: &events.Member{Name: "late", Invite: identity.Key{4}, Expires: 99}},
		events.Event{Kind: events.Restored, At: 7},
		events.Event{Kind: events.Booked, Entry: &events.Entry{Kind: events.EntryTopup, From: events.Outside, To: wallet, Cents: 5000}})
	entry := func(kind events.EntryKind, n int) *events.Entry {
		voucher := events.Voucher{Payer: scout, ID: refOf(n).ID, Cents: 1, Deadline: 99}
		return &events.Entry{
			Kind: kind, From: wallet, To: "device:box", Cents: 1, Hold: voucher.Key(), Expires: 99,
			Voucher: &events.Signed[events.Voucher]{Body: voucher},
			Claim:   &events.Signed[events.Claim]{Body: events.Claim{Hold: voucher.Key(), Cents: 1}},
		}
	}
	output := &events.Output{Stdout: strings.Repeat("secret output\n", 1500)}
	for n := range requests + 1 {
		action := events.Action{Line: "secret command", Chat: fmt.Sprint("chat-", n%3), Async: n%10 == 0}
		add(refOf(n), events.Event{Kind: events.Received, Arrival: &events.Arrival{Request: events.Request{Action: action}}},
			events.Event{Kind: events.Held, Entry: entry(events.EntryHold, n)}, events.Event{Kind: events.Started})
		if n > 0 {
			add(refOf(n-1), events.Event{Kind: events.Sanitised, Output: output},
				events.Event{Kind: events.Anchored, Leaf: &events.Leaf{Hash: events.HashOf(&n)}},
				events.Event{Kind: events.Settled, Entry: entry(events.EntryCapture, n-1)})
		}
	}
	return commits
}

// catchUp opens a cache and applies what it lacks, as a daemon does. It also returns where the cache stood.
func catchUp(t *testing.T, dir string, commits []*events.Commit) (state *State, from uint64) {
	t.Helper()
	state, err := Open(dir, cacheKey, slog.New(slog.DiscardHandler))
	must(t, err)
	from = state.Position().Seq
	for _, commit := range commits[from:] {
		must(t, state.Apply(commit))
	}
	return state, from
}

// answers is all that a State says of the history.
type answers struct {
	Position events.Position
	Policy   events.PolicyChange
	Members  Members
	Restored events.Time
	Tree     events.Tree
	Books    []byte
	Passbook *events.Passbook
	Open     []Trail
	Ended    []*Trail
	Jobs     []string
	ChatUsed bool
}

func ask(s *State) (a answers, err error) {
	a = answers{
		Position: s.Position(), Policy: s.Policy(), Members: s.Members(), Restored: s.Restored(),
		Tree: s.Tree.Head(), Books: codec.Encode(new(s.Books())), Open: s.Unfinished(), Ended: make([]*Trail, requests+1),
	}
	for n := range a.Ended {
		if a.Ended[n], err = s.Ended(refOf(n)); err != nil {
			return a, err
		}
	}
	if a.Passbook, err = s.Passbook(wallet, 2*requests, 0); err != nil {
		return a, err
	}
	if a.Jobs, err = s.EndedJobs(scout, 3); err != nil {
		return a, err
	}
	a.ChatUsed, err = s.ChatWasUsed(scout, "chat-2")
	return a, err
}

func askAndClose(t *testing.T, s *State) []byte {
	t.Helper()
	a, err := ask(s)
	must(t, err)
	must(t, s.Close())
	return codec.Encode(&a)
}

func TestWhatALiveStateAnswers(t *testing.T) {
	dir := t.TempDir()
	state, _ := catchUp(t, dir, history())
	a, err := ask(state)
	must(t, err)
	if len(state.Books().Redeemed) > 0 {
		t.Error("a lone device remembers vouchers")
	}
	must(t, state.Close())
	got := fmt.Sprint(a.Tree.Size, a.Passbook.Available, a.Passbook.Held, len(a.Passbook.Postings), a.Jobs, a.ChatUsed,
		len(a.Open), a.Ended[5].Commits, a.Ended[5].Index, a.Ended[requests], a.Restored, len(a.Members.Active), len(a.Members.Invites))
	if want := "600 4399 1 601 [req-570 req-580 req-590] true 1 [11 14] 5 <nil> 7 1 0"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if index, err := os.ReadFile(filepath.Join(dir, "index")); err != nil || bytes.Contains(index, []byte("secret")) {
		t.Errorf("the cache holds a command, output or policy (%v)", err)
	}
}

func TestAReopenedStateEqualsALiveOne(t *testing.T) {
	commits := history()
	live, _ := catchUp(t, t.TempDir(), commits)
	want := askAndClose(t, live)
	for _, stop := range []int{1, 2, 501, len(commits)} {
		for _, crashed := range []bool{false, true} {
			dir := t.TempDir()
			state, _ := catchUp(t, dir, commits[:stop])
			if crashed {
				state.saves.Wait()
				state.unsaved = 0
			}
			must(t, state.Close())
			state, from := catchUp(t, dir, commits)
			if !crashed && from != uint64(stop) || stop-int(from) > requests*2/3 {
				t.Errorf("stopped at %d (crashed: %v), and went on from %d", stop, crashed, from)
			}
			if !bytes.Equal(askAndClose(t, state), want) {
				t.Errorf("stopped at %d (crashed: %v), it answers otherwise", stop, crashed)
			}
		}
	}
}

func TestACommitThatBreaksTheBooksIsNeverSaved(t *testing.T) {
	commits, dir := history()[:5], t.TempDir()
	state, _ := catchUp(t, dir, commits)
	if err := state.Apply(commits[3]); err == nil || !strings.Contains(err.Error(), "frame 4") {
		t.Fatalf("captured twice: %v", err)
	}
	must(t, state.Close())
	state, from := catchUp(t, dir, commits)
	if must(t, state.Close()); from != 0 || state.Tree.Head().Size != 1 {
		t.Fatalf("went on from %d, to %d leaves", from, state.Tree.Head().Size)
	}
}

func TestADamagedCacheIsRebuilt(t *testing.T) {
	commits, good := history(), t.TempDir()
	live, _ := catchUp(t, good, commits)
	want := askAndClose(t, live)
	fill := func(from int) func([]byte) []byte {
		return func(data []byte) []byte { return append(data[:from], bytes.Repeat([]byte{0xa5}, len(data)-from)...) }
	}
	for name, c := range map[string]struct {
		file   string
		damage func([]byte) []byte
	}{
		"an empty index":            {"index", func([]byte) []byte { return nil }},
		"an index of noise":         {"index", fill(0)},
		"noise after its two heads": {"index", fill(2 * os.Getpagesize())},
		"an index cut short":        {"index", func(data []byte) []byte { return data[:4*os.Getpagesize()] }},
		"a tree cut short":          {"tree", func(data []byte) []byte { return data[:len(data)/2] }},
		"a tree of noise":           {"tree", fill(0)},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(t, os.CopyFS(dir, os.DirFS(good)))
			data, err := os.ReadFile(filepath.Join(dir, c.file))
			must(t, err)
			must(t, os.WriteFile(filepath.Join(dir, c.file), c.damage(data), 0o600))
			state, from := catchUp(t, dir, commits)
			if got := askAndClose(t, state); from != 0 || !bytes.Equal(got, want) {
				t.Fatalf("it went on from %d, or answers otherwise", from)
			}
		})
	}
}

func TestDamageMetWhileServingIsAnErrorAndIsMendedByARestart(t *testing.T) {
	commits, dir := history(), t.TempDir()
	state, _ := catchUp(t, dir, commits)
	want := askAndClose(t, state)
	state, _ = catchUp(t, dir, commits)
	must(t, os.Truncate(filepath.Join(dir, "index"), 2*int64(os.Getpagesize())))
	if _, err := ask(state); err == nil || !strings.Contains(err.Error(), "restart the daemon") {
		t.Fatalf("got %v", err)
	}
	must(t, state.Close())
	state, _ = catchUp(t, dir, commits)
	if !bytes.Equal(askAndClose(t, state), want) {
		t.Fatal("it answers otherwise")
	}
}
