package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"qalsh/events/text"
	"qalsh/runner/sandbox"
	"qalsh/runner/shell"
)

const (
	// stopWait is how long a worker gets to stop a task, and a keeper to stop its worker.
	stopWait = 8 * time.Second
	// deathWait is how long a worker that has closed a lane gets to turn out dead.
	deathWait = 2 * time.Second
	// maxIdleLanes bounds the lanes that are kept for later tasks.
	maxIdleLanes = 32
)

var errUndelivered = errors.New("the task did not reach the worker")

// worker is the daemon's hold on a worker process and its keeper.
type worker struct {
	confinement Confinement
	watch       *sandbox.Watch
	enforced    []string

	keeper *os.Process
	// control passes new lanes to the worker.
	control *net.UnixConn
	// tether is the keeper's standard input, whose end tells it to stop, and the standard error of both.
	tether *net.UnixConn
	// gone is closed once both have exited and lastWords is set.
	gone      chan struct{}
	lastWords string

	mu       sync.Mutex
	hires    int
	draining bool
	idle     []*lane
}

// hire keeps the worker until release, unless it takes no more tasks.
func (w *worker) hire() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.draining {
		w.hires++
	}
	return !w.draining
}

func (w *worker) release() {
	w.mu.Lock()
	w.hires--
	finished := w.draining && w.hires == 0
	w.mu.Unlock()
	if finished {
		w.dismiss()
	}
}

// drain lets the worker finish what it runs, and then dismisses it.
func (w *worker) drain() {
	w.mu.Lock()
	w.draining = true
	finished := w.hires == 0
	w.mu.Unlock()
	if finished {
		w.dismiss()
	}
}

// dismiss tells the keeper to kill the worker and all that it runs.
func (w *worker) dismiss() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.draining = true
	_ = w.tether.CloseWrite() // it may have been dismissed before
	for _, l := range w.idle {
		l.conn.Close()
	}
	w.idle = nil
}

// stop dismisses the worker and waits until it is gone.
func (w *worker) stop() {
	w.dismiss()
	if !w.goneWithin(stopWait) {
		_ = w.keeper.Kill() // it may have just exited
		<-w.gone
	}
}

func (w *worker) goneWithin(limit time.Duration) bool {
	select {
	case <-w.gone:
		return true
	case <-time.After(limit):
		return false
	}
}

func (w *worker) isGone() bool {
	select {
	case <-w.gone:
		return true
	default:
		return false
	}
}

func (w *worker) takeLane() (*lane, error) {
	w.mu.Lock()
	if last := len(w.idle) - 1; last >= 0 {
		defer w.mu.Unlock()
		l := w.idle[last]
		w.idle = w.idle[:last]
		return l, nil
	}
	w.mu.Unlock()

	near, far, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer far.Close()
	_ = w.control.SetWriteDeadline(time.Now().Add(stopWait)) // if it is closed, the write says so
	if _, _, err := w.control.WriteMsgUnix([]byte{0}, unix.UnixRights(int(far.Fd())), nil); err != nil {
		near.Close()
		return nil, w.fail(errUndelivered)
	}
	return newLane(near), nil
}

func (w *worker) returnLane(l *lane, reusable bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if reusable && !w.draining && len(w.idle) < maxIdleLanes {
		w.idle = append(w.idle, l)
	} else {
		l.conn.Close()
	}
}

// run sends the task, which message encodes, and serves it until its result.
func (w *worker) run(ctx context.Context, task *Task, message []byte, streams *Streams) (Result, error) {
	l, err := w.takeLane()
	if err != nil {
		return Result{}, err
	}
	disarm := context.AfterFunc(ctx, l.hangUp)
	result, err := l.converse(ctx, task, message, streams)
	// After a copy, part of it may still be on its way.
	w.returnLane(l, disarm() && ctx.Err() == nil && err == nil && !task.isCopy())

	switch {
	case err == nil:
		return result, nil
	case ctx.Err() != nil && errors.Is(err, errUndelivered):
		return Result{Interrupted: true}, nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		w.stop()
		return Result{
			Exit: shell.Exit{Signal: int(unix.SIGKILL)}, Ran: true, Interrupted: true,
			Notes: []string{"the worker process did not answer, so it was killed with all that it ran"},
		}, nil
	}
	return Result{}, w.fail(err)
}

// fail stops a worker that is dead or cannot be believed, and says why.
func (w *worker) fail(cause error) error {
	// A dying worker's sockets close just before its keeper learns how it died.
	if errors.Is(cause, io.EOF) {
		w.drain()
		w.goneWithin(deathWait)
	}
	w.stop()
	return fmt.Errorf("the worker process ended (%s), and all that it ran was stopped: %w",
		cmp.Or(text.Visible(w.lastWords), "the daemon stopped it"), cause)
}
