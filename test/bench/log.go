package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

const (
	logDevice   = "long"
	logRequests = 1_000_000
	// logCalls are real, and come last. They fill streams, so that the daemon archives while it serves.
	logCalls    = 8000
	logReceipts = 200
	logRestarts = 5
)

var recordsPerFrame = flag.Int("records-per-frame", 4, "in the log suite's log: a request is two records, and a lone caller's frames hold one each")

// longLog is a device with a long history, and an agent that is paired with it.
type longLog struct {
	*rig.Device
	caller   rig.Home
	requests int
	ids      []string // spread over the log
	peakKB   int
}

// log measures a device whose log holds a million paid requests.
func (b *bench) log() (err error) {
	l := &longLog{caller: rig.Home{Binary: b.caller.Binary, Dir: filepath.Join(b.dir, "long-caller")}}
	home := rig.Home{Binary: b.caller.Binary, Dir: filepath.Join(b.dir, "long")}
	if l.Device, err = home.Serve(logDevice, fmt.Sprintf(benchPolicy, b.work)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Stop()) }()
	l.requests = max(logReceipts, int(logRequests*b.scale))
	if err := l.build(); err != nil {
		return err
	}
	on := fmt.Sprintf("On a log of %d requests, %d records a frame: ", l.requests, *recordsPerFrame)
	calls := max(1, int(logCalls*min(1, 10*b.scale))/8)

	var clean, killed time.Duration
	for range logRestarts {
		took, err := l.restart(l.Stop)
		if err != nil {
			return err
		}
		clean = max(clean, took)
		// Calls since the last snapshot are what a restart after a crash must replay.
		if err := l.call(8, max(1, calls/logRestarts)); err != nil {
			return err
		}
		if took, err = l.restart(func() error { l.Kill(); return nil }); err != nil {
			return err
		}
		killed = max(killed, took)
	}
	printRow(on+"a restart until a call is answered, slowest", milliseconds(clean), "target 1,000 ms", "")
	printRow("The same after kill -9", milliseconds(killed), "target 1,000 ms", "")

	median, slowest, err := l.receipts()
	if err != nil {
		return err
	}
	printRow("A receipt by id from the archive, verified: median (slowest)", fmt.Sprintf("%s (%s)", milliseconds(median), milliseconds(slowest)), "target 10 ms", "")
	if err := l.call(8, calls); err != nil {
		return err
	}
	began := time.Now()
	if _, err := l.Run("audit", logDevice, "--verify"); err != nil {
		return err
	}
	printRow("A full verification", fmt.Sprintf("%.0f requests/s", float64(l.requests)/time.Since(began).Seconds()), "target 25,000", "")
	if err := l.notePeak(); err != nil {
		return err
	}
	printRow("The daemon's peak resident memory through all of that", fmt.Sprintf("%.0f MB", float64(l.peakKB)*1024/1e6), "target 150 MB", "")
	return l.printDisk()
}

func (l *longLog) folder() string { return identity.Home(l.Dir).Dir(identity.Device, logDevice) }

func (l *longLog) build() (err error) {
	if err := l.Pair(l.caller, "agent"); err != nil {
		return err
	}
	if _, err := l.Run("topup", "agent", "100000000", "--daily-cap", "100000000"); err != nil {
		return err
	}
	var model *events.Result
	if err := l.use(func(c *client.Client) (err error) { model, err = runTrue(c); return err }); err != nil {
		return err
	}
	if err := l.Stop(); err != nil {
		return err
	}
	var f forge
	if f.agent, err = identity.Home(l.caller.Dir).Load(identity.Agent, "agent"); err != nil {
		return err
	}
	if f.device, err = identity.Home(l.Dir).Load(identity.Device, logDevice); err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "bench: writing a log of %d requests\n", l.requests)
	if l.ids, err = growLog(l.folder(), f, model.ID, l.requests, max(1, *recordsPerFrame), logReceipts); err != nil {
		return err
	}
	return l.Start()
}

func (l *longLog) use(do func(*client.Client) error) error {
	c, err := l.caller.Client("agent")
	if err != nil {
		return err
	}
	return errors.Join(do(c), c.Close())
}

func runTrue(c *client.Client) (*events.Result, error) {
	result, err := c.Exec(context.Background(), logDevice, "/usr/bin/true")
	if err == nil && (result.Status != events.Exited || result.Cost == 0) {
		err = fmt.Errorf("a call ended %s: %v", result.Status, result.Refusal)
	}
	return result, err
}

func (l *longLog) call(workers, each int) error {
	l.requests += workers * each
	return l.use(func(c *client.Client) error {
		return together(workers, each, func() error { _, err := runTrue(c); return err })()
	})
}

func (l *longLog) restart(stop func() error) (time.Duration, error) {
	if err := errors.Join(l.notePeak(), stop()); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := l.Start(); err != nil {
		return 0, err
	}
	err := l.call(1, 1)
	return time.Since(began), err
}

// receipts asks once for each, on a connection that is open.
func (l *longLog) receipts() (median, slowest time.Duration, err error) {
	var times []time.Duration
	err = l.use(func(c *client.Client) error {
		if _, err := c.Wallet(context.Background(), logDevice, 0); err != nil {
			return err
		}
		for _, id := range l.ids {
			began := time.Now()
			if _, err := c.FetchReceipt(context.Background(), logDevice, id); err != nil {
				return err
			}
			times = append(times, time.Since(began))
		}
		return nil
	})
	if err != nil {
		return 0, 0, err
	}
	slices.Sort(times)
	return times[len(times)/2], times[len(times)-1], nil
}

// notePeak reads the kernel's high-water mark, which counts mapped files too.
func (l *longLog) notePeak() error {
	peak, err := statusKB(l.PID(), "VmHWM")
	l.peakKB = max(l.peakKB, peak)
	return err
}

func (l *longLog) printDisk() error {
	if _, err := l.Run("audit", logDevice, "--archive"); err != nil {
		return err
	}
	var sizes [2]int64
	for i, part := range []string{"store", "cache"} {
		err := filepath.Walk(filepath.Join(l.folder(), part), func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				sizes[i] += info.Size()
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	printRow("Disk for each request: archive, and cache", fmt.Sprintf("%d B, %d B", sizes[0]/int64(l.requests), sizes[1]/int64(l.requests)), "", "")
	return nil
}
