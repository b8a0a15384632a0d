package files

import (
	"bytes"
	"io"
	"math/rand"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"qalsh/events"
)

func TestCopyRoundTrip(t *testing.T) {
	s, random := newSite(t), rand.New(rand.NewSource(4))
	for _, size := range []int64{0, 1, events.CopyChunkBytes, 2*writebackBytes + 17, 5} {
		content := make([]byte, size)
		random.Read(content)
		up := sending(content)
		up.Upload = iotest.DataErrReader(up.Upload)
		sent := s.copy(events.FileOp{Verb: events.FileUpload, Path: "rw", Name: "f", Size: size, Mode: 0o6777}, up)
		var got bytes.Buffer
		told := int64(-1)
		taken := s.copy(downloadOp("rw/f"), Copy{Download: &got, Size: func(n int64) { told = n + int64(got.Len()) }})
		want := events.FileResult{Path: s.abs("rw/f"), Size: size, Mode: 0o755, Hash: sum(string(content))}
		if sent.File == nil || taken.File == nil || sent.File.Hash != want.Hash || *taken.File != want || told != size || !bytes.Equal(got.Bytes(), content) {
			t.Fatalf("%d bytes: %+v, then %+v", size, sent, taken)
		}
	}
	s.copy(events.FileOp{Verb: events.FileUpload, Path: "rw/new/", Name: "f", Size: 1}, sending([]byte("x")))
	s.holds("rw/new/f", "x")
}

func TestBadUploadLeavesNothing(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "old")
	before := s.snapshot()
	for _, name := range []string{"rw/f", "rw/new/f"} {
		for _, c := range []struct {
			size   int64
			source io.Reader
			want   string
		}{
			{3, io.MultiReader(strings.NewReader("new"), iotest.ErrReader(io.ErrUnexpectedEOF)), "broke off"},
			{3, strings.NewReader("ne"), "announced"},
			{3, rand.New(rand.NewSource(5)), "announced"},
			{3, strings.NewReader("now"), "sender's hash"},
			{1 << 62, strings.NewReader("new"), "the disk has room"},
		} {
			stream := sending([]byte("new"))
			stream.Upload = c.source
			contains(t, s.copy(events.FileOp{Verb: events.FileUpload, Path: name, Size: c.size}, stream).Failure, c.want)
			if s.snapshot() != before {
				t.Fatalf("%s: %s left a change", name, c.want)
			}
		}
	}
}

func TestKilledUploadLeavesNothing(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "old")
	worker := secondWorker(t, "upload", s.abs("rw"))
	input, err := worker.StdinPipe()
	must(t, err)
	must(t, worker.Start())
	// This is more than a pipe holds, so the worker is in the midst of it.
	_, err = input.Write(make([]byte, 2<<20))
	must(t, err)
	must(t, worker.Process.Kill())
	contains(t, worker.Wait().Error(), "killed")
	s.holds("rw/f", "old")
	s.hasOnly("rw", "f")
}

func TestUploadRecordsWhatItReallyReplaced(t *testing.T) {
	s := newSite(t)
	s.put("rw/f", "old")
	stream := sending([]byte("uploaded"))
	hash := stream.Sum()
	stream.Sum = func() events.Hash {
		s.succeeds(replace("old", "edited meanwhile"))
		return hash
	}
	if result := s.copy(uploadOp("rw/f"), stream); result.File == nil || result.File.Before != sum("edited meanwhile") {
		t.Fatalf("got %+v", result)
	}
	s.holds("rw/f", "uploaded")
}

func TestDownloadFailsIfTheSizeChanges(t *testing.T) {
	s := newSite(t)
	for _, size := range []int64{1, 100} {
		s.put("ro/f", "content")
		stream := Copy{Download: io.Discard, Size: func(int64) { must(t, os.Truncate(s.abs("ro/f"), size)) }}
		contains(t, s.copy(downloadOp("ro/f"), stream).Failure, "size changed from 7")
	}
}
