package journal

const (
	// One core checks a run of at most this many frames, or just over this many bytes of them.
	runFrames = 128
	runBytes  = 128 << 10
	// runsPerCore, for each core beyond the first, are worked on ahead. It bounds a replay's memory.
	runsPerCore = 6
)

// run is frames that one goroutine works on. It stops at the first error.
type run[T any] struct {
	results []T
	err     error
	done    chan struct{}
}

// work gives a result for each frame of a run, up to the first error.
type work[T any] func(first uint64, run [][]byte) ([]T, error)

func oneByOne[T any](do func(seq uint64, stored []byte) (T, error)) work[T] {
	return func(first uint64, run [][]byte) ([]T, error) {
		results := make([]T, 0, len(run))
		for i, stored := range run {
			result, err := do(first+uint64(i), stored)
			if err != nil {
				return results, err
			}
			results = append(results, result)
		}
		return results, nil
	}
}

func startRun[T any](first uint64, frames [][]byte, do work[T]) *run[T] {
	r := &run[T]{done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.results, r.err = do(first, frames)
	}()
	return r
}

// inOrder does work on some cores, and calls each on this goroutine, in order.
// The error is the first in the order of the log, whoever found it.
func inOrder[T any](source batches, first uint64, cores int, do work[T], each func(T) error) error {
	var (
		runs     []*run[T]
		gathered [][]byte
		size     int
	)
	advance := func(keep int) error {
		if len(gathered) > 0 {
			runs = append(runs, startRun(first, gathered, do))
			first, gathered, size = first+uint64(len(gathered)), nil, 0
		}
		for ; len(runs) > keep; runs[0], runs = nil, runs[1:] {
			<-runs[0].done
			for _, result := range runs[0].results {
				if err := each(result); err != nil {
					return err
				}
			}
			if runs[0].err != nil {
				return runs[0].err
			}
		}
		return nil
	}
	for batch, failed := range source {
		if failed != nil || len(batch) == 0 {
			if err := advance(0); err != nil {
				return err
			}
		}
		if failed != nil {
			return failed
		}
		for _, stored := range batch {
			if gathered, size = append(gathered, stored), size+len(stored); len(gathered) < runFrames && size < runBytes {
				continue
			}
			if err := advance(runsPerCore * (cores - 1)); err != nil {
				return err
			}
		}
	}
	return advance(0)
}
