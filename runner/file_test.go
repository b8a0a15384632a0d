package runner

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"testing/iotest"

	"qalsh/events"
	"qalsh/runner/files"
	"qalsh/runner/sandbox"
)

func (d *device) file(op events.FileOp) Task {
	task := d.task()
	task.File = &files.Request{Op: op, Dir: d.work, Scope: d.scope()}
	return task
}

func (d *device) copy(ctx context.Context, op events.FileOp, stream files.Copy) Result {
	d.t.Helper()
	result, err := d.Run(ctx, d.file(op), Streams{Copy: stream})
	must(d.t, err)
	return result
}

func randomBytes(size int) (data []byte, sum func() events.Hash) {
	data = make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	hash := sha256.Sum256(data)
	return data, func() events.Hash { return hash }
}

func TestFileOperations(t *testing.T) {
	for _, mode := range []sandbox.Mode{sandbox.Auto, sandbox.Strict} {
		t.Run(string(mode), func(t *testing.T) {
			d := newDevice(t, mode)
			d.enforced()
			d.do(d.file(events.FileOp{Verb: events.FileWrite, Path: "f", Content: "one\n"}))
			d.do(d.file(events.FileOp{Verb: events.FileEdit, Path: "f", OldText: "one", NewText: "two"}))
			if got := d.do(d.file(events.FileOp{Verb: events.FileRead, Path: "f"})); got.File.Text != "two\n" || !got.Ran {
				t.Errorf("%+v", got.File)
			}
			if got := d.do(d.file(events.FileOp{Verb: events.FileRead, Path: "missing"})); got.Exit.Code != 1 || got.File.Failure == "" {
				t.Errorf("%+v", got.File)
			}
			if got := d.do(d.file(events.FileOp{Verb: events.FileRead, Path: d.home + "/key"})); got.Refusal == nil || got.Ran {
				t.Errorf("%+v", got.File)
			}

			data, sum := randomBytes(3*chunkBytes + 17)
			up := d.copy(t.Context(), events.FileOp{Verb: events.FileUpload, Path: "f", Size: int64(len(data))}, files.Copy{Upload: bytes.NewReader(data), Sum: sum})
			var back bytes.Buffer
			var size int64
			down := d.copy(t.Context(), events.FileOp{Verb: events.FileDownload, Path: "f"}, files.Copy{Download: &back, Size: func(n int64) { size = n }})
			if !bytes.Equal(back.Bytes(), data) || size != int64(len(data)) {
				t.Errorf("%d of %d bytes came back: %+v, %+v", back.Len(), size, up.File, down.File)
			}
		})
	}
}

func TestABrokenCopyChangesNothing(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	data, sum := randomBytes(8 * chunkBytes)
	writeFile(t, d.work+"/f", string(data), 0o644)
	upload := events.FileOp{Verb: events.FileUpload, Path: "f", Size: 2 * chunkBytes}

	cut := io.MultiReader(bytes.NewReader(data[:chunkBytes]), iotest.ErrReader(errors.New("the link was cut")))
	wantIn(t, d.copy(t.Context(), upload, files.Copy{Upload: cut, Sum: sum}).File.Failure, "the link was cut")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stalled, feed := io.Pipe()
	defer stalled.Close()
	go func() {
		_, _ = feed.Write(data[:chunkBytes])
		cancel()
	}()
	if got := d.copy(ctx, upload, files.Copy{Upload: stalled, Sum: sum}); !got.Interrupted {
		t.Errorf("%+v", got.File)
	}

	gone, sink := io.Pipe()
	gone.Close()
	wantIn(t, d.copy(t.Context(), events.FileOp{Verb: events.FileDownload, Path: "f"}, files.Copy{Download: sink}).File.Failure, "not delivered")

	if after, _ := os.ReadFile(d.work + "/f"); !bytes.Equal(after, data) || d.output("ls -A") != "f" {
		t.Error("the folder has changed")
	}
}

func BenchmarkCopy(b *testing.B) {
	d := newDevice(b, sandbox.Auto)
	data, sum := randomBytes(128 << 20)
	for _, verb := range []events.FileVerb{events.FileUpload, events.FileDownload} {
		b.Run(string(verb), func(b *testing.B) {
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				op, stream := events.FileOp{Verb: verb, Path: "f"}, files.Copy{Download: io.Discard}
				if verb == events.FileUpload {
					b.StopTimer()
					must(b, os.RemoveAll(d.work+"/f")) // or its hash would be timed too
					b.StartTimer()
					op.Size, stream = int64(len(data)), files.Copy{Upload: bytes.NewReader(data), Sum: sum}
				}
				if got := d.copy(b.Context(), op, stream); got.File.File == nil {
					b.Fatalf("%+v", got.File)
				}
			}
		})
	}
}
