package journal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"qalsh/bus"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
)

// rig is one store, with the server and journal that are open on it.
type rig struct {
	t      testing.TB
	dir    string
	writer *identity.Secret
	server *bus.Server
	*Journal
	streamBytes int64

	mu      sync.Mutex
	applied []*events.Commit
	onApply func() error
}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, dir: t.TempDir(), writer: identity.NewSecret()}
	t.Cleanup(r.stop)
	r.restart()
	return r
}

func (r *rig) config(after events.Position) Config {
	return Config{
		Name: "execlog", Writer: r.writer, Sealer: identity.NewSealer(r.writer.Derive("log")), After: after, StreamBytes: r.streamBytes,
		Apply: func(commit *events.Commit) error {
			r.mu.Lock()
			r.applied = append(r.applied, commit)
			hook := r.onApply
			r.mu.Unlock()
			if hook != nil {
				return hook()
			}
			return nil
		},
	}
}

func (r *rig) stop() {
	if r.Journal != nil {
		r.Close()
	}
	if r.server != nil {
		r.server.Close()
	}
}

func (r *rig) reopen(after events.Position) (err error) {
	r.stop()
	r.applied, r.onApply = nil, nil
	r.server, err = bus.Start(bus.Config{StoreDir: r.dir, Device: r.writer.SignKey()})
	r.must(err)
	r.Journal, err = Open(r.t.Context(), r.server, r.config(after))
	return err
}

func (r *rig) restart() { r.must(r.reopen(events.Position{})) }

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// add commits each id by itself.
func (r *rig) add(ids ...string) {
	r.t.Helper()
	for _, id := range ids {
		r.must(r.Append(record(id, "output of "+id)).Wait())
	}
}

func (r *rig) wantApplied(want ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := idsOf(r.applied...); !slices.Equal(got, want) {
		r.t.Fatalf("applied %q, want %q", got, want)
	}
}

// holdWriter keeps the writer inside Apply, so that appends queue up.
func (r *rig) holdWriter() (release func()) {
	entered, gate := make(chan struct{}), make(chan struct{})
	r.onApply = sync.OnceValue(func() error {
		close(entered)
		<-gate
		return nil
	})
	r.Append(record("held", ""))
	<-entered
	return func() { close(gate) }
}

func record(id, stdout string) events.Record {
	return events.Record{Ref: events.Ref{ID: id}, Events: []events.Event{
		{Kind: events.Sanitised, Output: &events.Output{Stdout: stdout}},
		{Kind: events.Anchored, Leaf: &events.Leaf{Hash: events.HashOf(&id)}},
	}}
}

func idsOf(commits ...*events.Commit) (ids []string) {
	for _, commit := range commits {
		for _, record := range commit.Records {
			ids = append(ids, record.Ref.ID)
		}
	}
	return ids
}

func wantError(t *testing.T, err, kind error, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want %q with %q", err, kind, words)
	}
}

func TestRestartReplaysWhatWasApplied(t *testing.T) {
	r := newRig(t)
	r.add("a", "b", "c")
	written := r.applied
	r.restart()
	if !reflect.DeepEqual(r.applied, written) {
		t.Fatalf("replayed %+v, wrote %+v", r.applied, written)
	}
	r.must(r.reopen(written[0].Last))
	r.add("d")
	r.wantApplied("b", "c", "d")
	if commit, err := r.Read(t.Context(), written[1].First); err != nil || !reflect.DeepEqual(commit, written[1]) {
		t.Fatalf("read %+v, %v", commit, err)
	}
}

func TestQueuedRecordsShareAFrameAndCloseCommitsThem(t *testing.T) {
	r := newRig(t)
	release := r.holdWriter()
	r.Append(record("a", ""))
	r.Append(record("b", ""), record("c", ""))
	release()
	r.must(r.Close())
	wantError(t, r.Append(record("late", "")).Wait(), ErrClosed, "")
	r.restart()
	r.wantApplied("held", "a", "b", "c")
	if last := r.applied[1]; last.First != 2 || last.Last.Seq != 2 || len(last.Records) != 3 {
		t.Fatalf("the queue became %+v", last)
	}
}

func TestConcurrentAppendsKeepEachCallersOrder(t *testing.T) {
	r := newRig(t)
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for n := range 20 {
				id := fmt.Sprintf("%d-%02d", caller, n)
				err := r.Append(record(id, "")).Wait()
				r.mu.Lock()
				if err != nil || !slices.Contains(idsOf(r.applied...), id) {
					t.Errorf("Wait for %s returned %v before Apply", id, err)
				}
				r.mu.Unlock()
			}
		})
	}
	callers.Wait()
	written := idsOf(r.applied...)
	r.restart()
	r.wantApplied(written...)
	if len(written) != 160 {
		t.Fatalf("%d records", len(written))
	}
}

func TestALongQueueStaysWithinEveryBound(t *testing.T) {
	r := newRig(t)
	release := r.holdWriter()
	want := []string{"held"}
	for n := range 2*events.MaxFrameLeaves + 1 {
		want = append(want, fmt.Sprint(n))
		r.Append(events.Record{Ref: events.Ref{ID: want[n+1]}, Events: []events.Event{{Leaf: &events.Leaf{Hash: events.Hash{1}}}}})
	}
	for range 3 { // together they fit one frame, and hold more values than one decoding may
		want = append(want, "wide")
		r.Append(events.Record{Ref: events.Ref{ID: "wide"}, Events: []events.Event{{Argv: make([]string, codec.MaxValues/2)}}})
	}
	release()
	r.restart()
	r.wantApplied(want...)
}

func TestALargeRecordSpansFrames(t *testing.T) {
	r := newRig(t)
	large := record("large", strings.Repeat("0123456789abcde\n", events.MaxReplyBytes/16))
	r.must(r.Append(record("a", ""), large, record("b", "")).Wait())
	r.restart()
	r.wantApplied("a", "large", "b")
	span := r.applied[1]
	if span.Last.Seq-span.First != events.MaxReplyBytes/events.MaxFramePayload || !reflect.DeepEqual(span.Records[0], large) {
		t.Fatalf("frames %d to %d do not hold the record", span.First, span.Last.Seq)
	}
	if commit, err := r.Read(t.Context(), span.First); err != nil || !reflect.DeepEqual(commit, span) {
		t.Fatalf("Read differs from the replay: %v", err)
	}
	if _, err := r.Read(t.Context(), span.First+1); err == nil {
		t.Fatal("read a commit from its middle")
	}
}

func TestARecordThatNoReplayCouldReadIsRefused(t *testing.T) {
	r := newRig(t)
	for _, bad := range []events.Record{
		record("long", strings.Repeat("x", events.MaxCommitBytes)),
		{Events: []events.Event{{Argv: make([]string, codec.MaxValues)}}},
		{Events: slices.Repeat([]events.Event{{Leaf: &events.Leaf{}}}, events.MaxFrameLeaves+1)},
	} {
		wantError(t, r.Append(record("beside", ""), bad).Wait(), ErrTooLarge, "")
	}
	r.add("a")
	r.restart()
	r.wantApplied("a")
}

func TestReplayStopsAtTheHeadAsOfTheCall(t *testing.T) {
	r := newRig(t)
	r.add("a", "b")
	var seen []*events.Commit
	r.must(r.Replay(t.Context(), events.Position{}, false, func(commit *events.Commit) error {
		seen = append(seen, commit)
		return r.Append(record("more", "")).Wait() // the reader holds up no writer
	}))
	if got := idsOf(seen...); !slices.Equal(got, []string{"a", "b"}) {
		t.Fatalf("replayed %q", got)
	}
	if info, err := r.shelf.live.Info(t.Context()); err != nil || info.State.Consumers != 0 {
		t.Fatalf("a consumer is left: %v", err)
	}
}

func TestFollow(t *testing.T) {
	r := newRig(t)
	r.add("a", "b")
	after := r.applied[0].Last
	follow := func(ctx context.Context) (<-chan string, <-chan error) {
		seen, ended := make(chan string, 8), make(chan error, 1)
		go func() {
			ended <- r.Replay(ctx, after, true, func(commit *events.Commit) error {
				seen <- commit.Records[0].Ref.ID
				return nil
			})
		}()
		return seen, ended
	}
	ctx, cancel := context.WithCancel(t.Context())
	seen, cancelled := follow(ctx)
	got := <-seen
	r.add("c")
	got += <-seen
	// The server forgets an idle follower's consumer.
	for name := range r.shelf.live.ConsumerNames(ctx).Name() {
		r.must(r.shelf.live.DeleteConsumer(ctx, name))
	}
	r.add("d")
	if got += <-seen; got != "bcd" {
		t.Fatalf("followed %q", got)
	}
	cancel()
	wantError(t, <-cancelled, context.Canceled, "")

	seen, closed := follow(t.Context())
	_, _, _ = <-seen, <-seen, <-seen
	r.Close()
	wantError(t, <-closed, ErrClosed, "")
}

func TestNothingStartsBelowTheReserveAndWhatHasStartedIsRecorded(t *testing.T) {
	r := newRig(t)
	r.reserve = 0
	r.must(r.Ready())
	r.reserve = math.MaxUint64
	if err := r.Ready(); err == nil || !strings.Contains(err.Error(), "free some space") {
		t.Fatalf("Ready: %v", err)
	}
	r.add("a")
}

func TestTheStreamRefusesDeletion(t *testing.T) {
	r := newRig(t)
	r.add("a")
	if r.shelf.live.DeleteMsg(t.Context(), 1) == nil || r.shelf.live.Purge(t.Context()) == nil {
		t.Fatal("a frame was removed")
	}
}

func BenchmarkAppend(b *testing.B) {
	r := newRig(b)
	entry := record("a", strings.Repeat("x", 1000))
	b.ReportAllocs()
	for b.Loop() {
		r.must(r.Append(entry).Wait())
	}
}

func BenchmarkStartAndOpen(b *testing.B) {
	r := newRig(b)
	r.add("a")
	head := r.applied[0].Last
	for b.Loop() {
		b.StopTimer()
		r.stop()
		b.StartTimer()
		r.must(r.reopen(head))
	}
}

func BenchmarkReplay1000(b *testing.B) {
	r := newRig(b)
	r.add(slices.Repeat([]string{strings.Repeat("x", 500)}, 1000)...)
	for b.Loop() {
		r.must(r.Replay(b.Context(), events.Position{}, false, func(*events.Commit) error { return nil }))
	}
}
