package runner

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"qalsh/events/codec"
	"qalsh/runner/sandbox"
)

// ownProgram is this very binary, even after an upgrade has replaced its file.
const ownProgram = "/proc/self/exe"

// The roles in which the program starts itself, given as its name. The second becomes the third.
const (
	roleKeeper  = "qalsh-keeper"
	roleSandbox = "qalsh-sandbox"
	roleWorker  = "qalsh-worker"
)

// The descriptors that each role inherits.
const (
	controlFD = 3
	setupFD   = 4
	cgroupFD  = 5 // only if the role's argument is killByCgroup
)

// How a worker kills a run, as receipts name it.
const (
	killByCgroup    = "cgroup"
	killBySubreaper = "subreaper"
)

// setup is all that a worker is told about itself.
type setup struct {
	User User
	Box  sandbox.Box
}

// Main comes first in main and in TestMain. If a Runner started this process,
// Main plays its role and never returns.
func Main() {
	var role func(*setup) error
	switch {
	case len(os.Args) == 0:
		return
	case os.Args[0] == roleKeeper:
		role = keep
	case os.Args[0] == roleSandbox:
		role = enterSandbox
	case os.Args[0] == roleWorker:
		role = work
	default:
		return
	}
	s, err := readSetup()
	if err == nil {
		err = role(s)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// setupFile passes from role to role, so no finaliser may close it.
var setupFile *os.File

func readSetup() (*setup, error) {
	setupFile = os.NewFile(setupFD, "setup")
	data, err := io.ReadAll(io.NewSectionReader(setupFile, 0, math.MaxInt64))
	if err != nil {
		return nil, fmt.Errorf("%s is started only by a qalsh daemon: %w", os.Args[0], err)
	}
	return codec.Decode[setup](data)
}

// inheritedCgroup returns the worker's cgroup, or nil.
func inheritedCgroup() *os.File {
	if !slices.Contains(os.Args[1:], killByCgroup) {
		return nil
	}
	return os.NewFile(cgroupFD, "cgroup")
}

// enterSandbox confines this process and turns it into the worker.
func enterSandbox(s *setup) error {
	cgroup := inheritedCgroup()
	defer cgroup.Close() // keeps it open until the exec
	if err := s.Box.Enter(cgroup); err != nil {
		return err
	}
	// An exec keeps signals ignored or blocked, as nohup leaves them, but resets those that are caught.
	signal.Notify(make(chan os.Signal, 1))
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, new(unix.Sigset_t), nil); err != nil {
		return err
	}
	err := syscall.Exec(ownProgram, append([]string{roleWorker}, os.Args[1:]...), nil)
	return fmt.Errorf("executing the worker: %w", err)
}

// keepDescriptorsFromChildren marks all but the standard descriptors close-on-exec.
func keepDescriptorsFromChildren() error {
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

// forbidDumps closes this process's memory, environment and descriptors to others of its user.
func forbidDumps() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
