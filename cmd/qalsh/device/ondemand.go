package device

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/events/identity"
)

// maxDaemonLog is the size above which an on-demand daemon's log starts afresh.
const maxDaemonLog = 1 << 20

// Wake starts an on-demand device's daemon, and returns once it listens. The
// daemon is this same program, so only the qalsh binary may call it.
func Wake(ctx context.Context, home identity.Home, name string) error {
	p := place{home, name}
	s, err := p.settings()
	if err != nil {
		return err
	}
	if !s.OnDemand {
		return fmt.Errorf("%s is not being served: start it with `qalsh device-serve %s`", name, name)
	}
	if p.answers() {
		return nil
	}
	log, logged, err := p.openDaemonLog()
	if err != nil {
		return err
	}
	defer log.Close()
	exited, err := p.spawn(log)
	if err != nil {
		return fmt.Errorf("cannot start the daemon of %s: %w", name, err)
	}
	var exit error
	err = poll(ctx, func() bool {
		select {
		case exit = <-exited:
			return true // with no error, another caller's daemon came first
		default:
			return p.answers()
		}
	})
	if exit != nil {
		said, _ := os.ReadFile(log.Name())
		return fmt.Errorf("the daemon of %s did not start: %s", name, bytes.TrimSpace(said[min(logged, int64(len(said))):]))
	}
	return err
}

func (p place) openDaemonLog() (log *os.File, size int64, err error) {
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if info, err := os.Stat(p.path(daemonLog)); err == nil {
		if size = info.Size(); size > maxDaemonLog {
			flags, size = flags|os.O_TRUNC, 0
		}
	}
	log, err = os.OpenFile(p.path(daemonLog), flags, 0o600)
	return log, size, err
}

func (p place) spawn(log *os.File) (exited <-chan error, err error) {
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// A pipe inherited from whoever ran this command would stay open as long as
	// the daemon. Kernels before 5.11 lack the call, and keep that nuisance.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	daemon := exec.Command(binary, "device-serve", p.name, "--on-demand")
	daemon.Env = append(os.Environ(), "QALSH_HOME="+string(p.home))
	daemon.Dir, daemon.Stdout, daemon.Stderr = "/", log, log
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := daemon.Start(); err != nil {
		return nil, err
	}
	exit := make(chan error, 1)
	go func() { exit <- daemon.Wait() }()
	return exit, nil
}

// poll waits for another process to bring about a condition.
func poll(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithTimeoutCause(ctx, lockWait, errors.New("the daemon did not respond in time; see its log"))
	defer cancel()
	for !done() {
		select {
		case <-time.After(lockPoll):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
