package proctree

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupPrefix = "qalsh-"

// Cgroup is the part of cgroup v2 that holds one worker and its runs:
//
//	qalsh-PID-RANDOM/   the maker's alone, so that another user has no path to what follows
//	    worker/         the worker, which reaches it by descriptor
//	        1/ 2/ ...   one for each live run, used again by later ones
type Cgroup struct {
	// outer is locked for as long as its maker lives.
	outer *os.File
	// Worker is the worker's own cgroup.
	Worker *os.File
}

// MakeCgroup makes a Cgroup under this process's own, for a worker that runs as uid.
func MakeCgroup(uid int) (*Cgroup, error) {
	parent, err := ownCgroupDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(parent, fmt.Sprintf("%s%d-%.8s", cgroupPrefix, os.Getpid(), rand.Text()))
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	c := new(Cgroup)
	if c.outer, err = lockCgroup(dir); err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	worker := filepath.Join(dir, "worker")
	err = errors.Join(
		unix.Access(filepath.Join(dir, "cgroup.kill"), unix.W_OK), // Linux 5.14
		os.Mkdir(worker, 0o700),
		os.Chown(worker, uid, -1),
		os.Chown(filepath.Join(worker, "cgroup.procs"), uid, -1),
	)
	if err == nil {
		c.Worker, err = os.Open(worker)
	}
	if err != nil {
		c.Remove()
		return nil, err
	}
	return c, nil
}

func lockCgroup(dir string) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		folder.Close()
		return nil, err
	}
	return folder, nil
}

// Remove kills all that is in the cgroup and deletes it. One that will not
// empty in time is left to SweepCgroups.
func (c *Cgroup) Remove() {
	defer c.outer.Close()
	if c.Worker != nil {
		defer c.Worker.Close()
	}
	killCgroup(int(c.outer.Fd()))
	patiently(killWait, func() bool {
		var dirs []string
		_ = filepath.WalkDir(c.outer.Name(), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		var err error
		for _, dir := range slices.Backward(dirs) {
			err = unix.Rmdir(dir)
		}
		return !errors.Is(err, unix.EBUSY)
	})
}

// killCgroup kills every process in and under a cgroup. If it cannot, they are still killed one by one.
func killCgroup(dir int) {
	if fd, err := unix.Openat(dir, "cgroup.kill", unix.O_WRONLY|unix.O_CLOEXEC, 0); err == nil {
		_, _ = unix.Write(fd, []byte("1"))
		unix.Close(fd)
	}
}

// SweepCgroups removes the Cgroups under this process's own whose makers died
// before they could, and kills what is left in them.
func SweepCgroups() {
	parent, err := ownCgroupDir()
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(parent) // no access, so none of ours
	for _, entry := range entries {
		var maker int
		if _, err := fmt.Sscanf(entry.Name(), cgroupPrefix+"%d-", &maker); err != nil || maker <= 0 {
			continue
		}
		// The pid covers the moment before the maker has its lock, and the lock a maker in another PID namespace.
		if !errors.Is(unix.Kill(maker, 0), unix.ESRCH) {
			continue
		}
		if outer, err := lockCgroup(filepath.Join(parent, entry.Name())); err == nil {
			(&Cgroup{outer: outer}).Remove()
		}
	}
}

// cgroupMount shows the cgroup called root at a folder.
type cgroupMount struct{ root, at string }

func cgroupMounts() []cgroupMount {
	table, _ := os.ReadFile("/proc/self/mountinfo") // without it there are none to use
	return parseCgroupMounts(string(table))
}

func parseCgroupMounts(table string) []cgroupMount {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace
	var mounts []cgroupMount
	for line := range strings.Lines(table) {
		head, _, ok := strings.Cut(line, " - cgroup2 ")
		if fields := strings.Split(head, " "); ok && len(fields) > 4 {
			mounts = append(mounts, cgroupMount{root: unescape(fields[3]), at: unescape(fields[4])})
		}
	}
	return mounts
}

// CgroupMounts lists the folders at which cgroup v2 is mounted.
func CgroupMounts() []string {
	var folders []string
	for _, mount := range cgroupMounts() {
		folders = append(folders, mount.at)
	}
	return folders
}

func ownCgroupDir() (string, error) {
	own := cgroupOf(os.Getpid())
	for _, mount := range cgroupMounts() {
		if below, err := filepath.Rel(mount.root, own); err == nil && filepath.IsLocal(below) {
			return filepath.Join(mount.at, below), nil
		}
	}
	return "", errors.New("cgroup v2 is not mounted")
}

// cgroupOf names a process's cgroup, or returns "".
func cgroupOf(pid int) string { return procLine(pid, "cgroup", "0::") }

// procLine returns the rest of the line with this prefix in one of a process's files, or "".
func procLine(pid int, file, prefix string) string {
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + file) // it may have gone
	for line := range strings.Lines(string(content)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

// patiently calls done, ever less often, until it returns true or limit has passed.
func patiently(limit time.Duration, done func() bool) {
	const firstPause, longestPause = 100 * time.Microsecond, 10 * time.Millisecond
	deadline := time.Now().Add(limit)
	for pause := firstPause; !done() && time.Now().Before(deadline); pause = min(2*pause, longestPause) {
		time.Sleep(pause)
	}
}
