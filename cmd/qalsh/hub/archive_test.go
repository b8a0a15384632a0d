package hub

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
)

func readAll(t *testing.T, link *hublink.Link, device identity.Key, after uint64) (frames [][]byte) {
	t.Helper()
	for frame, err := range link.ReadArchive(t.Context(), device, after) {
		must(t, err)
		frames = append(frames, frame)
	}
	return frames
}

func TestOnlyTheArchivedTreeIsCosigned(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	d := f.device("web")
	frames, checkpoint := d.write(3, 10), d.checkpoint()
	early := d.archive(fleet.Batch{Frames: frames[:2], Checkpoint: checkpoint})
	equal(t, []string{early.Cosignature, early.Declined}, []string{"", "the checkpoint is of 3 leaves, and the archive has 2"})
	cosignature := d.archive(fleet.Batch{Frames: frames, Checkpoint: checkpoint}).Cosignature
	witness := get(receipt.ParseWitness(get(f.owner.Status(ctx))(t).Witness))(t)
	equal(t, get(witness.Cosigned(checkpoint+cosignature))(t), cosignature)

	lie := d.archive(fleet.Batch{Checkpoint: receipt.SignCheckpoint(d.Secret, events.Tree{Size: 3, Root: events.Hash{1}})})
	equal(t, []string{lie.Cosignature, lie.Declined}, []string{"", "the checkpoint's root is not that of the archived leaves"})
	refused(d.Archive(ctx, &fleet.Batch{Checkpoint: receipt.SignCheckpoint(f.key, d.tree.Head())}))(t, "not one that device")
}

func TestTheArchiveTakesOneHistory(t *testing.T) {
	f, ctx := newFleet(t, 1), t.Context()
	d, other := f.device("web"), f.device("db")
	d.write(2, 10)
	restored := &testDevice{Secret: d.Secret, last: d.last}
	d.write(2, 10)
	end := d.last
	d.archive(fleet.Batch{Frames: d.frames})
	d.write(3, 10)

	gap := d.archive(fleet.Batch{Frames: d.frames[5:]})
	equal(t, []any{gap.Gap, gap.Archive}, []any{true, end})
	equal(t, d.archive(fleet.Batch{Frames: d.frames[1:3]}).Archive, end)
	fork := restored.write(3, 10)
	for _, frames := range [][][]byte{fork[:1], fork[:2], fork, fork[2:]} {
		if _, err := d.Archive(ctx, &fleet.Batch{Frames: frames}); !errors.Is(err, hublink.ErrForked) {
			t.Fatalf("a fork of %d frames: %v", len(frames), err)
		}
	}
	changed := bytes.Clone(d.frames[4])
	changed[len(changed)-70] ^= 1
	for says, frames := range map[string][][]byte{
		"signature is not":    {changed},
		"not the writer's":    other.write(1, 10),
		"stands in its place": {d.frames[4], d.frames[6]},
		"too short":           {{1}},
		"a batch has at most": other.write(3, fleet.MaxBatchBytes/3),
	} {
		refused(d.Archive(ctx, &fleet.Batch{Frames: frames}))(t, says)
	}
	d.archive(fleet.Batch{Frames: d.frames[3:]})
	equal(t, readAll(t, d.Link, d.SignKey(), 0), d.frames)
	for _, err := range other.ReadArchive(ctx, d.SignKey(), 0) {
		refused(0, err)(t, "no such call")
	}
	d.close()
	equal(t, *d.connect(f), fleet.Joined{Archive: d.last, Tree: d.tree.Head()})
}

func TestAnArchiveReadsBackFromAnywhere(t *testing.T) {
	f := newFleet(t, 1)
	var devices []*testDevice
	for i := range 3 {
		devices = append(devices, f.device(fmt.Sprint("d", i)))
	}
	var writers sync.WaitGroup
	for i, d := range devices {
		writers.Go(func() {
			random := rand.New(rand.NewPCG(uint64(i), 0))
			for range 100 {
				count, size := 1+random.IntN(6), 20
				if random.IntN(30) == 0 {
					count, size = 1, events.MaxFramePayload
				}
				if _, err := d.Archive(t.Context(), &fleet.Batch{Frames: d.write(count, size)}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	for _, d := range devices {
		for _, after := range []int{0, len(d.frames) * 2 / 3, len(d.frames) - 1, len(d.frames)} {
			if !slices.EqualFunc(readAll(t, f.owner, d.SignKey(), uint64(after)), d.frames[after:], bytes.Equal) {
				t.Fatalf("other frames came back after %d", after)
			}
		}
	}
}

func TestADeviceThatFloodsHoldsUpOnlyItself(t *testing.T) {
	f := newFleet(t, 1)
	flooder, web, payer := f.device("flooder"), f.device("web"), f.worker(10)
	_, turn := f.leader()
	turn.mu.Lock()
	stuck := turn.callers[flooder.Public().Exchange]
	turn.mu.Unlock()
	stuck.archiving.Lock()
	release := sync.OnceFunc(stuck.archiving.Unlock)
	batch := &fleet.Batch{Frames: flooder.write(2, fleet.MaxBatchBytes/2-1000)}
	var flood sync.WaitGroup
	defer flood.Wait()
	defer release()
	const room = maxBytesPerKey / fleet.MaxBatchBytes
	for range room + 2 {
		flood.Go(func() {
			if _, err := flooder.Archive(t.Context(), batch); err != nil {
				t.Error(err)
			}
		})
	}
	taken := func() int {
		turn.mu.Lock()
		defer turn.mu.Unlock()
		return stuck.calls
	}
	eventually(t, "the flooder has its share", func() bool { return taken() >= room })
	ask := web.ask(payer, "1", 1)
	web.hold(ask, "")
	equal(t, web.archive(fleet.Batch{Frames: web.write(1, largeBytes), Claims: web.claims(ask, 1)}).Settlements[0].Unpaid, "")
	equal(t, taken(), room)
	release()
	flood.Wait()
	equal(t, get(f.owner.Status(t.Context()))(t).ArchivedFrames, 3)
}
