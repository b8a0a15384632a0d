// Package proctree starts processes and answers for all that they start.
//
// The calling process becomes a subreaper, so nothing beneath it gets away by
// forking or by setsid: whatever loses its parent becomes the caller's child.
// Each run has a tag that its processes inherit, which tells whose such an
// orphan is. The tag is a cgroup where there is one. Elsewhere it is the soft
// value of RLIMIT_LOCKS, which Linux keeps and has not enforced since 2.4.
// An orphan with no live run's tag is killed, so shedding a tag gains nothing.
package proctree

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// killWait is how long killed processes get to die. Only one that is stuck in the kernel needs it.
	killWait = 2 * time.Second
	// firstMark is the RLIMIT_LOCKS of tag 0: high enough to look like no limit.
	firstMark = 1 << 30
	// maxIdleTags bounds the cgroups that are kept for later runs.
	maxIdleTags = 32
)

// Forest is every process beneath this one. While a Tree lives, nothing else may start or wait for children.
type Forest struct {
	// cgroup is this process's own, and cgroupName its name; nil and "" where tags are marks.
	cgroup     *os.File
	cgroupName string
	markLimit  uint64

	// starting is held, shared, around a start. Holding it alone ensures that every child is in started and has its tag.
	starting sync.RWMutex

	// mu guards what follows, and is held to reap a child, so that a listed pid stays that child's.
	mu        sync.Mutex
	started   map[int]*Tree
	abandoned map[int]bool // orphans that could not be killed
	live      map[int]bool // by tag
	idle      []tag
	lastTag   int
	lists     map[int]int // each thread's open list of children
	buffer    []byte
}

// tag marks the processes of one run.
type tag struct {
	id     int
	cgroup int // a descriptor, or -1
}

// Adopt makes this process a subreaper. cgroup is its own cgroup, if it may make others there, or nil.
func Adopt(cgroup *os.File) (*Forest, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	// For pid 0, a kernel that has the call says EINVAL.
	if _, err := unix.PidfdOpen(0, 0); errors.Is(err, unix.ENOSYS) {
		return nil, fmt.Errorf("waiting for processes needs Linux 5.3 or later: %w", err)
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil {
		return nil, err
	}
	f := &Forest{
		cgroup: cgroup, markLimit: limit.Max, buffer: make([]byte, os.Getpagesize()),
		started: map[int]*Tree{}, abandoned: map[int]bool{}, live: map[int]bool{}, lists: map[int]int{},
	}
	if cgroup != nil {
		f.cgroupName = cgroupOf(os.Getpid())
	}
	if _, err := f.childrenOfThread(os.Getpid()); err != nil {
		return nil, fmt.Errorf("listing child processes, which needs /proc and CONFIG_PROC_CHILDREN: %w", err)
	}
	return f, nil
}

// Clear kills every process beneath this one, and lets no more start. It comes before exit.
func (f *Forest) Clear() {
	f.starting.Lock()
	f.mu.Lock()
	patiently(killWait, func() bool {
		clean := true
		for _, pid := range childrenOf(os.Getpid()) {
			if reap(pid) || kill(pid) {
				clean = false
			}
		}
		return clean
	})
}

// takeTag returns a tag that no process has, and counts it as live.
func (f *Forest) takeTag() (tag, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if last := len(f.idle) - 1; last >= 0 {
		taken := f.idle[last]
		f.idle, f.live[taken.id] = f.idle[:last], true
		return taken, nil
	}
	f.lastTag++
	taken := tag{id: f.lastTag, cgroup: -1}
	if f.cgroup != nil {
		parent, name := int(f.cgroup.Fd()), strconv.Itoa(taken.id)
		err := unix.Mkdirat(parent, name, 0o700)
		if err == nil {
			taken.cgroup, err = unix.Openat(parent, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			return tag{}, fmt.Errorf("making a cgroup: %w", err)
		}
	}
	f.live[taken.id] = true
	return taken, nil
}

// returnTag ends a tag's life, and keeps it for another run if it is as good as new.
func (f *Forest) returnTag(t tag, reusable bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.live, t.id)
	if reusable && len(f.idle) < maxIdleTags {
		f.idle = append(f.idle, t)
	} else if t.cgroup >= 0 {
		unix.Close(t.cgroup)
		_ = unix.Unlinkat(int(f.cgroup.Fd()), strconv.Itoa(t.id), unix.AT_REMOVEDIR) // else it goes with its parent
	}
}

// tagOf reads a process's tag. It is no run's if the process has shed it.
func (f *Forest) tagOf(pid int) int {
	if f.cgroup == nil {
		soft, _, _ := strings.Cut(procLine(pid, "limits", "Max file locks"), " ")
		mark, _ := strconv.Atoi(soft)
		return mark - firstMark
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(cgroupOf(pid), f.cgroupName+"/"), "/")
	id, _ := strconv.Atoi(name)
	return id
}

// childrenOfThread lists the children of one of this process's threads, cheaply.
func (f *Forest) childrenOfThread(tid int) ([]int, error) {
	list, ok := f.lists[tid]
	if !ok {
		var err error
		if list, err = unix.Open("/proc/self/task/"+strconv.Itoa(tid)+"/children", unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
			return nil, err
		}
		f.lists[tid] = list
	}
	var content []byte
	for {
		n, err := unix.Pread(list, f.buffer, int64(len(content)))
		if err != nil {
			return nil, err
		}
		if n == 0 {
			return parsePids(content), nil
		}
		content = append(content, f.buffer[:n]...)
	}
}

// childrenOf lists the children of all of a process's threads.
func childrenOf(pid int) []int {
	lists, _ := filepath.Glob("/proc/" + strconv.Itoa(pid) + "/task/*/children") // the pattern is valid
	var children []int
	for _, list := range lists {
		content, _ := os.ReadFile(list) // the thread may have gone
		children = append(children, parsePids(content)...)
	}
	return children
}

func parsePids(list []byte) []int {
	var pids []int
	for field := range strings.FieldsSeq(string(list)) {
		if pid, err := strconv.Atoi(field); err == nil && pid > 1 {
			pids = append(pids, pid)
		}
	}
	return pids
}

// reap collects a child if it has ended, and reports whether it had.
func reap(child int) bool {
	pid, _ := unix.Wait4(child, nil, unix.WNOHANG|unix.WALL, nil)
	return pid == child
}

// kill kills a child that is not yet reaped, and reports whether it was allowed to.
// Its group goes too, since a fork cannot outrun that. Every run has sessions
// of its own, so no group holds processes of two.
func kill(child int) bool {
	if group, err := unix.Getpgid(child); err == nil && group > 1 && group != unix.Getpgrp() {
		_ = unix.Kill(-group, unix.SIGKILL)
	}
	return !errors.Is(unix.Kill(child, unix.SIGKILL), unix.EPERM)
}
