// Package runner is the only place where a caller's process starts. It knows no policy.
//
// The daemon holds a Runner, which starts this same program twice more:
//
//	daemon       holds the keys
//	└ keeper     as the daemon's user: kills all beneath it when the daemon or the worker dies
//	  └ worker   as run_as, in the sandbox: runs every task, and is not trusted
//	    └ commands
//
// Read runner.go, worker.go and converse.go for the daemon's side, then
// main.go, keeper.go, serve.go and run.go for the other.
package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"qalsh/events"
	"qalsh/events/codec"
)

var errClosed = errors.New("the runner is closed")

// Runner runs tasks in a worker process. It is safe for concurrent use.
type Runner struct {
	mu sync.Mutex
	// workers holds those that may be alive. The last takes new tasks, and the others drain.
	workers []*worker
	closed  bool
}

// New returns a Runner. It starts nothing until it is used.
func New() *Runner { return new(Runner) }

// Reach has nothing to do, since the machine is this one.
func (r *Runner) Reach(context.Context) *events.Refusal { return nil }

// Prepare makes sure that a worker is running under this confinement, and
// names the controls in force. An error gives the cause and the cure.
func (r *Runner) Prepare(confinement Confinement) (enforced []string, err error) {
	w, err := r.hire(&confinement)
	if err != nil {
		return nil, err
	}
	defer w.release()
	return slices.Clone(w.enforced), nil
}

// Run runs a task, and returns once all its processes are gone and all its
// output is written. After an error the task may have run.
func (r *Runner) Run(ctx context.Context, task Task, streams Streams) (Result, error) {
	message := codec.Encode(&task)
	if len(message) > maxFrameBytes {
		return Result{}, fmt.Errorf("the task takes %d bytes, and the limit is %d", len(message), maxFrameBytes)
	}
	for retried := false; ; retried = true {
		if ctx.Err() != nil {
			return Result{Interrupted: true}, nil
		}
		w, err := r.hire(&task.Confinement)
		if err != nil {
			return Result{}, err
		}
		result, err := w.run(ctx, &task, message, &streams)
		w.release()
		// A worker that died idle shows it only now.
		if retried || !errors.Is(err, errUndelivered) {
			return result, err
		}
	}
}

// hire returns a worker for this confinement, which stays until it is released.
func (r *Runner) hire(confinement *Confinement) (*worker, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return nil, errClosed
	}
	if len(r.workers) > 0 {
		w := r.workers[len(r.workers)-1]
		if w.confinement.equal(confinement) && !w.watch.Changed() && w.hire() {
			return w, nil
		}
		w.drain()
	}
	w, err := startWorker(confinement)
	if err != nil {
		return nil, err
	}
	r.workers = append(slices.DeleteFunc(r.workers, (*worker).isGone), w)
	return w, nil
}

// Close kills every worker and all that they run, and returns once they are gone.
func (r *Runner) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, w := range r.workers {
		w.stop()
	}
	r.workers = nil
}
