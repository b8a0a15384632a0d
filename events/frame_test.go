package events

import (
	"bytes"
	"testing"

	"qalsh/events/identity"
)

func sampleFrame() (*Frame, *identity.Secret) {
	return &Frame{Version: FrameVersion, Log: "execlog", Seq: 7, Prev: Hash{1}, Part: 2, Leaves: []Hash{{2}, {3}}, Sealed: []byte("sealed")},
		identity.FromSeed(identity.Key{4})
}

// Logs are kept for good, so a change to these bytes needs a new FrameVersion.
func TestFrameFormatIsFixed(t *testing.T) {
	frame, writer := sampleFrame()
	stored, _ := frame.Sign(writer)
	if got := HashOf(&stored).String(); got != "530ebad82f7bdfd39a028e9cf27a9dada49bc4455208075398d8b33294906ced" {
		t.Fatalf("the stored frame hashes to %s", got)
	}
}

func TestEveryByteOfAFrameIsCheckedWithoutTheLogKey(t *testing.T) {
	frame, writer := sampleFrame()
	stored, at := frame.Sign(writer)
	if _, got, err := OpenFrame(stored, frame.Log, writer.SignKey()); err != nil || got != at {
		t.Fatalf("opened at %v, %v; want %v", got, err, at)
	}
	for i := range stored {
		flipped := bytes.Clone(stored)
		flipped[i] ^= 1
		for _, bad := range [][]byte{flipped, stored[:i]} {
			if _, _, err := OpenFrame(bad, frame.Log, writer.SignKey()); err == nil {
				t.Fatalf("a frame that is changed or cut at byte %d opens", i)
			}
		}
	}
}

func TestAFrameFollowsOnlyItsPredecessor(t *testing.T) {
	frame, _ := sampleFrame()
	for prev, want := range map[Position]bool{{6, Hash{1}}: true, {5, Hash{1}}: false, {6, Hash{9}}: false} {
		if err := frame.Follows(prev); (err == nil) != want {
			t.Errorf("after %v: %v", prev, err)
		}
	}
}
