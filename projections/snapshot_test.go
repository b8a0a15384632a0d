package projections

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
)

func TestADamagedCacheIsReplacedByAnEmptyOne(t *testing.T) {
	headerBytes := 2 * os.Getpagesize()
	for name, damage := range map[string]func(index []byte) []byte{
		"cut short": func(index []byte) []byte { return index[:headerBytes] },
		"garbled":   func(index []byte) []byte { return append(index[:headerBytes], bytes.Repeat([]byte{0xa5}, 1<<20)...) },
	} {
		t.Run(name, func(t *testing.T) {
			check := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			dir, sealer, log := t.TempDir(), identity.NewSealer(identity.RandomKey()), slog.New(slog.DiscardHandler)
			state, err := Open(dir, sealer, log)
			check(err)
			booted := events.Record{Events: []events.Event{{Kind: events.Booted}}}
			check(state.Apply(&events.Commit{First: 1, Last: events.Position{Seq: 1}, Records: []events.Record{booted}}))
			check(state.Close())

			path := filepath.Join(dir, "index")
			index, err := os.ReadFile(path)
			check(err)
			check(os.WriteFile(path, damage(index), 0o600))

			state, err = Open(dir, sealer, log)
			check(err)
			if at := state.Position(); at.Seq != 0 {
				t.Errorf("the state is at frame %d, and would skip what the cache lost", at.Seq)
			}
			check(state.Close())
		})
	}
}
