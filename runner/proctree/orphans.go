package proctree

import (
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// settleWait is how long busy leftovers get before they are named and killed. The child
	// of `sleep 20 &` may not have become sleep yet, and that of `> >(tee log)` has yet to write.
	settleWait = 200 * time.Millisecond
	// maxSurveyed bounds the work of naming leftovers.
	maxSurveyed = 64
)

// Leftovers names, without repeats, the programs that a run left running.
type Leftovers struct {
	Stopped []string
	// Surviving could not be killed: they are another user's, or stuck in the kernel.
	Surviving []string
}

// Tidy collects the tree's orphans that have ended. A long run calls it now and then.
func (t *Tree) Tidy() {
	if t.hasOrphans() {
		t.eachOrphan(func(int) {})
	}
}

// End kills what the tree's processes left behind, and waits until it is gone.
// It comes after their Waits.
func (t *Tree) End() Leftovers {
	var left Leftovers
	if t.hasOrphans() {
		left = t.stopOrphans()
	}
	t.forest.mu.Lock()
	t.ended = true
	reusable := !t.spent
	t.forest.mu.Unlock()
	t.forest.returnTag(t.tag, reusable)
	return left
}

func (t *Tree) stopOrphans() Leftovers {
	f := t.forest
	f.mu.Lock()
	killed := t.killed
	f.mu.Unlock()
	var left Leftovers
	if !killed {
		patiently(settleWait, func() (settled bool) {
			var orphans []int
			reaped := t.eachOrphan(func(pid int) { orphans = append(orphans, pid) })
			left.Stopped, settled = survey(orphans)
			return settled && !reaped
		})
	}
	t.Kill()
	// Each death hands this process the next generation.
	patiently(killWait, func() bool {
		dying := false
		reaped := t.eachOrphan(func(pid int) {
			if kill(pid) || f.cgroup != nil && f.tagOf(pid) == t.tag.id {
				dying = true
			}
		})
		return !dying && !reaped
	})
	var surviving []int
	t.eachOrphan(func(pid int) { surviving, f.abandoned[pid] = append(surviving, pid), true })
	left.Surviving, _ = survey(surviving)
	left.Stopped = slices.DeleteFunc(left.Stopped, func(name string) bool { return slices.Contains(left.Surviving, name) })
	return left
}

// eachOrphan reaps the orphans that the tree answers for, and visits those still alive, with the forest locked.
// Once it has reaped one, that one's children may have arrived unseen.
func (t *Tree) eachOrphan(visit func(pid int)) (reaped bool) {
	f := t.forest
	f.starting.Lock()
	defer f.starting.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	for pid := range f.abandoned {
		if reap(pid) {
			delete(f.abandoned, pid)
		}
	}
	for _, pid := range childrenOf(os.Getpid()) {
		switch {
		case !t.answersFor(pid):
		case reap(pid):
			reaped = true
		default:
			visit(pid)
		}
	}
	return reaped
}

// survey names the processes and their descendants, and reports whether all are at rest.
func survey(pids []int) (names []string, resting bool) {
	resting = true
	for i := 0; i < min(len(pids), maxSurveyed); i++ {
		state := procLine(pids[i], "status", "State:")
		if state == "" || state[0] == 'Z' {
			continue
		}
		if strings.ContainsAny(state[:1], "RD") {
			resting = false
		}
		if name := procLine(pids[i], "comm", ""); !slices.Contains(names, name) {
			names = append(names, name)
		}
		pids = append(pids, childrenOf(pids[i])...)
	}
	return names, resting
}
