package client

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"qalsh/events"
)

func randomBytes(n int) []byte {
	data := make([]byte, n)
	must(rand.NewChaCha8([32]byte{1}).Read(data))
	return data
}

func describeFile(t *events.Transcript, data []byte) {
	t.Stdout, t.File = "", &events.FileResult{Path: "/f", Size: int64(len(data)), Hash: events.Hash(sha256.Sum256(data)).String()}
}

// receiving takes an upload, and acknowledges only full windows. It reports on what keep makes of the bytes.
func receiving(test *testing.T, keep func([]byte) []byte) script {
	return script{work: func(p *peer, call *events.Call, t *events.Transcript) {
		var data []byte
		p.reply(call, events.Reply{Ack: &events.Ack{}, More: true})
		for next := range p.followUps {
			switch {
			case next.N != call.N:
			case next.Leave:
				t.Status, t.Exit = events.Cancelled, nil
				return
			case len(next.Chunk.Data) == 0:
				if next.Chunk.Sum != sha256.Sum256(data) {
					test.Error("the last chunk has the wrong sum")
				}
				describeFile(t, keep(data))
				return
			default:
				if data = append(data, next.Chunk.Data...); len(data)%events.CopyWindowBytes == 0 {
					if len(p.followUps) > 0 && int64(len(data)) < t.Action.File.Size {
						test.Error("it sent beyond the window")
					}
					p.reply(call, events.Reply{Ack: &events.Ack{Bytes: int64(len(data))}, More: true})
				}
			}
		}
	}}
}

// sendingFile sends data within the window, and signs for claimed.
func sendingFile(data, claimed []byte) script {
	return script{work: func(p *peer, call *events.Call, t *events.Transcript) {
		p.reply(call, events.Reply{Chunk: &events.Chunk{Total: int64(len(data))}, More: true})
		var sent, taken int64
		for piece := range slices.Chunk(data, events.CopyChunkBytes) {
			for sent-taken >= events.CopyWindowBytes {
				if next := <-p.followUps; next.N == call.N && next.Ack != nil {
					taken = next.Ack.Bytes
				}
			}
			p.reply(call, events.Reply{Chunk: &events.Chunk{Data: piece}, More: true})
			sent += int64(len(piece))
		}
		describeFile(t, claimed)
	}}
}

func uploadOf(size int) Request {
	r := fileOp(events.FileUpload, "/f")
	r.Action.File.Size = int64(size)
	return r
}

func TestCopiesMoveExactBytes(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	for _, size := range []int{0, 1, events.CopyChunkBytes, events.CopyWindowBytes + events.CopyChunkBytes + 1} {
		data := randomBytes(size)
		shown := [2]int64{-1, -1}
		progress := func(done, total int64) { shown = [2]int64{done, total} }
		uploaded := make(chan []byte, 1)
		w.set(receiving(t, func(got []byte) []byte { uploaded <- got; return got }))
		result := must(c.Upload(t.Context(), uploadOf(size), bytes.NewReader(data), progress))
		equal(t, "uploaded", succeeded(result) && bytes.Equal(<-uploaded, data), true)
		equal(t, "progress", shown, [2]int64{int64(size), int64(size)})

		w.set(sendingFile(data, data))
		var got bytes.Buffer
		result = must(c.Download(t.Context(), fileOp(events.FileDownload, "/f"), &got, nil))
		equal(t, "downloaded", succeeded(result) && bytes.Equal(got.Bytes(), data), true)
	}
}

func TestACopysReceiptMustBeForItsBytes(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	w.set(receiving(t, func([]byte) []byte { return []byte("evil") }))
	_, err := c.Upload(t.Context(), uploadOf(4), bytes.NewReader([]byte("good")), nil)
	wantFailure(t, err, ErrUntrusted, true)

	w.set(sendingFile([]byte("evil"), []byte("good")))
	_, err = c.Download(t.Context(), fileOp(events.FileDownload, "/f"), io.Discard, nil)
	wantFailure(t, err, ErrUntrusted, true)

	// A replay moves no bytes, so it stands only for the same upload, and for no download.
	up, down := uploadOf(4), fileOp(events.FileDownload, "/f")
	up.ID, down.ID = "up", "down"
	w.set(receiving(t, bytes.Clone))
	for range 2 {
		must(c.Upload(t.Context(), up, bytes.NewReader([]byte("good")), nil))
	}
	_, err = c.Upload(t.Context(), up, bytes.NewReader([]byte("else")), nil)
	wantError(t, err, nil, "use a new id")
	w.set(sendingFile([]byte("good"), []byte("good")))
	must(c.Download(t.Context(), down, io.Discard, nil))
	_, err = c.Download(t.Context(), down, io.Discard, nil)
	wantError(t, err, nil, "use a new id")
}

func TestABrokenCopyIsNotRetried(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	w.set(receiving(t, bytes.Clone))
	_, err := c.Upload(t.Context(), uploadOf(10), bytes.NewReader([]byte("short")), nil)
	wantError(t, err, nil, "ended after 5 of its 10 bytes")
	failure, _ := errors.AsType[*Error](err)
	equal(t, "its receipt", must(c.Receipt(failure.ID)).Result.Status, events.Cancelled)

	w.set(script{intercept: func(p *peer, _ *events.Call) bool { p.conversation.Close(); return true }})
	_, err = c.Download(t.Context(), fileOp(events.FileDownload, "/f"), io.Discard, nil)
	wantError(t, err, ErrUnreachable, "copy the file again")
	equal(t, "submits", len(w.received(isSubmit)), 2)

	_, err = c.Do(t.Context(), uploadOf(1))
	wantError(t, err, nil, "use Upload or Download")
}
