// Package checks runs a long series of independent checks on every core, in
// bounded memory, and reports the first that fails in the order of the series.
package checks

import "runtime"

const (
	// One goroutine runs a batch of at most this many checks, or of just over this many bytes.
	batchChecks = 256
	batchBytes  = 1 << 20
	// batchesPerCore are worked on ahead.
	batchesPerCore = 2
)

// Check is one item of a series.
type Check struct {
	// Bytes is about how much memory it holds until it has run.
	Bytes int
	// Run may read only what nothing changes any more.
	Run func(*Signatures) error
	// Locate adds to a failure where in the series it is.
	Locate func(error) error
}

// Queue is a series of checks. The zero value is ready. It is for one goroutine.
type Queue struct {
	gathered []Check
	bytes    int
	running  []chan error
	failure  error
}

// Add queues a check. An error is the failure of that one or an earlier one.
func (q *Queue) Add(check Check) error {
	if q.gathered, q.bytes = append(q.gathered, check), q.bytes+check.Bytes; len(q.gathered) < batchChecks && q.bytes < batchBytes {
		return q.failure
	}
	return q.advance(batchesPerCore * runtime.GOMAXPROCS(0))
}

// Wait runs all that is queued. If none of it fails, it returns later: a failure
// that the caller found further on in the series, or nil.
func (q *Queue) Wait(later error) error {
	if err := q.advance(0); err != nil {
		return err
	}
	return later
}

func (q *Queue) advance(keep int) error {
	if batch := q.gathered; len(batch) > 0 {
		done := make(chan error, 1)
		go func() { done <- run(batch) }()
		q.running, q.gathered, q.bytes = append(q.running, done), nil, 0
	}
	for ; len(q.running) > keep; q.running = q.running[1:] {
		if err := <-q.running[0]; q.failure == nil {
			q.failure = err
		}
	}
	return q.failure
}

func run(batch []Check) (failure error) {
	var signatures Signatures
	for i, check := range batch {
		signatures.check = i
		if err := check.Run(&signatures); err != nil {
			failure = check.Locate(err)
			break
		}
	}
	if bad := signatures.firstBad(); bad != nil {
		return batch[bad.check].Locate(bad.failure)
	}
	return failure
}
