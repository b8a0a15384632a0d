package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// rounds is how many turns each side has, so that a noisy moment falls on both.
const rounds = 10

// call is one timed operation.
type call func() error

// medians times each side's call n times, one at a time, after a warm-up.
func (b *bench) medians(n int, sides ...call) ([]time.Duration, error) {
	return timeTurns(b.scaled(n), sides...)
}

func (b *bench) scaled(n int) int { return max(1, int(float64(n)*b.scale)) }

// timeTurns is medians at any scale.
func timeTurns(n int, sides ...call) ([]time.Duration, error) {
	turns := min(n, rounds)
	samples := make([][]time.Duration, len(sides))
	for turn := -1; turn < turns; turn++ {
		for i, side := range sides {
			for range n / turns {
				began := time.Now()
				if err := side(); err != nil {
					return nil, err
				}
				if turn >= 0 {
					samples[i] = append(samples[i], time.Since(began))
				}
			}
		}
	}
	medians := make([]time.Duration, len(sides))
	for i := range sides {
		slices.Sort(samples[i])
		medians[i] = samples[i][len(samples[i])/2]
	}
	return medians, nil
}

// compare prints a row of two medians.
func (b *bench) compare(row, other string, n int, ours, theirs call) error {
	times, err := b.medians(n, ours, theirs)
	if err == nil {
		printTimes(row, other, times[0], times[1])
	}
	return err
}

// together makes one call of each times calls by each of workers goroutines.
func together(workers, each int, one call) call {
	return func() error {
		failures := make([]error, workers)
		var group sync.WaitGroup
		for w := range workers {
			group.Go(func() {
				for i := 0; i < each && failures[w] == nil; i++ {
					failures[w] = one()
				}
			})
		}
		group.Wait()
		return errors.Join(failures...)
	}
}

func printTimes(row, other string, ours, theirs time.Duration) {
	printRow(row, milliseconds(ours), other+" "+milliseconds(theirs), fmt.Sprintf("%.2f× as fast", theirs.Seconds()/ours.Seconds()))
}

func printRow(row, ours, theirs, ratio string) {
	fmt.Printf("| %s | %s | %s | %s |\n", row, ours, theirs, ratio)
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// statusKB reads one of the sizes in a process's status.
func statusKB(pid int, name string) (kb int, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(status), name+":")
	if _, err := fmt.Sscan(rest, &kb); err != nil {
		return 0, fmt.Errorf("the kernel does not report %s: %w", name, err)
	}
	return kb, nil
}

// requireDisk refuses a folder where a sync would cost nothing.
func requireDisk(dir string) error {
	var mount unix.Statfs_t
	if err := unix.Statfs(dir, &mount); err != nil {
		return err
	}
	if mount.Type == unix.TMPFS_MAGIC {
		return errors.New("the temporary folder is in memory, which would flatter qalsh's syncs: set TMPDIR to a folder on a disk")
	}
	return nil
}
