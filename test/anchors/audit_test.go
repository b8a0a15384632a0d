package anchors_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/test/peers"
)

var verifyBox = []string{"audit", "box", "--verify"}

// confirmed waits until the log has recorded an anchoring, which it does soon after the answer.
func (s *served) confirmed(words string) {
	peers.Eventually(s.t, words, func() bool {
		stdout, _ := s.run(0, "audit", "box")
		return strings.Contains(stdout, "(anchored)")
	})
	s.prints(0, verifyBox, words)
}

func TestAnAuditAsksTheWitness(t *testing.T) {
	t.Parallel()
	w := peers.StartWitness(t)
	s := serve(t)
	s.register(w)
	s.anchorTo("{witness: %s, key: %s}", w.URL, w.Key)
	s.exec(0, events.AnchorDone, "one", "echo", "a")
	s.confirmed("confirms the first 1")

	file := filepath.Join(t.TempDir(), "export.jsonl")
	s.run(0, "audit", "box", "--export", file)
	s.prints(0, []string{"verify", file, "--cosigner", w.Key}, w.Key+", trusted")
	s.prints(1, []string{"verify", file, "--cosigner", receipt.WitnessKey("other", identity.RandomKey())}, "lacks the cosignature")

	// The device's own home has no receipts, so only the witness knows of the second request.
	folder, saved := identity.Home(s.device.Dir).Dir(identity.Device, "box"), filepath.Join(t.TempDir(), "saved")
	must(t, s.device.Stop())
	must(t, os.CopyFS(saved, os.DirFS(filepath.Join(folder, "store"))))
	must(t, s.device.Start())
	s.exec(0, events.AnchorDone, "two", "echo", "b")
	must(t, s.device.Stop())
	must(t, os.RemoveAll(filepath.Join(folder, "store")))
	must(t, os.RemoveAll(filepath.Join(folder, "cache")))
	must(t, os.Rename(saved, filepath.Join(folder, "store")))
	_, err := s.device.Run(verifyBox...)
	if err == nil {
		t.Fatal("a log that was cut short verifies")
	}
	contains(t, err.Error(), "cosigned 2 entries and the log has only 1")

	// Nor does it pass once it has outgrown what the witness saw.
	must(t, s.device.Start())
	must(t, s.device.Pair(s.device.Home, "other"))
	for range 2 {
		_, err = s.device.Run("exec", "box", "echo", "fork")
		must(t, err)
	}
	if _, err = s.device.Run(verifyBox...); err == nil || !strings.Contains(err.Error(), "when asked again") {
		t.Fatalf("got %v", err)
	}

	s.anchorTo("{witness: %s, key: %s, timeout_s: 1}", w.URL, w.Key)
	thaw := w.Freeze()
	late, err := s.device.Run(append(verifyBox, "--json")...)
	thaw()
	must(t, err)
	contains(t, late, "did not answer in time")

	w.Stop()
	printed, err := s.device.Run(append(verifyBox, "--json")...)
	must(t, err)
	contains(t, printed, `"checked":false`)
}

func TestAnAuditReadsTheTransactionBack(t *testing.T) {
	t.Parallel()
	c, other := newChain(t), newChain(t)
	s := serve(t)
	s.anchorTo("{evm: %s, key_file: %s}", c.URL, c.spec.KeyFile)
	s.exec(0, events.AnchorDone, "one", "echo", "a")
	s.confirmed("evm confirms the first 1")
	file := filepath.Join(t.TempDir(), "export.jsonl")
	s.run(0, "audit", "box", "--export", file)
	s.prints(0, []string{"verify", file, "--chain", c.URL}, "read back from block")
	s.prints(1, []string{"verify", file, "--chain", other.URL}, "not in the canonical chain")

	// With no daemon, nothing sends the transaction again.
	must(t, s.device.Stop())
	s.anchorTo("{evm: %s, key_file: %s}", other.URL, c.spec.KeyFile)
	if _, err := s.device.Run(verifyBox...); err == nil || !strings.Contains(err.Error(), "not in the canonical chain") {
		t.Fatalf("got %v", err)
	}
}
