package runner

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"qalsh/runner/proctree"
)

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
	pid, err := startSandbox(s, cgroup)
	if cgroup != nil && err != nil { // containers often bar the call that starts a process in a cgroup
		cgroup.Remove()
		cgroup = nil
		pid, err = startSandbox(s, nil)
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
	return watchOver(pid)
}

// watchOver returns once the daemon lets go or the worker halts, and says how it halted.
func watchOver(pid int) error {
	dismissed, halted := make(chan struct{}), make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // however it ends, the daemon has let go
		close(dismissed)
	}()
	// A worker that a command has suspended enforces nothing, so it counts as dead.
	go func() {
		for errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		close(halted)
	}()
	select {
	case <-dismissed:
	case <-halted:
	}
	var status unix.WaitStatus
	switch ended, _ := unix.Wait4(pid, &status, unix.WNOHANG|unix.WUNTRACED, nil); {
	case ended == pid && status.Signaled():
		return fmt.Errorf("signal: %v", status.Signal())
	case ended == pid && status.Stopped():
		return errors.New("it was suspended")
	}
	return nil
}

func startSandbox(s *setup, cgroup *proctree.Cgroup) (int, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer null.Close()
	argv := []string{roleSandbox}
	attr := syscall.ProcAttr{
		Files: []uintptr{null.Fd(), null.Fd(), os.Stderr.Fd(), controlFD, setupFD},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	}
	if cgroup != nil {
		argv, attr.Files = append(argv, killByCgroup), append(attr.Files, cgroup.Worker.Fd())
		attr.Sys.UseCgroupFD, attr.Sys.CgroupFD = true, int(cgroup.Worker.Fd())
	}
	s.Box.Isolate(attr.Sys)
	return syscall.ForkExec(ownProgram, argv, &attr)
}
