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
	"qalsh/runner/proctree"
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

// setupFile is kept for the process's life, so that no finaliser closes it.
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

// keep starts the worker, and kills all beneath this process once the worker or the daemon is gone.
func keep(s *setup) error {
	// A signal meant for the daemon must not end the one that clears up after it.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGTERM, unix.SIGPIPE)
	if err := keepDescriptorsFromChildren(); err != nil {
		return err
	}
	forest, err := proctree.Adopt(nil)
	if err != nil {
		return err
	}
	proctree.SweepCgroups()
	var cgroup *proctree.Cgroup
	if s.Box.AllowsCgroups() {
		cgroup, _ = proctree.MakeCgroup(s.User.UID) // many users have none, and the worker says which it got
	}
	pid, exited, err := startSandbox(s, cgroup)
	if cgroup != nil && err != nil { // containers often bar the call that starts a process in a cgroup
		cgroup.Remove()
		cgroup = nil
		pid, exited, err = startSandbox(s, nil)
	}
	if err != nil {
		return fmt.Errorf("starting a process for hidden=%s: %w", s.Box.Means, err)
	}
	if cgroup != nil {
		defer cgroup.Remove()
	}
	defer forest.Clear()
	unix.Close(controlFD)
	// Not sooner: a child's user namespace can be given its ids only while it can be dumped.
	if err := forbidDumps(); err != nil {
		return err
	}
	ends := []unix.PollFd{{Fd: int32(exited), Events: unix.POLLIN}, {Fd: int32(unix.Stdin), Events: unix.POLLIN}}
	for ends[0].Revents|ends[1].Revents == 0 {
		poll(ends, -1)
	}
	var status unix.WaitStatus
	if ended, _ := unix.Wait4(pid, &status, unix.WNOHANG, nil); ended == pid && status.Signaled() {
		fmt.Fprintln(os.Stderr, "signal:", status.Signal())
	}
	return nil
}

func startSandbox(s *setup, cgroup *proctree.Cgroup) (pid, exited int, err error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return 0, 0, err
	}
	defer null.Close()
	argv := []string{roleSandbox}
	attr := syscall.ProcAttr{
		Files: []uintptr{null.Fd(), null.Fd(), os.Stderr.Fd(), controlFD, setupFD},
		Sys:   &syscall.SysProcAttr{Setsid: true, PidFD: &exited},
	}
	if cgroup != nil {
		argv, attr.Files = append(argv, killByCgroup), append(attr.Files, cgroup.Worker.Fd())
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(cgroup.Worker.Fd())
	}
	s.Box.Isolate(attr.Sys)
	pid, err = syscall.ForkExec(ownProgram, argv, &attr)
	if err == nil && exited < 0 {
		err = fmt.Errorf("qalsh needs Linux 5.3 or later: %w", unix.ENOSYS)
	}
	return pid, exited, err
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

// poll waits for an event or a signal, and reports whether the time ran out.
func poll(fds []unix.PollFd, millis int) (timedOut bool) {
	for i := range fds {
		fds[i].Revents = 0
	}
	n, err := unix.Poll(fds, millis)
	return n == 0 && err == nil
}
