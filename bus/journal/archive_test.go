package journal

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
)

func (r *rig) archiveNow() *events.Archive {
	r.t.Helper()
	report, err := r.Archive(r.t.Context())
	r.must(err)
	return report
}

func (r *rig) replayAll() (commits []*events.Commit, err error) {
	err = r.Replay(r.t.Context(), events.Position{}, false, func(commit *events.Commit) error {
		commits = append(commits, commit)
		return nil
	})
	return commits, err
}

func (r *rig) wantStreams(want ...uint64) {
	r.t.Helper()
	if got, err := r.shelf.link.listStreams(r.t.Context(), "execlog"); err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("the streams start at %v, want %v (%v)", got, want, err)
	}
}

func (r *rig) roll() {
	r.shelf.writing.Lock()
	defer r.shelf.writing.Unlock()
	r.must(r.shelf.roll(r.t.Context()))
}

func TestEveryReaderReachesArchivedFrames(t *testing.T) {
	r := newRig(t)
	r.add("a", "b")
	r.archiveNow()
	for n := range 40 { // several blocks
		r.must(r.Append(record(fmt.Sprint(n), strings.Repeat("a line of output\n", 600))).Wait())
	}
	r.must(r.Append(record("span", strings.Repeat("x", 2*events.MaxFramePayload))).Wait())
	frames := r.frames(0)
	r.archiveNow()
	report := r.archiveNow()
	if size := int64(len(slices.Concat(frames...))); report.Files != 2 || report.Frames != 45 || report.Bytes > size/20 {
		t.Fatalf("%d bytes of frames became %+v", size, report)
	}
	r.add("live")
	r.wantStreams(46)
	written := r.applied

	r.restart()
	if !reflect.DeepEqual(r.applied, written) {
		t.Fatalf("replayed %q", idsOf(r.applied...))
	}
	for _, after := range []uint64{0, 1, 2, 20, 44} {
		if got := r.frames(after); !slices.EqualFunc(got[:len(got)-1], frames[after:], bytes.Equal) {
			t.Fatalf("the frames after %d are not the bytes that were signed", after)
		}
	}
	for _, want := range written {
		if got, err := r.Read(t.Context(), want.First); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("frame %d: %v", want.First, err)
		}
	}
	file, err := os.ReadFile(r.shelf.archives[0].path)
	if err != nil || bytes.Contains(file, []byte("output of")) {
		t.Fatalf("the archive holds a record in the clear (%v)", err)
	}
}

func TestFullStreamsAreArchivedUnderAFollowingReader(t *testing.T) {
	r := newRig(t)
	r.streamBytes = 2000
	r.restart()
	var want, followed []string
	for n := range 60 {
		want = append(want, fmt.Sprint(n))
	}
	ended := make(chan error)
	go func() {
		ended <- r.Replay(t.Context(), events.Position{}, true, func(commit *events.Commit) error {
			if followed = append(followed, idsOf(commit)...); len(followed) == len(want) {
				return ErrClosed
			}
			return nil
		})
	}()
	r.add(want...)
	wantError(t, <-ended, ErrClosed, "")
	if report := r.archiveNow(); !slices.Equal(followed, want) || report.Files < 8 {
		t.Fatalf("followed %q, into %+v", followed, report)
	}
	r.restart()
	r.wantApplied(want...)
}

func TestArchivingGoesOnAfterACrashAtAnyStep(t *testing.T) {
	export := func(r *rig) archive {
		file, err := r.shelf.export(r.t.Context(), r.shelf.streams[0])
		r.must(err)
		return file
	}
	for name, crash := range map[string]func(*rig){
		"the next stream has started": func(*rig) {},
		"the draft is half written": func(r *rig) {
			d, err := newDraft(r.dir, r.keys, 1)
			r.must(err)
			r.must(d.file.Close())
		},
		"the file has its name": func(r *rig) { export(r) },
		"the stream is half dropped": func(r *rig) {
			export(r)
			r.stop()
			r.must(os.Remove(r.storeFile("1.blk")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.add("a", "b")
			r.roll()
			crash(r)
			r.restart()
			r.add("c")
			r.archiveNow()
			r.wantStreams(4)
			r.restart()
			r.wantApplied("a", "b", "c")
			if left, _ := os.ReadDir(filepath.Join(r.dir, archiveDir)); len(left) != 2 {
				t.Fatalf("the folder holds %v", left)
			}
		})
	}
}

func TestAStreamOutlivesAFileThatFailsItsCheck(t *testing.T) {
	r := newRig(t)
	r.add("a", "b")
	r.roll()
	file, err := r.shelf.export(t.Context(), r.shelf.streams[0])
	r.must(err)
	r.must(os.Truncate(file.path, 40))
	r.archiveNow()
	r.restart()
	r.wantApplied("a", "b")

	r.must(os.Mkdir(filepath.Join(r.dir, archiveDir, "execlog.draft"), 0o700))
	r.add("c")
	if _, err := r.Archive(t.Context()); err == nil || !strings.Contains(err.Error(), "execlog-3") {
		t.Fatalf("archived with nowhere to write: %v", err)
	}
	r.wantStreams(3, 4)
	r.restart()
	r.wantApplied("a", "b", "c")
}

func TestAStreamThatStartedTooLateIsDropped(t *testing.T) {
	r := newRig(t)
	r.add("a")
	_, err := r.shelf.link.openStream(t.Context(), "execlog", 2)
	r.must(err)
	r.add("b")
	r.restart()
	r.wantApplied("a", "b")
	r.wantStreams(1)

	_, err = r.shelf.link.openStream(t.Context(), "execlog", 3)
	r.must(err)
	r.add("c")
	r.archiveNow()
	r.restart()
	r.wantApplied("a", "b", "c")
	r.archiveNow()
	r.wantStreams(4)
}

func TestAMissingOrDamagedFileIsNamed(t *testing.T) {
	r := newRig(t)
	for _, id := range []string{"a", "b", "c"} {
		r.add(id, id+"2")
		r.archiveNow()
	}
	r.add("live")
	head, first, path := r.Head(), r.shelf.archives[0].path, r.shelf.archives[1].path
	good, err := os.ReadFile(path)
	r.must(err)
	other, err := os.ReadFile(first)
	r.must(err)
	damages := [][]byte{nil, good[:10], good[:len(good)-1], append(slices.Clone(good), 0), other}
	for i := range good {
		damages = append(damages, slices.Clone(good))
		damages[len(damages)-1][i] ^= 0x80
	}
	for _, content := range damages {
		r.must(os.WriteFile(path, content, 0o600))
		_, err := r.Read(t.Context(), 4)
		wantError(t, err, ErrDamaged, path+" is damaged")
	}
	r.must(os.Remove(path))
	for range 2 { // while it is listed, and once it is a gap
		commits, err := r.replayAll()
		wantError(t, err, ErrDamaged, "frame 3: the archive file "+path+" is missing")
		if _, err := r.Read(t.Context(), 5); err != nil || len(commits) != 2 {
			t.Fatalf("the other files are out of reach: %v", err)
		}
		r.must(r.reopen(head))
	}
	r.must(os.WriteFile(path, good, 0o600))
	if commits, err := r.replayAll(); err != nil || len(commits) != 7 {
		t.Fatalf("with the file put back: %v", err)
	}
}

func TestRebuildMakesAStoreFromFrames(t *testing.T) {
	r := newRig(t)
	r.add("a", "b", "c", "d")
	frames, twin := r.frames(0), &rig{t: t, writer: r.writer, streamBytes: 1}
	t.Cleanup(twin.stop)
	rebuild := func(frames [][]byte) error {
		twin.dir = filepath.Join(t.TempDir(), "store")
		_, err := Rebuild(t.Context(), twin.dir, twin.config(events.Position{}), each(frames))
		return err
	}
	wantError(t, rebuild(frames[1:]), ErrDamaged, "at frame 1")
	unsigned := slices.Clone(frames[2])
	unsigned[len(unsigned)-1] ^= 1
	wantError(t, rebuild([][]byte{frames[0], frames[1], unsigned}), ErrDamaged, "at frame 3: its signature")
	fork := r.twin()
	fork.add("x", "y")
	wantError(t, rebuild([][]byte{frames[0], fork.frames(1)[0]}), ErrDamaged, "at frame 2: it does not carry")

	r.must(rebuild(frames))
	twin.restart()
	twin.add("e")
	twin.restart()
	twin.wantApplied("a", "b", "c", "d", "e")
}

// The log key alone, which a fleet's owner also has, can make a well-sealed file of frames that the writer never signed.
func TestAnArchiveWithForgedFramesIsRefusedAtTheFirst(t *testing.T) {
	r := newRig(t)
	r.add("a", "b", "c", "d")
	frames := r.frames(0)
	r.archiveNow()
	for _, rechained := range []bool{false, true} {
		d, err := newDraft(r.dir, r.keys, 1)
		r.must(err)
		var at events.Position
		for i, stored := range frames {
			frame, err := r.keys.open(uint64(i+1), stored)
			r.must(err)
			if i == 1 || i > 1 && rechained {
				frame.Prev, frame.Sealed = at.Hash, r.keys.sealer.Seal(frame.piece, at.Hash[:])
				stored, frame.at = frame.Sign(identity.NewSecret())
			}
			at = frame.at
			r.must(d.add(stored))
		}
		_, err = d.finish(t.Context(), 1)
		wantError(t, err, ErrDamaged, "at frame 2: its signature")
		r.must(os.Rename(d.path, r.shelf.archives[0].path))
		d.discard()
		commits, err := r.replayAll()
		if wantError(t, err, ErrDamaged, "at frame 2: its signature"); len(commits) != 1 {
			t.Fatalf("replayed %q", idsOf(commits...))
		}
	}
}

// The fixture must open for as long as version 1 is read.
func TestTheArchiveFixtureOpens(t *testing.T) {
	r := &rig{t: t, dir: t.TempDir(), writer: identity.FromSeed(identity.Key{1})}
	t.Cleanup(r.stop)
	r.must(os.CopyFS(filepath.Join(r.dir, archiveDir), os.DirFS("testdata/archive-v1")))
	r.restart()
	r.wantApplied("a", "b", "c")
}
