package journal

import (
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
)

func (r *rig) frames(after uint64) (frames [][]byte) {
	r.t.Helper()
	r.must(r.Frames(r.t.Context(), after, func(stored []byte) error {
		frames = append(frames, stored)
		return nil
	}))
	return frames
}

func each(frames [][]byte) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		for _, stored := range frames {
			if !yield(stored, nil) {
				return
			}
		}
	}
}

// twin is an empty store for the same writer.
func (r *rig) twin() *rig {
	twin := &rig{t: r.t, dir: r.t.TempDir(), writer: r.writer}
	r.t.Cleanup(twin.stop)
	twin.restart()
	return twin
}

func TestFramesComeFromTheStoreAndFromMemoryAndDecode(t *testing.T) {
	r := newRig(t)
	r.add("a", "b")
	r.restart()
	r.must(r.Append(record("span", strings.Repeat("x", events.MaxFramePayload))).Wait())
	var duringApply int
	r.onApply = func() error { duringApply = len(r.frames(4)); return nil }
	r.add("c")
	all := r.frames(0)
	if len(all) != 5 || duringApply != 1 {
		t.Fatalf("%d frames, and %d of the commit being applied", len(all), duringApply)
	}
	for after := range 7 {
		if got := r.frames(uint64(after)); !slices.EqualFunc(got, all[min(after, 5):], slices.Equal) {
			t.Fatalf("after %d: %d frames", after, len(got))
		}
	}
	var decoded []*events.Commit
	decode := func(frames [][]byte) error {
		return Decode(each(frames), "execlog", r.writer.SignKey(), r.keys.sealer, func(commit *events.Commit) error {
			decoded = append(decoded, commit)
			return nil
		})
	}
	if r.must(decode(all)); !reflect.DeepEqual(decoded, r.applied) {
		t.Fatalf("decoded %q", idsOf(decoded...))
	}
	wantError(t, decode(slices.Delete(all, 1, 2)), ErrDamaged, "at frame 2: frame 3 stands")
}
