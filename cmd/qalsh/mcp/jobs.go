package mcp

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// maxJobs bounds the jobs in memory. One that has ended makes room, and is fetched again if its chat comes back.
	maxJobs = 1024
	// markLife is how long after its last job a chat can still be told how they ended.
	markLife   = 7 * 24 * time.Hour
	sweepEvery = time.Hour
)

// job is a request that was handed back before its end.
type job struct {
	id, host, shell string
	session         *sdk.ServerSession // to notify
	adopted         time.Time          // when it was found by its mark, if it was

	ended  chan struct{}
	ending *reply // set before ended is closed
}

func (j *job) hasEnded() bool {
	select {
	case <-j.ended:
		return true
	default:
		return false
	}
}

// jobs are the ends that chats have yet to hear of. Each has a mark on disk,
// dir/SHELL/ID, which holds its host. So it outlasts the server, and whichever
// server removes the mark is the one that tells the chat.
type jobs struct {
	dir string
	log *slog.Logger

	mu    sync.Mutex
	held  []*job // oldest first
	swept time.Time
}

// add holds a job, and returns false if it is held already or there is no room.
func (t *jobs) add(j *job) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.ContainsFunc(t.held, func(held *job) bool { return held.id == j.id }) {
		return false
	}
	if len(t.held) == maxJobs {
		oldest := slices.IndexFunc(t.held, (*job).hasEnded)
		if oldest < 0 {
			return false
		}
		t.held = slices.Delete(t.held, oldest, oldest+1)
	}
	j.ended = make(chan struct{})
	t.held = append(t.held, j)
	return true
}

// place is where a job runs, and for which chat.
type place struct{ host, shell string }

// find returns the zero place for a job that is not held.
func (t *jobs) find(id string) place {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.held, func(j *job) bool { return j.id == id }); i >= 0 {
		return place{t.held[i].host, t.held[i].shell}
	}
	return place{}
}

func (t *jobs) of(shell string) (held []*job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, j := range t.held {
		if j.shell == shell {
			held = append(held, j)
		}
	}
	return held
}

// mark records that a job's chat is owed its end.
func (t *jobs) mark(j *job, now time.Time) error {
	if j.shell == "" {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.swept) > sweepEvery {
		t.swept = now
		t.sweep(now)
	}
	dir := filepath.Join(t.dir, j.shell)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, j.id), []byte(j.host), 0o600)
}

// marked returns a chat's jobs that have a mark and are not held.
func (t *jobs) marked(shell string) (found []*job) {
	dir := filepath.Join(t.dir, shell)
	marks, _ := os.ReadDir(dir) // most chats have none
	for _, mark := range marks {
		if t.find(mark.Name()).host != "" {
			continue
		}
		if host, err := os.ReadFile(filepath.Join(dir, mark.Name())); err == nil && len(host) > 0 {
			found = append(found, &job{id: mark.Name(), host: string(host), shell: shell, adopted: time.Now()})
		}
	}
	return found
}

// collect lets go of a chat's job, and reports whether the chat was still owed its end.
func (t *jobs) collect(shell, id string) (owed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.held, func(j *job) bool { return j.id == id && j.shell == shell })
	if i < 0 {
		return false
	}
	t.held = slices.Delete(t.held, i, i+1)
	if shell == "" {
		return false
	}
	dir := filepath.Join(t.dir, shell)
	err := os.Remove(filepath.Join(dir, id))
	_ = os.Remove(dir) // it fails while the chat has other jobs
	return !errors.Is(err, fs.ErrNotExist)
}

func (t *jobs) sweep(now time.Time) {
	chats, _ := os.ReadDir(t.dir) // there are none before the first job
	for _, chat := range chats {
		if info, err := chat.Info(); err == nil && now.Sub(info.ModTime()) > markLife {
			if err := os.RemoveAll(filepath.Join(t.dir, chat.Name())); err != nil {
				t.log.Warn("cannot remove an old chat's marks", "error", err)
			}
		}
	}
}
