package journal

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"qalsh/events"
	"qalsh/events/identity"
)

// failWrite passes the nth publish from now through fault, and the others to the store.
func (r *rig) failWrite(nth int, fault func(message *nats.Msg, publish func(*nats.Msg) error) error) {
	publish := r.shelf.link.publish
	r.shelf.link.publish = func(message *nats.Msg) error {
		r.shelf.link.ack = ackTimeout
		if nth--; nth != 0 {
			return publish(message)
		}
		r.shelf.link.ack = time.Millisecond
		return fault(message, publish)
	}
}

func TestEachWriteFailedEachWayIsStoredOnce(t *testing.T) {
	faults := map[string]func(*nats.Msg, func(*nats.Msg) error) error{
		"lost": func(*nats.Msg, func(*nats.Msg) error) error { return nil },
		"stored but reported lost": func(message *nats.Msg, publish func(*nats.Msg) error) error {
			message.Reply = ""
			return publish(message)
		},
		"stored and answered twice": func(message *nats.Msg, publish func(*nats.Msg) error) error {
			return errors.Join(publish(message), publish(message))
		},
	}
	const frames = 5
	for name, fault := range faults {
		for nth := 1; nth <= frames; nth++ {
			t.Run(fmt.Sprintf("%s/frame %d", name, nth), func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.reserve = 0
				r.failWrite(nth, fault)
				r.must(r.Append(record("a", ""), record("span", strings.Repeat("x", 2*events.MaxFramePayload)), record("b", "")).Wait())
				r.must(r.Ready())
				r.wantApplied("a", "span", "b")
				r.restart()
				r.wantApplied("a", "span", "b")
				if r.head.Seq != frames {
					t.Fatalf("%d frames", r.head.Seq)
				}
			})
		}
	}
}

// A store that never answers again leaves what a crash would: part of a span.
func TestASpanCutShortIsSkippedByEveryReplay(t *testing.T) {
	r := newRig(t)
	r.add("a")
	after := r.applied[0].Last
	publish, sent := r.shelf.link.publish, 0
	var whileInDoubt error
	r.shelf.link.publish = func(message *nats.Msg) error {
		if sent++; sent <= 2 {
			return publish(message)
		}
		r.shelf.link.ack, whileInDoubt = time.Millisecond, r.Ready()
		return nil
	}
	span := record("span", strings.Repeat("x", 2*events.MaxFramePayload))
	cut, behind := r.Append(span), r.Append(record("behind", ""))
	wantError(t, cut.Wait(), ErrInDoubt, "frame 4")
	wantError(t, behind.Wait(), ErrInDoubt, "")
	wantError(t, whileInDoubt, ErrInDoubt, "")
	<-r.Failed()

	r.restart()
	r.wantApplied("a")
	r.must(r.Append(span).Wait())
	r.restart()
	r.wantApplied("a", "span")
	r.must(r.reopen(after))
	r.wantApplied("span")
	if first := r.applied[0].First; first != 4 {
		t.Fatalf("the whole span starts at frame %d", first)
	}
	if _, err := r.Read(t.Context(), 2); err == nil {
		t.Fatal("read the span that was cut short")
	}
}

func TestASecondWriterFencesTheFirst(t *testing.T) {
	r := newRig(t)
	r.add("a")
	second, err := Open(t.Context(), r.server, r.config(r.applied[0].Last))
	r.must(err)
	r.must(second.Append(record("boot", "")).Wait())

	wantError(t, r.Append(record("stale", "")).Wait(), ErrFenced, "frame 2")
	<-r.Failed()
	wantError(t, r.Ready(), ErrFenced, "")
	wantError(t, r.Append(record("later", "")).Wait(), ErrFenced, "")
	r.must(second.Append(record("b", "")).Wait())
	r.must(second.Close())
	r.restart()
	r.wantApplied("a", "boot", "b")
}

func TestAFailedApplyBreaksTheJournal(t *testing.T) {
	r := newRig(t)
	broken := errors.New("broken invariant")
	r.onApply = func() error { return broken }
	wantError(t, r.Append(record("a", "")).Wait(), broken, "frame 1")
	wantError(t, r.Close(), broken, "")
}

func TestDamageOnDiskIsFoundAtEveryStart(t *testing.T) {
	flip := func(sixths int) func([]byte) []byte {
		return func(block []byte) []byte {
			block[len(block)*sixths/6] ^= 1
			return block
		}
	}
	damages := map[string]func(block []byte) []byte{
		"flipped byte in the first frame":  flip(1),
		"flipped byte in the middle frame": flip(3),
		"flipped byte in the last frame":   flip(5),
		"lost tail":                        func(block []byte) []byte { return block[:len(block)-10] },
		"lost everything":                  func([]byte) []byte { return nil },
	}
	for name, damage := range damages {
		for _, crashed := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/crashed=%v", name, crashed), func(t *testing.T) {
				t.Parallel()
				r := newRig(t)
				r.add("a", "b", "c")
				r.stop()
				block, err := os.ReadFile(r.storeFile("1.blk"))
				r.must(err)
				if bytes.Contains(block, []byte("output of")) {
					t.Fatal("the store holds a record in the clear")
				}
				r.must(os.WriteFile(r.storeFile("1.blk"), damage(block), 0o600))
				if crashed {
					r.must(os.Remove(r.storeFile("index.db")))
				}
				for range 2 { // JetStream tidies up at the first
					wantError(t, r.reopen(events.Position{}), ErrDamaged, "frame")
				}
			})
		}
	}
}

func (r *rig) storeFile(name string) string {
	return filepath.Join(r.dir, "jetstream/store/streams/execlog-1/msgs", name)
}

func TestAWriteTornByAPowerCutIsNoDamage(t *testing.T) {
	r := newRig(t)
	r.add("a")
	r.stop()
	block, err := os.ReadFile(r.storeFile("1.blk"))
	r.must(err)
	r.must(os.WriteFile(r.storeFile("1.blk"), append(block, block[:len(block)/2]...), 0o600))
	r.must(os.Remove(r.storeFile("index.db")))
	r.restart()
	r.add("b")
	r.restart()
	r.wantApplied("a", "b")
}

func TestASnapshotOfAnotherHistoryIsRefused(t *testing.T) {
	r := newRig(t)
	r.add("a")
	wantError(t, r.reopen(events.Position{Seq: 2, Hash: events.Hash{1}}), ErrDamaged, "frame 2")
	wantError(t, r.reopen(events.Position{Seq: 1, Hash: events.Hash{1}}), ErrDamaged, "frame 1: it differs")
}

// These frames have good checksums, as they would from anyone who can write to the store.
func TestAForgedFrameIsRefused(t *testing.T) {
	forgeries := map[string]func(frame *events.Frame, writer **identity.Secret){
		"signature":        func(_ *events.Frame, writer **identity.Secret) { *writer = identity.NewSecret() },
		"format version 2": func(frame *events.Frame, _ **identity.Secret) { frame.Version++ },
		`the log "ledger"`: func(frame *events.Frame, _ **identity.Secret) { frame.Log = "ledger" },
		"frame 3 stands":   func(frame *events.Frame, _ **identity.Secret) { frame.Seq++ },
		"log key":          func(frame *events.Frame, _ **identity.Secret) { frame.Sealed[30] ^= 1 },
		"leaves are not":   func(frame *events.Frame, _ **identity.Secret) { frame.Leaves = nil },
		"does not end":     func(frame *events.Frame, _ **identity.Secret) { frame.More = true },
		"is part 1 of":     func(frame *events.Frame, _ **identity.Secret) { frame.Part = 1 },
	}
	for words, forge := range forgeries {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.add("a")
			forged := record("forged", "")
			entry, err := encodeRecord(&forged)
			r.must(err)
			payload, leaves, _ := pack([]queued{entry}, entry.size())
			frame, writer := events.Frame{
				Version: events.FrameVersion, Log: "execlog", Seq: 2, Prev: r.head.Hash,
				Leaves: leaves, Sealed: r.Journal.config.Sealer.Seal(payload, r.head.Hash[:]),
			}, r.writer
			forge(&frame, &writer)
			stored, _ := frame.Sign(writer)
			r.must(r.shelf.link.put(r.shelf.live, 2, stored))
			err = r.reopen(events.Position{})
			wantError(t, err, ErrDamaged, "frame 2: ")
			wantError(t, err, ErrDamaged, words)
		})
	}
}
