// Package joblog keeps the latest output of each job in files on the device,
// to be read while the job runs and for some days after.
package joblog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"qalsh/events"
)

const (
	// Retention is how long a log outlasts its job.
	Retention = 72 * time.Hour

	// maxTotalBytes bounds the logs of ended jobs together. The oldest go first.
	maxTotalBytes = 256 << 20
	// overheadBytes is counted for each log, so that their number is bounded too.
	overheadBytes = 8 << 10
	// sweepAfterBytes is how much may be added before a Close sweeps unasked.
	sweepAfterBytes = maxTotalBytes / 8
)

// Dir holds a folder for each job. It is safe for concurrent use.
type Dir struct {
	path string

	mu      sync.Mutex
	live    map[string]*Log // by folder
	unswept int64           // the size of the logs that ended since the last sweep
}

// Open returns the logs in dir, which it creates if need be.
func Open(dir string) (*Dir, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot keep job logs: %w", err)
	}
	return &Dir{path: dir, live: make(map[string]*Log)}, nil
}

func (d *Dir) folder(ref events.Ref) string {
	return filepath.Join(d.path, events.HashOf(&ref).String()[:32])
}

// Create starts a job's log, or goes on with one that an earlier daemon left.
func (d *Dir) Create(ref events.Ref) (*Log, error) {
	log := &Log{dir: d, folder: d.folder(ref)}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.live[log.folder] != nil {
		return nil, fmt.Errorf("the log of job %q is open already", ref.ID)
	}
	err := os.Mkdir(log.folder, 0o700)
	if errors.Is(err, fs.ErrExist) {
		log.segments, err = listSegments(log.folder)
		log.end = endOf(log.segments)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the job's log: %w", err)
	}
	d.live[log.folder] = log
	return log, nil
}

// Read returns whole runes of a job's log, live or ended, from offset on: at
// most maxBytes, though always room for one. A negative offset counts from the
// end. If there is no such log, the error matches fs.ErrNotExist.
func (d *Dir) Read(ref events.Ref, offset int64, maxBytes int) (events.Page, error) {
	folder := d.folder(ref)
	d.mu.Lock()
	log := d.live[folder]
	d.mu.Unlock()
	if log != nil {
		return log.read(offset, maxBytes)
	}
	segments, err := listSegments(folder)
	if err != nil {
		return events.Page{}, err
	}
	return readPage(folder, segments, offset, maxBytes)
}

// ended notes that a log of the given size was closed.
func (d *Dir) ended(folder string, size int64) {
	d.mu.Lock()
	delete(d.live, folder)
	d.unswept += size + overheadBytes
	due := d.unswept >= sweepAfterBytes
	d.mu.Unlock()
	if due {
		d.Sweep(time.Now())
	}
}

type endedLog struct {
	folder string
	at     time.Time
	size   int64
}

// Sweep removes the logs of jobs that ended over Retention ago, and the oldest
// of the rest until they fit their bound. What it cannot remove waits for the next.
func (d *Dir) Sweep(now time.Time) {
	d.mu.Lock()
	d.unswept = 0
	d.mu.Unlock()
	logs := d.endedLogs()
	slices.SortFunc(logs, func(a, b endedLog) int { return b.at.Compare(a.at) })
	var total int64
	for _, log := range logs {
		total += log.size + overheadBytes
		if total > maxTotalBytes || now.Sub(log.at) > Retention {
			d.mu.Lock()
			if d.live[log.folder] == nil {
				_ = os.RemoveAll(log.folder)
			}
			d.mu.Unlock()
		}
	}
}

func (d *Dir) endedLogs() []endedLog {
	entries, _ := os.ReadDir(d.path)
	var logs []endedLog
	for _, entry := range entries {
		log := endedLog{folder: filepath.Join(d.path, entry.Name())}
		d.mu.Lock()
		live := d.live[log.folder] != nil
		d.mu.Unlock()
		info, err := entry.Info()
		if live || err != nil || !info.IsDir() {
			continue
		}
		log.at = info.ModTime()
		segments, _ := listSegments(log.folder)
		log.size = sizeOf(segments)
		// A job that died with its daemon never stamped its folder.
		if n := len(segments); n > 0 && segments[n-1].written.After(log.at) {
			log.at = segments[n-1].written
		}
		logs = append(logs, log)
	}
	return logs
}
