package audit_test

import (
	"context"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"qalsh/test/rig"
)

func TestAuditsPassWhileTheLogGrows(t *testing.T) {
	path, err := binary()
	must(t, err)
	home := rig.Home{Binary: path, Dir: t.TempDir()}
	device, err := home.Serve("box", firstPolicy+"max_requests_per_s: 100000\n")
	must(t, err)
	defer func() { must(t, device.Stop()) }()
	agent := rig.Home{Binary: path, Dir: t.TempDir()}
	must(t, device.Pair(agent, "me", "--credit", "500"))
	caller, err := agent.Client("me")
	must(t, err)
	defer caller.Close()

	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for range 2 {
		callers.Go(func() {
			for ctx.Err() == nil {
				if _, err := caller.Exec(t.Context(), "box", "echo", strings.Repeat("x", 20_000)); err != nil { // large, so that the index is saved meanwhile
					t.Error(err)
					return
				}
			}
		})
	}
	file := filepath.Join(t.TempDir(), "export.jsonl")
	for range 2 {
		for _, args := range [][]string{{"audit", "--replay"}, {"audit", "--verify"}, {"audit", "--export", file, "--since", "50ms"}, {"verify", file}} {
			_, err := home.Run(args...)
			must(t, err)
		}
	}
}
