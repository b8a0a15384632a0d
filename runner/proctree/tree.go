package proctree

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// ErrKilled is what Start returns once its Tree has been killed.
var ErrKilled = errors.New("the run has been stopped")

// Tree is the processes of one run. Its methods are safe for concurrent use.
type Tree struct {
	forest *Forest
	tag    tag

	// The forest's mu guards these.
	threads []int // those that started a process
	killed  bool
	ended   bool
	// spent keeps the tag from another run. Some kernels kill whatever is cloned into a cgroup that was once killed.
	spent bool
}

// Plant begins a run. End must follow.
func (f *Forest) Plant() (*Tree, error) {
	taken, err := f.takeTag()
	if err != nil {
		return nil, err
	}
	return &Tree{forest: f, tag: taken}, nil
}

// Process is one that a Tree started.
type Process struct {
	forest *Forest
	pid    int
	// Exited is a descriptor that polls as readable once Wait would not block. Wait closes it.
	Exited int
}

// Start executes a program in a session of its own. It sets attr.Sys.
func (t *Tree) Start(program string, argv []string, attr *syscall.ProcAttr) (*Process, error) {
	f := t.forest
	process := &Process{forest: f}
	// The death signal is for the day on which both this process and its keeper are killed.
	attr.Sys = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL, PidFD: &process.Exited}
	if f.cgroup != nil {
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, t.tag.cgroup
		f.starting.RLock()
		defer f.starting.RUnlock()
	} else {
		// A child takes its limits from this process, so starts take turns.
		f.starting.Lock()
		defer f.starting.Unlock()
		mark := unix.Rlimit{Cur: firstMark + uint64(t.tag.id), Max: f.markLimit}
		if err := unix.Setrlimit(unix.RLIMIT_LOCKS, &mark); err != nil {
			return nil, fmt.Errorf("the daemon's hard limit on file locks is too low to tell runs apart: %w", err)
		}
	}
	f.mu.Lock()
	stopped := t.killed || t.ended
	f.mu.Unlock()
	if stopped {
		return nil, ErrKilled
	}

	runtime.LockOSThread()
	thread := unix.Gettid()
	pid, err := syscall.ForkExec(program, argv, attr)
	runtime.UnlockOSThread()

	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		t.spent = true // the cgroup may be at fault
		return nil, err
	}
	process.pid, f.started[pid] = pid, t
	if !slices.Contains(t.threads, thread) {
		t.threads = append(t.threads, thread)
	}
	if t.killed {
		kill(pid)
	}
	return process, nil
}

// Wait waits for the process to end. It must be called once.
func (p *Process) Wait() unix.WaitStatus {
	defer unix.Close(p.Exited)
	for {
		if status, ok := p.reap(); ok {
			return status
		}
		_ = unix.Waitid(unix.P_PID, p.pid, nil, unix.WEXITED|unix.WNOWAIT, nil) // reap tells
	}
}

func (p *Process) reap() (status unix.WaitStatus, ok bool) {
	p.forest.mu.Lock()
	defer p.forest.mu.Unlock()
	if pid, _ := unix.Wait4(p.pid, &status, unix.WNOHANG, nil); pid == 0 {
		return 0, false
	}
	delete(p.forest.started, p.pid)
	return status, true
}

// Kill kills the tree and lets nothing more start in it. It does not wait; End does.
func (t *Tree) Kill() {
	t.forest.mu.Lock()
	defer t.forest.mu.Unlock()
	if t.ended {
		return
	}
	t.killed, t.spent = true, true
	if t.tag.cgroup >= 0 {
		killCgroup(t.tag.cgroup)
	}
	for pid, owner := range t.forest.started {
		if owner == t {
			kill(pid)
		}
	}
}

// hasOrphans reports whether End may have anything to do. It is all that most runs pay.
func (t *Tree) hasOrphans() bool {
	f := t.forest
	f.mu.Lock()
	defer f.mu.Unlock()
	// Orphans go to the first thread, and what a process clones with CLONE_PARENT to the thread that started it.
	for _, thread := range append([]int{os.Getpid()}, t.threads...) {
		children, err := f.childrenOfThread(thread)
		if err != nil || slices.ContainsFunc(children, t.answersFor) {
			return true
		}
	}
	return false
}

// answersFor reports whether a child is an orphan of this tree, or of no live one. The forest's mu must be held.
func (t *Tree) answersFor(child int) bool {
	f := t.forest
	if f.started[child] != nil || f.abandoned[child] {
		return false
	}
	id := f.tagOf(child)
	return id == t.tag.id || !f.live[id]
}
